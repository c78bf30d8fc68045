"""A folder never mixes the defaults of 0.1.0 with later ones."""

import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import xarray
from gymnasium import spaces

import softpg as pg
from softpg.cli import main
from softpg.models import grids
from softpg.sweeps.experiment import Experiment

STORED = Path(__file__).parents[1] / "fixtures/sweep-1-defaults"
TASK = {"agent": "ActorCritic", "env": "softpg/Chain-v0", "steps": 200, "bins": 4}
REQUEST = TASK | {"grid": {"estimator": [None, "alt"]}, "seeds": 5}
TEXTBOOK = {"params": {"normalize": False}}
FILE = 'agent = "ActorCritic"\nenv = "softpg/Chain-v0"\nsteps = 200\nbins = 4\nseeds = 5\n'


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "study")


def test_the_stored_runs_are_those_of_normalize_false():
    stored, request = pg.load_results(STORED), REQUEST | {"seeds": 2}
    xarray.testing.assert_allclose(pg.sweep(**request | TEXTBOOK), stored, rtol=1e-9)
    assert not np.allclose(pg.sweep(**request)["entropy"], stored["entropy"], rtol=0.01)


@pytest.mark.parametrize("lost", [None, "plan-*.json"])
def test_every_resume_keeps_them_and_says_so_once(folder, lost):
    for more in ({"seeds": 3}, {"shard": (0, 2)}, {"shard": (1, 2)}):
        for path in folder.glob(lost) if lost else ():
            path.unlink()
        with pytest.warns(UserWarning, match="keeps its defaults") as told:
            results = pg.sweep(**REQUEST | more, out=folder)
        assert len(told) == 1
    assert results.sel(seed=[2, 3, 4]).equals(pg.sweep(**REQUEST | TEXTBOOK | {"seeds": [2, 3, 4]}))


def test_they_may_be_spelt_out(folder):
    with warnings.catch_warnings(action="error"):
        results = pg.sweep(**REQUEST | TEXTBOOK, out=folder)
    assert results.sel(seed=[4]).equals(pg.sweep(**REQUEST | TEXTBOOK | {"seeds": [4]}))
    with pytest.warns(UserWarning, match="keeps its defaults"):
        assert pg.sweep(**REQUEST, out=folder).identical(results)


def test_from_a_file(folder, capsys):
    (path := folder.with_suffix(".toml")).write_text(FILE + 'grid.estimator = ["none", "alt"]')
    assert main(["sweep", str(path), "--out", str(folder)]) == 0
    assert capsys.readouterr().err.count("keeps its defaults") == 1
    expected = pg.sweep(**REQUEST | TEXTBOOK | {"seeds": [4]})
    assert pg.load_results(folder).sel(seed=[4]).equals(expected)


@pytest.mark.parametrize(
    "change", [{"params": {"normalize": True}}, {"grid": {"estimator": ["default", "alt"]}}]
)
def test_later_defaults_are_refused_there(folder, change):
    before = sorted(folder.rglob("*"))
    with pytest.raises(ValueError, match=r"cannot be added here.*choose another folder"):
        pg.sweep(**REQUEST | change, out=folder)
    assert sorted(folder.rglob("*")) == before


def test_a_new_folder_refuses_the_first_defaults(tmp_path):
    results = pg.sweep(**TASK, out=tmp_path)
    assert pg.sweep(**TASK, params={"estimator": "default"}, out=tmp_path).identical(results)
    with pytest.raises(ValueError, match=r"params\.normalize is not given there"):
        pg.sweep(**TASK | TEXTBOOK, out=tmp_path)


class Still(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        seen = self.observation_space.sample()
        return seen | {"action_mask": [1, 1]} if isinstance(seen, dict) else seen, {}


@pytest.mark.parametrize(
    ("space", "rows"),
    [
        (spaces.MultiDiscrete([5, 7]), 35),
        (spaces.Dict(action_mask=spaces.MultiBinary(2), place=spaces.Discrete(3)), 12),
    ],
)
def test_discrete_observations_keep_their_whole_table(monkeypatch, space, rows):
    monkeypatch.setattr(grids, "_MOST_MASKED_BYTES", 100)
    monkeypatch.setattr(pg.models, "_TABLE_BITS", {True: 4, False: 4})
    experiment = Experiment("ActorCritic", Still, env_params={"space": space}, steps=1)

    def features():
        agent = experiment.agent_for(experiment.groups[0], Still(space), *np.zeros((2, 1), int))
        return agent.weights.shape[1]

    assert features() != rows
    experiment.keep_first_defaults()
    assert features() == rows


@pytest.mark.parametrize("default", ["default", "none"])
def test_the_default_beside_named_estimators(tmp_path, default):
    grid = f'grid = {{ estimator = ["{default}", "reg", "alt"], lr = [0.1, 0.5] }}'
    (path := tmp_path / "study.toml").write_text(FILE + grid)
    assert main(["sweep", str(path), "--out", str(tmp_path)]) == 0
    study = pg.report.Study(tmp_path)
    assert study.summary()["estimator"].tolist() == ["default", "reg", "alt"]
    assert study.differences()["second"].tolist() == ["default", "default", "reg"]
    for name, params in [("default", {}), ("reg", {"estimator": "reg"})]:
        alone = pg.sweep(**TASK, grid={"lr": [0.1, 0.5]}, params=params, seeds=5)
        assert study.results.sel(estimator=name, drop=True).equals(alone)
