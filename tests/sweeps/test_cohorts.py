"""Sweeps over a vector environment that has one random stream for all of its copies."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fixtures.slots import Slots
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from softpg.rollout import endings, loop
from softpg.sweeps import blocks

REQUEST = {"grid": {"lr": [0.1, 0.5]}, "seeds": 7, "steps": 40, "bins": 2}


def sweep(env=Slots, **changes):
    return pg.sweep("ActorCritic", env, **REQUEST | changes)


@pytest.fixture(autouse=True)
def _in_this_process():
    pg.set_num_threads(1)


@pytest.fixture
def widths(monkeypatch):
    """The copies in each call of ``step``."""
    seen, step = [], Slots.step
    monkeypatch.setattr(Slots, "step", lambda env, x: seen.append(len(x)) or step(env, x))
    return seen


def test_all_cells_step_together_with_no_spare_copy(widths):
    sweep()
    assert set(widths) == {14}


def test_each_run_has_its_own_cells_options():
    results = sweep(grid={"env.gap": [1, 3], "lr": [0, 0.2]}, seeds=70, steps=300, bins=5)
    assert_allclose(results["reward"][..., -1].mean("seed"), [[0.5, 1], [1.5, 3]], atol=0.1)


def test_results_do_not_depend_on_workers_shards_or_what_was_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_COHORT_COPIES", 5)
    whole = sweep()
    assert len(np.unique(whole["reward"])) == whole["reward"].size
    with ThreadPoolExecutor(2) as pool:
        assert sweep(executor=pool).equals(whole)
    assert sweep(out=tmp_path, shard=(1, 2))["finished"].sum() == 5
    monkeypatch.undo()  # The folder keeps its own size.
    assert sweep(out=tmp_path, shard=(0, 2)).equals(whole)
    for path in [next(tmp_path.glob("blocks/*")), *tmp_path.glob("code-*")]:
        path.unlink()
    assert sweep(out=tmp_path).equals(whole)


def test_worker_processes_give_the_same_results():
    alone = sweep(env_params={"num_envs": 5})
    pg.set_num_threads(2)
    assert sweep(env_params={"num_envs": 5}).equals(alone)


@pytest.mark.parametrize("first", [[0, 1, 2], [4, 5, 6]])
def test_added_seeds_leave_stored_runs_and_draw_new_numbers(tmp_path, first):
    noise = {"grid": {}, "env_params": {"gap": 0}, "bins": 40}
    before = sweep(**noise, seeds=first, out=tmp_path)
    after = sweep(**noise, out=tmp_path)
    assert after.sel(seed=first).equals(before)
    assert after.drop_sel(seed=first).equals(sweep(**noise).drop_sel(seed=first))
    assert len(np.unique(after["reward"])) == 7 * 40


def test_num_envs_limits_the_copies_and_one_frees_a_run_of_the_others(widths):
    sweep(env_params={"num_envs": 5})
    assert set(widths) == {5, 4}
    one = {"env_params": {"num_envs": 1}}
    assert sweep(**one).sel(lr=[0.5], seed=[3]).equals(sweep(**one, grid={"lr": [0.5]}, seeds=[3]))
    with pytest.raises(ValueError, match=r"num_envs.* at least 1"):
        sweep(env_params={"num_envs": 0})


def test_a_folder_from_the_first_release_keeps_its_grouping(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/sweep-1-vector"
    expected, out = pg.load_results(stored), shutil.copytree(stored, tmp_path / "out")
    for seeds in ([0, 1, 70], [70, 5, 1, 0]):
        for path in sorted(out.glob("blocks/*"))[1:]:
            path.unlink()
        results = sweep(seeds=seeds, out=out).sel(seed=[0, 1, 70])
        for name in ("reward", "entropy"):
            assert_allclose(results[name], expected[name], rtol=1e-12)


def test_a_cell_that_raises_does_not_take_the_others_with_it():
    def broken(*_):
        raise ArithmeticError

    with pytest.raises(ArithmeticError) as raised:
        sweep(grid={"estimator": ["reg", broken, "alt"]})
    assert_array_equal(raised.value.results["finished"].sum("seed"), [7, 0, 7])


def test_a_passing_fault_changes_no_result(monkeypatch):
    expected, faults, step = sweep(), iter([True]), Slots.step
    monkeypatch.setattr(Slots, "step", lambda *x: 1 / 0 if next(faults, False) else step(*x))
    assert sweep().equals(expected)
    assert not list(faults)


class StayOrGo(Slots):
    def step(self, actions):
        observations, rewards, _, truncated, info = super().step(actions)
        return observations, rewards, actions == 1, truncated, info


def test_a_runaway_episode_fails_only_its_own_run(monkeypatch):
    monkeypatch.setattr(loop, "MOST_EPISODE_STEPS", 50)
    with pytest.raises(endings.RunawayEpisodeError) as raised:
        sweep(StayOrGo, grid={"logits_init": [[0, 9], [99, 0]]}, steps=None, episodes=2)
    assert_array_equal(raised.value.results["finished"].sum("seed"), [7, 0])
