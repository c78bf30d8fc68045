"""NeuRD, the delightful gradient and ALT's identity, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import softpg as pg
from softpg.rivals import Delightful, NeuRD

LOGITS = np.array([2.6, 0.9, -0.3, -3.2])
MASKS = [np.ones(4, bool), np.array([False, True, True, True])]
cases = pytest.mark.parametrize("mask", MASKS, ids=["all legal", "masked"])
signs = pytest.mark.parametrize("advantage", [1.7, -0.6])


def steps(advantage, mask, **options):
    """The policy, and how the logits move after each legal action. The critic starts at 0."""
    count = 3000  # Enough to draw the rarest action.
    agent = pg.ActorCritic(1, 4, lr=1, logits_init=LOGITS, learners=count, seed=0, **options)
    before, actions = (
        agent.weights[:, 0],
        agent.act(np.zeros(count, int), np.tile(mask, (count, 1))),
    )
    agent.observe(np.full(count, advantage), None, np.ones(count, bool))
    moves = dict(zip(actions, agent.weights[:, 0] - before, strict=True))
    assert sorted(moves) == np.flatnonzero(mask).tolist()
    return special.softmax(np.where(mask, LOGITS, -np.inf)), moves


@cases
@signs
@pytest.mark.parametrize("options", [{}, {"threshold": 1.2, "clip": 4}])
def test_neurd_moves_each_logit_along_its_advantage_up_to_the_threshold(mask, advantage, options):
    threshold, clip = options.get("threshold", 2), options.get("clip", 10_000)
    probs, moves = steps(advantage, mask, estimator=NeuRD(**options))
    centring = np.diag(mask * 1.0) - np.outer(mask, mask) / mask.sum()
    for action, move in moves.items():
        values = np.eye(4)[action] * advantage / probs[action]
        force = np.clip(values - probs @ values, -clip, clip)
        force[(centring @ LOGITS >= threshold) & (force > 0)] = 0
        force[(centring @ LOGITS <= -threshold) & (force < 0)] = 0
        assert_allclose(move, centring @ force, atol=1e-9)


@cases
@signs
@pytest.mark.parametrize("options", [{}, {"temperature": 0.3}])
def test_the_delightful_gradient_is_reg_behind_a_gate(mask, advantage, options):
    probs, moves = steps(advantage, mask, estimator=Delightful(**options))
    for action, move in moves.items():
        gate = special.expit(advantage * -np.log(probs[action]) / options.get("temperature", 1))
        assert_allclose(move, gate * advantage * (np.eye(4)[action] - probs), atol=1e-9)


@cases
@signs
def test_alt_is_reg_plus_minus_delta_times_the_log_barrier(mask, advantage):
    """The option cannot be negative, so its gradient is taken at 1 and scaled."""
    alt, reg, barred = (
        steps(advantage, mask, **options)[1]
        for options in (
            {"estimator": "alt"},
            {"estimator": "reg"},
            {"estimator": "reg", "log_barrier": 1},
        )
    )
    for action in alt:
        shift = advantage * mask / mask.sum()
        barrier = barred[action] - reg[action]
        assert_allclose(alt[action] - shift, reg[action] - advantage * barrier, atol=1e-9)


@pytest.mark.parametrize("agent", [pg.ActorCritic, pg.Reinforce, pg.PPO])
def test_they_learn_under_every_algorithm(agent):
    grid = {"estimator": [NeuRD(clip=3), Delightful()]}
    results = pg.sweep(agent, "softpg/Bandit-v0", grid=grid, steps=4000, seeds=4, bins=1)
    assert (results["final_value"].mean("seed") > 0.8).all()  # A random policy has 1/3.


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(NeuRD, "threshold", -1), (NeuRD, "clip", -1), (Delightful, "temperature", 0)],
)
def test_senseless_options_are_refused(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


@pytest.mark.parametrize(
    ("estimator", "learners"),
    [(NeuRD(clip=3), None), (Delightful, None), ([NeuRD(clip=3), "reg", Delightful()], 3)],
)
def test_a_saved_agent_opens_whether_or_not_they_are_handed_back(tmp_path, estimator, learners):
    agent = pg.ActorCritic(5, 2, estimator=estimator, learners=learners, seed=0)
    agent.save(path := tmp_path / "agent")
    twins = pg.load(path), pg.load(path, estimator=estimator)
    for each in (agent, *twins):
        pg.train(each, "softpg/Chain-v0", 200)
    for twin in twins:
        assert_array_equal(twin.weights, agent.weights)


def test_a_users_estimator_of_the_same_name_must_be_handed_back(tmp_path):
    estimators = [Delightful(), type("NeuRD", (NeuRD,), {"__module__": __name__})()]
    pg.ActorCritic(5, 2, estimator=estimators, learners=2).save(path := tmp_path / "agent")
    with pytest.raises(ValueError, match="your own estimator, NeuRD"):
        pg.load(path)
    assert type(pg.load(path, estimator=estimators).estimator[1]) is type(estimators[1])
