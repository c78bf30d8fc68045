"""The random streams, as users meet them: a bandit's noise, and a uniform policy's actions.

Seeds are fixed. Each p-value must be above 1e-4, which a sound generator misses once in 10,000.
"""

import numpy as np
import pytest
from scipy import stats

import softpg as pg

STEPS, SEEDS, ARMS = 2048, 512, 16


def noise(seeds):
    """[seeds, steps]: with a bin for each step, the curves are the draws themselves."""
    options = {"env_params": {"means": [0]}, "seeds": seeds, "steps": STEPS, "bins": STEPS}
    return pg.sweep("ActorCritic", "softpg/Bandit-v0", **options)["reward"].values


def actions(seed):
    agent = pg.ActorCritic(1, ARMS, learners=SEEDS, seed=seed)
    return np.array([agent.act(np.zeros(SEEDS, int)) for _ in range(STEPS)]).T


def cells(normal):
    return (stats.norm.cdf(normal) * ARMS).astype(int)


SOURCES = {
    "noise, neighbouring seeds": lambda: cells(noise(SEEDS)),
    "noise, seeds that differ in high bits": lambda: cells(noise([i << 40 for i in range(SEEDS)])),
    "actions, neighbouring seeds": lambda: actions(list(range(SEEDS))),
    "actions, learners of one seed": lambda: actions(0),
}


def assert_uniform(*parts):
    """Tuples of the parts fill their cells evenly, and not too evenly."""
    codes = np.ravel_multi_index(parts, (ARMS,) * len(parts)).ravel()
    assert (
        1e-4 < stats.chisquare(np.bincount(codes, minlength=ARMS ** len(parts))).pvalue < 1 - 1e-4
    )


@pytest.mark.parametrize("source", SOURCES)
def test_draws_are_independent_in_time_and_between_learners(source):
    draws = SOURCES[source]()
    assert_uniform(draws)
    assert_uniform(draws[:, 0])
    assert_uniform(*draws[:, : STEPS // 3 * 3].reshape(-1, 3).T)
    for lag in (1, 2, 8, 64):
        assert_uniform(*draws.reshape(-1, 2, lag).swapaxes(0, 1))
        assert_uniform(*draws.reshape(-1, 2, lag * STEPS).swapaxes(0, 1))
    for shift in (1, -1):  # One learner's stream is not its neighbour's, a step ahead.
        assert_uniform(draws[::2], np.roll(draws[1::2], shift, 1))
    correlations = np.corrcoef(draws)[np.triu_indices(SEEDS, 1)] * STEPS**0.5
    assert np.abs(correlations).max() < stats.norm.isf(1e-4 / len(correlations))


def test_noise_is_normal_into_its_tails():
    draws = noise(SEEDS).ravel()
    assert stats.kstest(draws, "norm").pvalue > 1e-4
    for level in (3, 4):
        beyond = int((np.abs(draws) > level).sum())
        assert stats.binomtest(beyond, len(draws), 2 * stats.norm.sf(level)).pvalue > 1e-4


def test_a_learners_actions_and_its_environments_noise_are_unrelated():
    options = {"params": {"lr": 0}, "seeds": SEEDS, "steps": 256, "bins": 256}
    task = {"means": 100 * np.arange(ARMS)}
    rewards = pg.sweep("ActorCritic", "softpg/Bandit-v0", env_params=task, **options)[
        "reward"
    ].values
    taken = np.rint(rewards / 100).astype(int)
    assert_uniform(taken, cells(rewards - 100 * taken))
