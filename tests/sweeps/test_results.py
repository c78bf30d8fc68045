"""What a sweep's results mean."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import formulas
import softpg as pg


class Scripted(gymnasium.Env):
    """Episodes of the given lengths, which pay 1 a step."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, lengths):
        self.lengths = iter(lengths)

    def reset(self, *, seed=None, options=None):
        self.left = next(self.lengths, 10**6)
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {}


def test_dimensions_and_coordinates():
    grid = {
        "estimator": ["reg", "alt"],
        "env.means": [[1, 2], [5, 5, 5]],
        "entropy": [0, 0.5],
        "model": [pg.Tabular(), "Linear"],
    }
    results = pg.sweep(
        pg.ActorCritic,
        "softpg/Bandit-v0",
        grid=grid,
        env_params={"noise": 0},
        seeds=[4, 9],
        steps=7,
    )
    assert results["reward"].dims == (
        "estimator",
        "env.means",
        "entropy_bonus",
        "model",
        "seed",
        "step",
    )
    assert results["step"].values.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert results["model"].values.tolist() == ["Tabular", "Linear"]
    assert (results["reward"].sel({"env.means": "[5, 5, 5]"}) == 5).all()
    assert_allclose(results["entropy"].sel({"env.means": "[1, 2]", "step": 1}), np.log(2))


def test_a_grid_may_vary_the_model():
    options = {"seeds": 2, "steps": 1500}
    varied = pg.sweep(
        "ActorCritic",
        "softpg/MountainCar-v0",
        grid={"model.tiles": [2, 6]},
        params={"model": "Tiles"},
        **options,
    )
    fixed = pg.sweep(
        "ActorCritic", "softpg/MountainCar-v0", params={"model": pg.Tiles(6)}, **options
    )
    assert_array_equal(varied["entropy"].sel({"model.tiles": 6}), fixed["entropy"])
    assert "final_value" not in varied


@pytest.mark.parametrize(
    ("lengths", "budget", "expected"),
    [
        ([1, 3, 10, 1], {"steps": 24, "bins": 6}, [2, 10, 10, 5.5, 1, 1]),
        ([2, 2], {"steps": 12, "bins": 3}, [2, 2, 2]),
        ([2, 2], {"steps": 16, "bins": 4}, [2, np.nan, np.nan, np.nan]),
        ([2] * 30, {"steps": 100, "bins": 2}, [2, np.nan]),
        ([300] + [2] * 100, {"steps": 1000, "bins": 4}, [300, 500 / 101, np.nan, np.nan]),
        ([30], {"steps": 8, "bins": 2}, [np.nan, np.nan]),
        ([1, 3, 10, 1, 7], {"episodes": 5, "bins": 2}, [2, 6]),
    ],
)
def test_a_return_is_never_partial_or_out_of_date(lengths, budget, expected):
    results = pg.sweep(pg.ActorCritic, Scripted, env_params={"lengths": lengths}, seeds=1, **budget)
    assert_array_equal(results["episode_return"][0], expected)
    assert (results["reward"] == 1).all()


@pytest.mark.parametrize("env", ["softpg/CartPole-v0", "softpg/MountainCar-v0", "FrozenLake-v1"])
@pytest.mark.parametrize("steps", [2000, 20_000])
def test_an_episode_that_is_simply_under_way_leaves_no_gap(env, steps):
    results = pg.sweep(pg.Reinforce, env, seeds=100, steps=steps, bins=1000)
    assert results["episode_return"].notnull().all()


def test_final_value_is_exact_and_knows_of_the_swap():
    params = {"lr": 0, "logits_init": [1, 0, 0]}
    options = {"grid": {"env.swap_actions_at": [9, 10]}, "env_params": {"means": [1, 2, 4]}}
    results = pg.sweep(
        pg.ActorCritic, "softpg/Bandit-v0", params=params, seeds=1, steps=10, **options
    )
    assert_allclose(
        results["final_value"][:, 0], np.array([[4, 2, 1], [1, 2, 4]]) @ formulas.probs([1, 0, 0])
    )


def test_final_value_of_a_large_mdp():
    agent = pg.ActorCritic(701, 2, seed=0, gamma=1, logits_init=[0, 0.01])
    pg.train(agent, "softpg/Chain-v0", steps=500, env_params={"states": 701})
    mdp = gymnasium.make("softpg/Chain-v0", states=701).unwrapped.task.mdp
    params = {"gamma": 1, "logits_init": [0, 0.01]}
    results = pg.sweep(
        pg.ActorCritic,
        "softpg/Chain-v0",
        params=params,
        env_params={"states": 701},
        seeds=1,
        steps=500,
    )
    assert results["final_value"].item() == pytest.approx(
        mdp.values(pg.softmax(agent.weights), 1)[350]
    )


@pytest.mark.parametrize("agent", ["ActorCritic", "Reinforce"])
@pytest.mark.parametrize("budget", [{"steps": 2000}, {"episodes": 2000}])
def test_divergence_is_contained_and_reported(agent, budget):
    options = {"seeds": 3, **budget}
    with pytest.warns(UserWarning, match="3 of 6 runs diverged"):
        results = pg.sweep(agent, "softpg/Bandit-v0", grid={"critic_lr": [0.1, 50]}, **options)
    assert results.sel(critic_lr=[0.1]).identical(
        pg.sweep(agent, "softpg/Bandit-v0", grid={"critic_lr": [0.1]}, **options)
    )
    broken = results.sel(critic_lr=50)
    assert broken["diverged"].all()
    assert broken["final_value"].isnull().all()
    for name in ("episode_return", "reward", "entropy"):
        assert np.isfinite(broken[name][:, 0]).all()
        assert np.isnan(broken[name][:, 50:]).all()


def test_a_users_estimator_runs_beside_the_named_ones():
    def plain_alt(logits, probs, actions, advantages):
        return advantages[:, None] * np.eye(logits.shape[1])[actions]

    grid = {"estimator": ["alt", plain_alt]}
    results = pg.sweep(
        pg.Reinforce, "softpg/Chain-v0", grid=grid, params={"entropy": 0.1}, seeds=3, episodes=30
    )
    assert_allclose(
        results["final_value"].sel(estimator="plain_alt"),
        results["final_value"].sel(estimator="alt"),
    )
    with pytest.raises(ValueError, match="result of the estimator function must be of shape"):
        pg.sweep(pg.ActorCritic, "softpg/Chain-v0", params={"estimator": lambda *_: 0.0}, steps=3)


def test_any_gymnasium_environment_and_any_finite_mdp():
    results = pg.sweep(pg.Reinforce, "Blackjack-v1", seeds=2, episodes=50, bins=50)
    assert set(np.unique(results["episode_return"])) == {-1, 0, 1}
    mdp = pg.FiniteMDP(np.ones((1, 2, 1)), [[0, 1]], max_episode_steps=10)
    results = pg.sweep(pg.ActorCritic, mdp, params={"gamma": 0.5}, seeds=2, steps=3000)
    assert_allclose(results["final_value"], 2, atol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": "ActorCritc"}, "Did you mean 'ActorCritic'"),
        ({"grid": {"critic_rl": [1]}}, "Did you mean 'critic_lr'"),
        ({"grid": {"env.nois": [1]}}, "Did you mean 'noise'"),
        ({"grid": {"estimator": ["reg", "atl"]}}, "Did you mean 'alt'"),
        ({"grid": {"estimator": "reg"}}, "must be a list"),
        ({"grid": {"lr": [1, 1.0]}}, "none twice"),
        ({"grid": {"lr": []}}, "at least one"),
        ({"grid": {"lr": [1, -1]}}, "lr must be finite and at least 0"),
        ({"grid": {"lr": [1]}, "params": {"lr": 1}}, "in the grid and also"),
        (
            {"grid": {"critic": ["learned", None], "estimator": ["reg", "alt"]}},
            "rely on a baseline",
        ),
        ({"params": {"lr": [1, 2]}, "seeds": 2}, "lr must be a single value"),
        ({"params": {"seed": 1}}, "a key of params"),
        ({"seeds": [1, 1]}, "none twice"),
        ({"bins": 0}, "bins"),
        ({"shard": (0, 2)}, "shard needs out"),
        ({"executor": 4}, "executor must be"),
        ({"seeds": 10**6, "steps": 10**7, "bins": 10**7}, "would take 240 TB"),
    ],
)
def test_bad_requests(change, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        pg.sweep(**{"agent": pg.ActorCritic, "env": "softpg/Chain-v0", "steps": 5} | change)
