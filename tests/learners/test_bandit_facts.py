"""What theory says about the estimators on a bandit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulas
import softpg as pg

MEANS = np.array([1.0, 2, 3])


def play(steps, noise=1.0, **options):
    agent = pg.ActorCritic(1, 3, seed=0, **options)
    before = agent.weights[:, 0]
    pg.train(agent, "softpg/Bandit-v0", steps, env_params={"means": MEANS, "noise": noise})
    return agent, agent.weights[:, 0] - before


@pytest.mark.parametrize("baseline", [-4, 1.5, 4])
@pytest.mark.parametrize("estimator", ["reg", "alt"])
def test_mean_and_variance(estimator, baseline):
    logits = [1, 0, -1]
    pi, m = pg.softmax(logits), (MEANS - baseline) ** 2 + 0.7**2
    options = {"critic": "fixed", "critic_init": baseline, "logits_init": logits, "lr": 1}
    _, gradients = play(1, 0.7, estimator=estimator, learners=100_000, **options)
    if estimator == "alt":
        mean = pi * (MEANS - baseline)
        variance = pi * m - mean**2
    else:
        mean = pi * (MEANS - pi @ MEANS)
        variance = pi * (1 - 2 * pi) * m + pi**2 * (pi @ m) - mean**2
    formulas.assert_mean_is(gradients, mean)
    formulas.assert_mean_is((gradients - mean) ** 2, variance)


def test_alt_is_drawn_to_a_fixed_policy_by_an_optimistic_baseline():
    agent, moved = play(
        20_000, estimator="alt", critic="fixed", critic_init=4, lr=0.005, learners=200
    )
    expected = 1 / (MEANS - 4)
    assert_allclose(agent.probs(np.zeros(200)).mean(axis=0), expected / expected.sum(), atol=0.005)
    assert (moved < -10).all()  # The logits drift on together.


def test_alt_is_repelled_from_it_by_a_pessimistic_one():
    start = np.log(1 / (MEANS + 4))
    agent, _ = play(
        5000,
        estimator="alt",
        critic="fixed",
        critic_init=-4,
        lr=0.01,
        logits_init=start,
        learners=200,
    )
    probs = agent.probs(np.zeros(200))
    assert (probs.max(axis=1) > 0.99).all()
    assert set(probs.argmax(axis=1)) == {0, 1, 2}


def test_conservation():
    options = {"lr": 0.25, "critic_lr": 0.0625, "critic_init": 4, "learners": 20}
    agent, moved = play(1000, estimator="alt", **options)
    assert_allclose(moved.sum(axis=1), 0.25 / 0.0625 * (agent.value(np.zeros(20)) - 4), atol=1e-10)
    assert_allclose(play(1000, estimator="reg", **options)[1].sum(axis=1), 0, atol=1e-10)


def test_group_baselines(rng):
    logits, size = np.array([1.0, 0, -1]), 4
    pi = pg.softmax(logits)
    rows = np.broadcast_to(logits, (100_000, size, 3))
    actions = pg.sample(rows, rng)
    rewards = rng.normal(MEANS[actions])
    for baseline, scale in [("leave_one_out", 1), ("mean", 1 - 1 / size)]:
        advantages = pg.group_advantages(rewards, baseline, axis=1)
        reg, alt = (
            pg.logit_gradient(rows, actions, advantages, estimator=e).mean(1)
            for e in ("reg", "alt")
        )
        formulas.assert_mean_is(reg, scale * pi * (MEANS - pi @ MEANS))
        assert_allclose(alt, reg, atol=1e-14)
