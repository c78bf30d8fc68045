"""A stored result belongs to the code that made it."""

import importlib
import os
import shutil
import sys
import threading
import time
import uuid
from pathlib import Path

import gymnasium
import numpy as np
import pandas
import pytest

import softpg as pg
from softpg._support import files
from softpg.cli import main
from softpg.sweeps import fingerprints, reads

FIXTURES = Path(__file__).parents[1] / "fixtures"

# The value counts only from step 600, which no probe reaches.
SOURCE = """
import dataclasses, functools, pathlib, gymnasium, numpy, pandas
{top}
class Late(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    steps = 0
    {member}
    def reset(self, *, seed=None, options=None):
        return 0, dict()
    def step(self, action):
        self.steps += 1
        return 0, float({value}) if self.steps > 600 else 0.0, True, False, dict()
"""
READ = "def __init__(self): self.pay = pathlib.Path('pay.txt').read_text()"
EDITS = {
    "dict": ("PAY = dict(x=#)", "", "PAY['x']", r"PAY\['x'\] is not"),
    "list in a comprehension": ("PAY = [#]", "", "sum(PAY[i] for i in [0])", "PAY is not"),
    "frame": ("PAY = pandas.read_csv('pay.txt', header=None)", "", "PAY.iloc[0, 0]", "PAY is not"),
    "static": ("", "@staticmethod\n    def pay(): return #", "self.pay()", "code of .*Late.pay"),
    "property": ("", "@property\n    def pay(self): return #", "self.pay", "code of .*Late.pay"),
    "attribute": ("", "pay = {0: #}", "self.pay[0]", "Late.pay is not"),
    "cached": ("@functools.cache\ndef pay(): return #", "", "pay()", "code of .*pay"),
    "file": ("", READ, "self.pay", "the file pay.txt"),
    "late file": ("", "", "pathlib.Path('pay.txt').read_text()", "the file pay.txt"),
    "late import": ("", "", "__import__('HELPER').PAY", "the file helper"),
    "module": ("import HELPER", "", "getattr(HELPER, 'P' + 'AY')", "the module helper"),
}


class Project:
    """A user's folder, whose modules are imported anew after each edit."""

    def __init__(self, path):
        self.path = path
        self.name, self.helper = (f"{x}_{uuid.uuid4().hex}" for x in ("task", "helper"))

    def write(self, top="", member="", value="#", pay=1, more=""):
        source = SOURCE.format(top=top, member=member, value=value).replace("#", str(pay)) + more
        (self.path / f"{self.name}.py").write_text(source.replace("HELPER", self.helper))
        (self.path / f"{self.helper}.py").write_text(f"PAY = {pay}")
        (self.path / "pay.txt").write_text(str(pay))
        for file in self.path.glob("*.*"):  # As if saved a moment ago, and not during a run.
            os.utime(file, (time.time() - 1,) * 2)

    def load(self):
        sys.modules.pop(self.name, None), sys.modules.pop(self.helper, None)
        importlib.invalidate_caches()
        return importlib.import_module(self.name)

    def sweep(self, seeds, module=None, **options):
        env = (module or self.load()).Late
        results = pg.sweep("ActorCritic", env, seeds=seeds, steps=700, bins=7, out="out", **options)
        return results["reward"].values[:, -1].tolist()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    pg.set_num_threads(1)
    return Project(tmp_path)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_named_and_can_be_accepted(project, edit):
    *parts, message = edit
    project.write(*parts, pay=1)
    assert project.sweep(1) == [1]
    assert project.sweep(2) == [1, 1]
    project.write(*parts, pay=5)
    with pytest.raises(ValueError, match=f"{message}.*accept_changes"):
        project.sweep(2)
    assert project.sweep(3, accept_changes=True) == [1, 1, 5]
    assert project.sweep(4) == [1, 1, 5, 5]
    project.write(*parts, pay=1)
    with pytest.raises(ValueError, match=message):
        project.sweep(4)


def test_comments_docstrings_and_a_main_block_are_no_change(project):
    project.write()
    project.sweep(1)
    project.write("\n\n", '"""Pays late."""', more="# A note.\nif __name__ == '__main__': pass")
    assert project.sweep(2) == [1, 1]


def test_a_project_may_move(project, monkeypatch):
    project.write("HERE = pathlib.Path(__file__).parent", "", "(HERE / 'pay.txt').read_text()")
    project.sweep(1)
    moved = shutil.copytree(project.path, project.path.with_name(f"{project.path.name} moved"))
    monkeypatch.chdir(moved), monkeypatch.syspath_prepend(moved)
    assert project.sweep(2) == [1, 1]
    (moved / "pay.txt").write_text("2")
    with pytest.raises(ValueError, match=r"the file pay\.txt"):
        project.sweep(3)


def test_a_global_that_the_runs_change_is_no_setting(project):
    project.write("LOG = []", "def __init__(self): LOG.append(1)")
    module = project.load()
    assert [project.sweep(seeds, module) for seeds in (1, 2)] == [[1], [1, 1]]


def test_the_replay_sees_what_no_hash_does(project, monkeypatch):
    project.write("import os", "", "os.getenv('PAY')")
    monkeypatch.setenv("PAY", "1")
    module = project.load()
    module.Late.steps = 600
    project.sweep(1, module)
    monkeypatch.setenv("PAY", "2")
    with pytest.raises(ValueError, match="a replay of the run with seed=0 gives other results"):
        project.sweep(1, module)


def test_an_environment_that_ignores_its_seed_still_resumes(project):
    project.write("", "steps = 600", "numpy.random.default_rng().random()")
    assert project.sweep(1) == project.sweep(2)[:1]


def test_workers_run_what_is_loaded_and_not_what_the_file_holds(project):
    pg.set_num_threads(2)
    project.write("PAY = [#]", "", "PAY[0]")
    module = project.load()
    module.PAY[0] = 3
    assert project.sweep(2, module) == [3, 3]
    project.write("PAY = [#]", "", "-PAY[0]")
    with pytest.raises(ValueError, match="the module task"):
        project.sweep(4, module)
    assert project.sweep(4, module, accept_changes=True) == [3] * 4
    with pytest.raises(ValueError, match=r"code of .*Late.step"):
        project.sweep(4)


SCRIPT = """
import sys, gymnasium, numba, numpy as np, pandas, scipy.stats, torch, softpg as pg
NAMES = {"a", "b", "c", "d"}
@numba.njit
def pay(action): return action + 1.0
pay(0)
class Task(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    def __init__(self, **data): pass
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, pay(action) * ("a" in NAMES and "x" in {"x", "y"}), True, False, {}
data = dict(series=pandas.Series(np.ones(50)), tensor=torch.ones(5), rng=np.random.default_rng(),
            law=scipy.stats.norm(1), names=frozenset(NAMES), thing=object())
pg.set_num_threads(1)
results = pg.sweep("ActorCritic", Task, env_params=data, grid={"env.f": [lambda: 1, lambda: 2]},
                   seeds=SEEDS, steps=10, out="out", shard=(SHARD, 2))
print("finished" in results)
"""


def test_shards_agree_whatever_the_objects_and_the_rest_of_the_script(python):
    for shard, unfinished in [(1, "True"), (2, "False")]:
        script = SCRIPT.replace("SHARD", str(shard)).replace("SEEDS", f"{shard} + {2 - shard}")
        assert python(script, env=os.environ | {"PYTHONHASHSEED": str(shard)}) == unfinished


class Holder(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, data=None):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}


def lattice(side):
    nodes = {(i, j): {"next": []} for i in range(side) for j in range(side)}
    for (i, j), node in nodes.items():
        node["next"] = [nodes[(i + a) % side, (j + b) % side] for a in (-1, 1) for b in (-1, 0, 1)]
    return nodes[0, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pandas.Series([1, 2]), pandas.Series([1, 3])),
        ([threading.Lock(), np.float32(1), b"a"], [threading.Lock(), np.float32(1), b"b"]),
        (lattice(5), lattice(6)),
    ],
    ids=["series", "lock", "graph"],
)
def test_an_object_among_the_options(project, first, second):
    def sweep(data):
        pg.sweep("ActorCritic", Holder, env_params={"data": data}, seeds=1, steps=5, out="out")

    sweep(first), sweep(first)
    with pytest.raises(ValueError, match=r"env_params\.data\S* is not as it was"):
        sweep(second)


def test_without_a_folder_nothing_is_hashed(project, monkeypatch):
    monkeypatch.setattr(fingerprints, "of_value", lambda _: 1 / 0)
    grid = {"env.data": [pandas.Series([1]), pandas.Series([2]), lattice(60)]}
    assert pg.sweep("ActorCritic", Holder, grid=grid, seeds=1, steps=5).sizes["env.data"] == 3


def test_the_command_accepts_changes(project, capsys):
    Path("a.toml").write_text(f'agent = "PPO"\nenv = "{project.name}:Late"\nsteps = 9\nseeds = 1')
    for pay, more, status in [(1, [], 0), (2, [], 1), (2, ["--accept-changes"], 0)]:
        project.write(pay=pay), project.load()
        assert main(["sweep", "a.toml", "--out", "out", *more]) == status
    assert "--accept-changes" in capsys.readouterr().err


def test_a_folder_from_before_code_was_recorded_can_be_continued(project, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    coin = importlib.import_module("coin")
    request = {"grid": {"estimator": ["reg", coin.uniform]}, "seeds": 3, "steps": 40, "bins": 2}
    shutil.copytree(FIXTURES / "sweep-1-own", "out")
    with monkeypatch.context() as patch:
        patch.setattr(coin.Coin, "prize", 2.0)
        with pytest.raises(ValueError, match="a replay of the run"):
            pg.sweep("ActorCritic", coin.Coin, **request, out="out")
    for _ in range(2):
        results = pg.sweep("ActorCritic", coin.Coin, **request, out="out")
    assert results.equals(pg.sweep("ActorCritic", coin.Coin, **request))
    assert pg.load_results("out", everything=True).equals(results)
    assert len(list(Path("out/blocks").iterdir())) == 2


def test_a_block_that_another_thread_is_writing_is_not_the_users_data(tmp_path):
    """It is about to be renamed, so a look at it would fail now and then."""
    (data := tmp_path / "prices.csv").touch()
    with files.atomically(tmp_path / "block.nc") as block:
        block.touch()
        for path in (data, block):
            os.utime(path, (0, 0))
        with reads.noted() as noted:
            data.read_bytes(), block.read_bytes()
    assert noted == [data]
