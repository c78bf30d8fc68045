"""The order of minibatches, and the policy that is reconsidered in them."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import softpg as pg
from softpg import _core
from softpg._engine import streams
from softpg._engine.buffers import Batch


@pytest.mark.parametrize("count", [1, 2, 7, 16, 17, 100, 256, 4096, 4097, 20_000])
def test_an_epoch_is_in_the_order_of_a_uniform_key_each(count):
    """At 4,096 samples, about 64 pairs of keys agree in all the bits that are sorted at first."""
    learners = np.repeat([0, 1], count)
    words, order, index = np.array([5, 6], np.uint64), *np.zeros((2, 2 * count), np.int32)
    keys = np.array([streams.mix(words, 1 + i) >> 12 for i in range(count)]).T
    advance = _core.minibatch(
        batch=Batch.of(learners, 2),
        parts=1,
        epochs=1,
        words=words,
        cursor=np.zeros(2),
        order=order,
        size=np.zeros(1, np.int64),
        sample_index=index,
        learner_index=np.zeros(2 * count, np.int32),
    )
    assert advance() == 2 * count
    expected = keys.argsort(axis=1, kind="stable") + np.array([[0], [count]])
    np.testing.assert_array_equal(index, expected.ravel())


@pytest.mark.parametrize("actions", [3, 50, 51])
def test_ppo_reconsiders_only_the_actions_that_were_legal(actions):
    agent = pg.PPO(Discrete(1), Discrete(actions), estimator="reg", rollout_steps=8, seed=0)
    legal = np.isin(np.arange(actions), [0, actions - 1])
    for _ in range(24):
        action = agent.act(0, mask=legal)
        agent.observe(float(action > 0), 0, True)
    logits = agent.weights[0]
    assert logits[-1] > 0 > logits[0]
    assert not logits[~legal].any()
