"""The report on several contenders and environments."""

import json

import numpy as np
import pytest
import xarray
from known_scores import results_of
from numpy.testing import assert_allclose
from scipy import stats

import softpg as pg
from softpg.report import Study, interquartile_mean, tables


def listed(scores, envs=("a", "b"), **columns):
    """Scores of [env, setting, seed], as from a list of grids."""
    results = results_of(np.asarray(scores, float), env=[*envs], setting=range(len(scores[0])))
    return results.assign_coords({key: ("setting", x) for key, x in columns.items()})


def test_each_contender_is_tuned_over_its_own_grid():
    scores = np.array([[1, 5, 2, 3, 9], [40, 20, 0, 30, 10]])[..., None].repeat(4, axis=2)
    columns = {"lr": [0.125, 0.25, 0.5, 0.3, 0.3], "epochs": [np.nan] * 3 + [1, 2]}
    study = Study(listed(scores, agent=["A"] * 3 + ["B"] * 2, **columns))
    shown = tables.shown(study, study.summary())
    assert shown[["env", "agent", "lr", "epochs", "final_return", "on_edge"]].values.tolist() == [
        ["a", "A", "2⁻²", "", "5", ""],
        ["a", "B", "0.3", "2", "9", "epochs"],
        ["b", "A", "2⁻³", "", "40", "lr"],
        ["b", "B", "0.3", "1", "30", "epochs"],
    ]
    assert study.differences()["difference"].tolist() == [4, -10]
    assert_allclose(pg.report.normalized(study)["A"], [[0.5, 1]] * 2)
    assert_allclose(pg.report.overall(study)["iqm"], [0.75, 0.875])
    assert len(study.runs()) == 40


def test_joined_sweeps_leave_no_phantom_runs():
    parts = [results_of(np.array([[1.0] * 4, [x] * 4]), lr=[x, 2 * x]) for x in (2, 4)]
    study = Study(xarray.concat(parts, xarray.Variable("agent", ["A", "B"]), join="outer"))
    assert study.summary()[["lr", "final_return"]].values.tolist() == [[4, 2], [8, 4]]
    assert (study.size, len(study.runs()), int(study.failed.sum())) == (16, 16, 0)


def test_the_interquartile_mean_and_its_stratified_interval(rng):
    assert interquartile_mean([[0, 1], [2, 3], [4, 5], [60, 700]]).mean == 3.5
    scores = rng.exponential(size=(20, 4)) + np.arange(4)
    expected = stats.bootstrap(
        scores.T,
        lambda *x, axis: stats.trim_mean(np.concatenate(x, axis), 0.25, axis),
        method="percentile",
        random_state=rng,
    )
    assert_allclose(interquartile_mean(scores)[1:], expected.confidence_interval, atol=0.02)
    assert interquartile_mean(np.tile([0.0, 1, 5], (9, 1)))[1:] == pytest.approx([24 / 15] * 2)


@pytest.mark.parametrize(("jump", "carried"), [(30, "seed 3"), (3, "")])
def test_a_seed_that_carries_a_difference_is_named(jump, carried):
    scores = np.array([np.zeros(8), [1, 1, 1, jump, 1, 1, 1, 1]])
    study = Study(results_of(scores, estimator=["reg", "alt"]))
    assert study.differences()["carried_by"].tolist() == [carried]


@pytest.mark.parametrize(("seeds", "kind"), [(5, "Student's t"), (12, "bootstrap")])
def test_the_kind_of_interval_is_named(rng, seeds, kind):
    assert f"{kind} interval over {seeds}" in tables.opening(Study(results_of(rng.random(seeds))))


def test_recovery_is_to_a_level_that_all_contenders_share():
    regrets = [[0, 0, 0, 9, 5, 1, 0, 10, 9, 8], [4, 4, 4, 4, 4, 4, 4, 4, 4, 0]]
    results = results_of(np.ones((1, 2, 3)), env=["a"], agent=["quick", "dull"])
    results["regret"] = results["reward"] * xarray.DataArray(regrets, dims=["agent", "step"])
    results.attrs["changes"] = json.dumps([{"where": {"env": "a"}, "steps": [3, 7]}])
    study = Study(results, "mean_regret")
    assert pg.report.recovery(study)["steps"].tolist() == [3, np.inf, np.inf, 3]
    assert study.ranked({"env": 0})[0].name == "dull"
    axes = pg.report.figures(study)["recorded"].axes[0]
    assert [x[0, 0] for x in axes.collections[-1].get_segments()] == [3, 7]


def test_a_change_for_the_better_is_no_recovery():
    results = results_of(np.ones((1, 1, 3)), env=["a"], agent=["dull"])
    results["regret"] = results["reward"] * xarray.DataArray([5] * 3 + [2] * 7, dims=["step"])
    results.attrs["changes"] = json.dumps([{"where": {"env": "a"}, "steps": [3]}])
    assert pg.report.recovery(Study(results, "mean_regret")).empty


def test_forty_contenders(rng):
    scores = rng.normal(size=(40, 4)) / 100 + np.arange(40)[:, None]
    study = Study(results_of(scores, agent=[f"agent {x}" for x in range(40)]))
    assert study.differences()["second"].tolist() == ["agent 39"] * 39
    assert len(study.differences(every_pair=True)) == 780
    drawn = pg.report.figures(study)
    names = [text.get_text() for text in drawn["curves"].legends[0].texts]
    assert names == [f"agent {x}" for x in range(39, 33, -1)] + ["34 others"]
    assert len(drawn["scores"].axes[0].get_yticklabels()) == 40


def test_contenders_that_ran_on_different_environments():
    def spread(agent):
        return np.ptp(agent.weights, axis=(1, 2))

    envs = {"still": "softpg/Chain-v0", "swapped": ("softpg/Chain-v0", {"swap_actions_at": 100})}
    grid = [{"agent": "PPO", "lr": [x], "clip": [x / 2]} for x in (0.1, 0.3, 0.7)]
    grid.append({"agent": "Reinforce", "lr": [2**-7, 2**-6], "env": "swapped"})
    results = pg.sweep(None, envs, grid=grid, record=["regret", spread], seeds=4, steps=200, bins=8)
    study = Study(results)
    assert pg.report.overall(study)["contender"].tolist() == ["PPO"]
    assert pg.report.recovery(study)["env"].tolist() == ["swapped"] * 2
    assert len(pg.report.figures(study)["recorded"].axes) == 2
    rows = pg.report.configuration.table(study).values.tolist()
    assert ["grid of agent Reinforce", "lr", "2⁻⁷, 2⁻⁶"] in rows
    assert ["env", "swapped", "softpg/Chain-v0, swap_actions_at=100"] in rows
