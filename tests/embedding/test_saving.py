import copy
import inspect
import json
import os
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import xarray
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from softpg.models import grids
from softpg.storage import export

FIXTURES = Path(__file__).parents[1] / "fixtures"
MIXED = spaces.Dict(
    [
        ("z", spaces.Box(0, 1, (1, 2))),
        ("a", spaces.Tuple([spaces.Discrete(2, start=4), spaces.MultiBinary(1)])),
    ]
)
CHAIN = gymnasium.make("softpg/Chain-v0").unwrapped.task.mdp
CASES = {
    "table": (spaces.MultiDiscrete([2, 3], start=[1, 1]), {}),
    "tiles": (
        spaces.Box(-1, 1, (2,)),
        {"model": pg.Tiles([2, 3], 3), "optimizer": "adam", "discount_updates": True},
    ),
    "default": (MIXED, {}),
    "textbook": (spaces.Box(-1, 1, (2,)), {"normalize": False}),
    "linear": (
        MIXED,
        {"model": pg.Linear(), "gradient_noise": 0.1, "entropy": 0.1, "entropy_in_reward": True},
    ),
    "network": (MIXED, {"model": pg.MLP((4,), "tanh")}),
    "escort": (spaces.Discrete(3), {"escort": 2, "logits_init": [1, 0]}),
    "exact": (spaces.Discrete(5), {"critic": "exact", "mdp": CHAIN}),
}
AGENTS = {
    "actor-critic": (pg.ActorCritic, {}),
    "traces": (pg.ActorCritic, {"lam": 0.9}),
    "reinforce": (pg.Reinforce, {}),
    "ppo": (pg.PPO, {"rollout_steps": 9}),
}


def play(agent, seed, steps, keys=(None, ("job", 1)), resume=False):
    """Leaves a decision waiting under each key, and returns the actions."""
    rng, actions = np.random.default_rng(seed), []
    space = (
        agent.observation_space
        if agent.learners is None
        else gymnasium.vector.utils.batch_space(agent.observation_space, agent.learners)
    )
    space.seed(seed)
    for step in range(steps):
        for key in keys:
            if step or resume:
                agent.observe(rng.normal(), space.sample(), rng.random() < 0.05, key=key)
            actions.append(agent.act(space.sample(), [True, rng.random() < 0.8], key=key))
    return actions


def through_a_file(agent, folder, **functions):
    agent.save(folder / "agent")
    return pg.load(folder / "agent", **functions)


@pytest.mark.parametrize("algorithm", AGENTS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("learners", "keys"), [(None, (None,)), (3, (None, ("job", 1)))])
def test_a_loaded_copied_or_pickled_agent_continues_bit_for_bit(
    tmp_path, algorithm, case, learners, keys
):
    (kind, own), (space, options) = AGENTS[algorithm], CASES[case]
    agent = (
        kind(space, spaces.Discrete(2, start=-1), learners=learners, **own, **options)
        if case != "exact"
        else kind(space, 2, learners=learners, **own, **options)
    )
    play(agent, 0, 25, keys)
    agent.lr = agent.lr / 2
    twins = [
        through_a_file(agent, tmp_path),
        copy.deepcopy(agent),
        pickle.loads(pickle.dumps(agent)),
    ]
    before, expected = agent.weights, play(agent, 1, 80, keys, resume=True)
    for twin in twins:
        assert (twin.observation_space, repr(twin)) == (space, repr(agent))
        assert_array_equal(twin.weights, before)
        assert_array_equal(play(twin, 1, 80, keys, resume=True), expected)
        assert_array_equal(twin.weights, agent.weights)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(pg.PPO, {}), (pg.ExactAscent, {}), (pg.ActorCritic, {"average_reward": True})],
)
def test_training_continues_bit_for_bit(tmp_path, kind, options):
    def train(agent):
        return pg.train(agent, gymnasium.make_vec("softpg/Chain-v0", 3), steps=400).returns

    train(agent := kind(5, 2, **options))
    twin = through_a_file(agent, tmp_path)
    assert_array_equal(train(twin), train(agent))
    assert_array_equal(twin.weights, agent.weights)


def test_a_users_functions_are_handed_back(tmp_path):
    functions = {
        "estimator": lambda logits, probs, *_: probs * [1, 0],
        "features": lambda state: [state, 1],
    }
    agent = pg.ActorCritic(
        3, 2, estimator=functions["estimator"], model=pg.Linear(functions["features"])
    )
    play(agent, 0, 5)
    assert agent.probs(2)[0] > 0.5
    for name, function in functions.items():
        with pytest.raises(ValueError, match=r"Hand it back.*softpg.load\(path, \w+=...\)"):
            through_a_file(agent, tmp_path, **{name: function})
    for twin in (through_a_file(agent, tmp_path, **functions), copy.deepcopy(agent)):
        assert_array_equal(twin.probs(2), agent.probs(2))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    agent = pg.ActorCritic(2, 2)
    agent.save(tmp_path / "agent")
    before = (tmp_path / "agent").read_bytes()
    agent.act(0, key=object())
    with pytest.raises(TypeError, match="a key can be saved only"):
        agent.save(tmp_path / "agent")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="cannot write"):
        pg.ActorCritic(3, 3).save(tmp_path / "agent")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_damaged_file_is_refused_or_unharmed(tmp_path, rng):
    data, expected = (
        (FIXTURES / "agent-1.npz").read_bytes(),
        pg.load(FIXTURES / "agent-1.npz").weights,
    )
    refused = 0
    for place in rng.integers(len(data), size=150):
        for damaged in (
            data[:place],
            data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :],
        ):
            (tmp_path / "agent").write_bytes(damaged)
            try:
                assert_array_equal(pg.load(tmp_path / "agent").weights, expected)
            except ValueError as error:
                refused += "agent is damaged" in str(error) or pytest.fail(str(error))
    assert refused > 250


def test_a_newer_format_and_a_pickle_are_refused(tmp_path):
    np.savez(tmp_path / "newer.npz", description=np.frombuffer(b'{"format": 99}', "u1"))
    np.savez(tmp_path / "pickled.npz", description=np.array([{}]))
    with pytest.raises(ValueError, match=r"format 99.*upgrade softpg"):
        pg.load(tmp_path / "newer.npz")
    with pytest.raises(ValueError, match="not a saved agent"):
        pg.load(tmp_path / "pickled.npz")


def test_format_1_still_opens_whole():
    expected = json.loads((FIXTURES / "expected.json").read_text())
    agent = pg.load(FIXTURES / "agent-1.npz")
    assert_allclose(agent.probs([0.3, -0.4]), expected["probs"], rtol=1e-14)
    agent.observe(1.0, None, True, key="job")  # This ends the episode that was under way.
    assert_allclose(agent.probs([0.3, -0.4]), expected["probs after the episode"], rtol=1e-12)
    assert [agent.act([0, 0]) for _ in range(20)] == expected["actions"]
    assert pg.load_results(FIXTURES / "sweep-1").equals(xarray.Dataset.from_dict(expected["sweep"]))


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("agent-1-*")), ids=os.path.basename)
def test_format_1_carries_on_as_its_release_did(file):
    name, rng = file.stem.removeprefix("agent-1-"), np.random.default_rng(1)
    before, after = json.loads((FIXTURES / "expected-agents-1.json").read_text())[name]
    agent = pg.load(file) if file.suffix == ".npz" else pickle.loads(file.read_bytes())
    assert agent.normalize is False
    assert_allclose(agent.probs([0.3, -0.4]), before, rtol=1e-6)
    for step in range(20):
        agent.observe(rng.normal(), seen := rng.uniform(-1, 1, 2), (step, name) == (19, "network"))
        agent.act(seen)
    assert_allclose(agent.probs([0.3, -0.4]), after, rtol=1e-5)
    assert np.abs(np.subtract(before, after)).max() > 1e-4


def test_a_large_table_of_format_1_keeps_its_rows_for_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "_MOST_MASKED_BYTES", 100)
    agent = pg.load(FIXTURES / "masked-agent-1.npz")
    assert len(pg.ActorCritic(agent.observation_space, 2).weights) == 3
    for loaded in (agent, through_a_file(agent, tmp_path)):
        assert len(loaded.weights) == 12
        probs = loaded.probs({"action_mask": [1, 1], "place": 2})
        assert_allclose(probs, [0.4501660026875221, 0.549833997312478], rtol=1e-14)


def test_a_frozen_agent_exports_no_step_sizes(tmp_path):
    agent = pg.ActorCritic(2, 2)
    agent.frozen = True
    agent.export(tmp_path / "policy")
    policy = np.frombuffer((tmp_path / "policy").read_bytes(), export.POLICY, 1, offset=16)[0]
    assert (policy["lr"], policy["critic_lr"], policy["gamma"]) == (0, 0, 0.99)


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("agent-2-*")), ids=os.path.basename)
def test_format_2_carries_on_as_its_release_did(file):
    before, after = json.loads((FIXTURES / "expected-agents-2.json").read_text())[file.stem]
    agent, rng = pg.load(file), np.random.default_rng(1)
    assert_allclose(agent.probs([0.3, -0.4]), before, rtol=1e-5)
    for step in range(20):
        agent.observe(rng.normal(), seen := rng.uniform(-1, 1, 2), step == 19)
        agent.act(seen)
    assert_allclose(agent.probs([0.3, -0.4]), after, rtol=1e-4)
    assert np.abs(np.subtract(before, after)).max() > 1e-3


@pytest.mark.skipif(
    "dtype" not in inspect.signature(spaces.Discrete).parameters, reason="needs a later Gymnasium"
)
def test_a_discrete_space_keeps_its_dtype(tmp_path):
    observations, actions = spaces.Discrete(3, dtype=np.uint8), spaces.Discrete(2, dtype=np.int32)
    loaded = through_a_file(pg.ActorCritic(observations, actions), tmp_path)
    assert (loaded.observation_space, loaded.action_space) == (observations, actions)
