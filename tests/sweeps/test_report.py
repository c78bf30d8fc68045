import numpy as np
import pandas
import pytest
import xarray
from known_scores import results_of
from numpy.testing import assert_allclose
from scipy import stats

import softpg as pg
from softpg.cli import main
from softpg.report import Study, interval, metrics


@pytest.mark.parametrize(
    ("distribution", "seeds", "lowest"),
    [
        (stats.norm(), 3, 0.935),
        (stats.norm(), 10, 0.935),
        (stats.norm(), 30, 0.935),
        (stats.norm(), 2500, 0.935),
        (stats.expon(), 30, 0.915),
        (stats.bernoulli(0.3), 30, 0.925),
    ],
)
def test_intervals_cover_the_true_mean(rng, distribution, seeds, lowest):
    _, low, high = interval(distribution.rvs((seeds, 4000), random_state=rng))
    assert lowest < np.mean((low <= distribution.mean()) & (distribution.mean() <= high)) < 0.975


def test_intervals_agree_with_scipys_bootstrap_on_many_seeds(rng):
    samples = rng.exponential(size=400)
    expected = stats.bootstrap([samples], np.mean, method="percentile", random_state=rng)
    assert_allclose(interval(samples)[1:], expected.confidence_interval, atol=0.01)


def test_the_best_setting_is_scored_without_the_luck_that_chose_it(rng):
    noise = rng.normal(size=(100, 40, 10))
    summary = Study(results_of(noise, **{"env.x": range(100)}, lr=range(40))).summary()
    assert abs(summary["final_return"].mean()) < 0.2
    assert noise.mean(axis=2).max(axis=1).mean() > 0.6


def test_best_settings_edges_and_paired_differences(rng):
    luck = 100 * rng.normal(size=20)
    scores = np.array([[0, 2, 1], [0, 1, 5]])[..., None] + luck
    study = Study(results_of(scores, estimator=["reg", "alt"], lr=[0.1, 0.2, 0.4]))
    summary = study.summary()
    assert summary[["lr", "on_edge"]].values.tolist() == [[0.2, ""], [0.4, "lr"]]
    assert_allclose(summary["final_return"], luck[1::2].mean() + np.array([2, 5]))
    assert_allclose(study.differences()[["difference", "low", "high"]], [[3, 3, 3]])
    assert "edge of the grid" in " ".join(study.remarks(summary))


def test_diverged_runs_count_as_the_worst():
    scores = np.array([[-7.0, 1, 1, 1], [9, 9, 9, 9]])
    study = Study(results_of(scores, [[False] * 4, [True, True, False, False]], lr=[1, 2]))
    assert study.scores.sel(lr=2).values.tolist() == [-7, -7, 9, 9]
    assert study.summary()[["lr", "diverged", "diverged_in_grid"]].values.tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("metric", ["final_return", "mean_return"])
def test_a_stuck_learner_ranks_below_a_working_one(metric):
    results = pg.sweep(
        pg.ActorCritic,
        "softpg/MountainCar-v0",
        grid={"estimator": ["reg", "alt"]},
        params={"lr": 2, "gamma": 1},
        env_params={"max_episode_steps": -1, "swap_actions_at": 100_000},
        seeds=4,
        steps=200_000,
        bins=20,
    )
    study = Study(results, metric)
    assert study.scores.sel(estimator="reg").max() < study.scores.sel(estimator="alt").min()
    assert study.summary()[["diverged", "stuck"]].values.tolist() == [[0, 4], [0, 0]]
    remarks = " ".join(study.remarks(study.summary()))
    assert "stuck" in remarks
    assert "diverged" not in remarks
    reg, alt = pg.report.figures(study)["curves"].axes[0].lines
    assert reg.get_label() == "reg (4 stuck)"
    assert reg.get_ydata()[-1] < 10 * alt.get_ydata()[-1] < 0


@pytest.mark.parametrize(
    ("reward", "score", "stuck"), [(0, 0, True), (0.75, 2, True), (9, 36, False)]
)
def test_an_unfinished_episode_is_judged_by_what_it_earned(reward, score, stuck):
    results = results_of(np.array([5.0, 2, 5]))
    results = results.assign(reward=xarray.full_like(results["reward"], reward))
    results["episode_return"][2, 6:] = np.nan
    runs = Study(results).runs()
    assert runs["final_return"].tolist() == [5, 2, score]
    assert runs["stuck"].tolist() == [False, False, stuck]


@pytest.mark.parametrize("metric", ["final_return", "mean_return", "mean_reward"])
def test_metrics_are_the_same_when_read_in_pieces(monkeypatch, metric):
    results = pg.sweep(
        pg.Reinforce, "softpg/Chain-v0", grid={"lr": [0.1, 1, 2]}, seeds=5, episodes=40, bins=20
    )
    curve = results["reward" if metric == "mean_reward" else "episode_return"].values
    monkeypatch.setattr(metrics, "_BYTES_AT_ONCE", 400)
    assert_allclose(
        Study(results, metric).scores, curve[..., -2 if metric == "final_return" else 0 :].mean(-1)
    )


def test_users_text_stays_text(tmp_path, rng):
    names = ["<script>alert(1)</script>", "=1+1", "$x^{$"]
    page = pg.report.write(
        Study(results_of(rng.normal(size=(3, 4)), estimator=names)), tmp_path, csv=True
    )
    assert "<script>" not in page.read_text()
    assert "&lt;script&gt;" in page.read_text()
    assert pandas.read_csv(tmp_path / "summary.csv")["estimator"][1] == "'=1+1"


@pytest.mark.parametrize(("seeds", "diverged"), [(1, False), (3, True)])
def test_a_page_survives_one_seed_and_total_divergence(tmp_path, seeds, diverged):
    study = Study(results_of(np.ones((2, 2, seeds)), diverged, lr=[1, 2], critic_lr=[1, 2]))
    text = pg.report.write(study, tmp_path).read_text()
    assert ("12 of 12 runs diverged" if diverged else "One seed both chose and scored") in text


def test_the_command(tmp_path, capsys):
    grid = {
        "estimator": ["reg", "alt"],
        "lr": [0.1, 1],
        "critic_lr": [0.1, 50],
        "env.noise": [0, 1],
    }
    with pytest.warns(UserWarning, match="diverged"):
        pg.sweep(pg.ActorCritic, "softpg/Bandit-v0", grid=grid, seeds=6, steps=400, out=tmp_path)
    assert main(["report", str(tmp_path), "--csv", "--pdf"]) == 0
    assert "48 of 96 runs diverged" in capsys.readouterr().out
    page = (tmp_path / "report/report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png;base64,') == 11
    assert (
        len(list(tmp_path.glob("report/*.png"))) == len(list(tmp_path.glob("report/*.pdf"))) == 11
    )
    assert len(pandas.read_csv(tmp_path / "report/runs.csv")) == 96
    assert main(["report", str(tmp_path), "--metric", "final_valeu"]) == 1


def test_unfinished_seeds_are_left_out_with_a_notice(tmp_path):
    options = {"grid": {"lr": [0.1, 1]}, "seeds": 6, "steps": 10, "out": tmp_path, "shard": (0, 2)}
    study = Study(pg.sweep(pg.ActorCritic, "softpg/Bandit-v0", **options))
    assert study.scores["seed"].values.tolist() == [0, 2, 4]
    assert "Only 3 of 6 seeds" in study.notices[0]


def test_a_tilde_means_the_home_folder_as_it_does_for_a_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    results = pg.sweep(pg.ActorCritic, "softpg/Bandit-v0", seeds=2, steps=10, out="~/study")
    assert pg.report.write(Study(results), "~/page") == tmp_path / "home/page/report.html"
    assert main(["report", "~/study"]) == 0
    assert (tmp_path / "home/study/report/report.html").exists()
    assert main(["paper", "bandit", "--files-only", "--out=~/paper"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_second_analysis_by_the_grids_own_key_leaves_no_table_of_the_first(tmp_path):
    grid = {"entropy": [0, 0.1]}
    results = pg.sweep(pg.ActorCritic, "softpg/Bandit-v0", grid=grid, steps=20, seeds=2)
    study = Study(results, compare="entropy")
    assert study.summary()["entropy_bonus"].tolist() == [0, 0.1]
    (tmp_path / "recovery.csv").write_text("earlier")
    pg.report.write(study, tmp_path, csv=True)
    assert {x.stem for x in tmp_path.glob("*.csv")} == {"summary", "differences", "runs"}
