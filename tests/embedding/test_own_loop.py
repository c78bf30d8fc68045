"""act and observe, with the simulator owning the loop."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg

each_agent = pytest.mark.parametrize("agent_type", [pg.ActorCritic, pg.Reinforce, pg.PPO])
# With either, a value moves only when its own state is learned from.
each_start = pytest.mark.parametrize("start", [{"normalize": False}, {"critic_init": -4}])


def test_plain_sizes_stand_in_for_spaces():
    assert pg.ActorCritic(7, 3).weights.shape == (7, 3)
    assert pg.ActorCritic((2, 2), 3, model=pg.Linear()).weights.shape == (5, 3)
    assert type(pg.ActorCritic(2, 3, model=pg.Tiles(low=0, high=1)).act([0.5, 0.5])) is int


@pytest.mark.parametrize("agent_type", [pg.ActorCritic, pg.Reinforce])
def test_elapsed_time_discounts_what_follows(agent_type):
    agent = agent_type(2, 2, gamma=0.5, critic_init=8, critic_lr=1)
    agent.act(0)
    agent.observe(1, 1, truncated=True, elapsed=3)
    assert agent.value(0) == 1 + 8 / 2**3
    agent.act(0)
    with pytest.raises(ValueError, match="elapsed"):
        agent.observe(1, 1, elapsed=-1)


@pytest.mark.parametrize("unit", [0.001, 3, 3000])
def test_average_reward_is_per_unit_of_time(unit):
    agent = pg.ActorCritic(1, 1, average_reward=True, reward_lr=0.1)
    for _ in range(400):
        agent.act(0)
        agent.observe(2 * unit, 0, elapsed=unit)
    assert agent.average_reward == pytest.approx(2)


@each_agent
def test_late_rewards_are_credited_to_their_own_decisions(rng, agent_type):
    agent, waiting = agent_type(3, 3, seed=0), {}
    for key in range(6000):
        state = int(rng.integers(3))
        waiting[key] = float(agent.act(state, key=key) == state)
        if len(waiting) > 20:
            late = list(waiting)[rng.integers(len(waiting))]
            agent.observe(waiting.pop(late), None, True, key=late)
    assert all(agent.probs(state)[state] > 0.9 for state in range(3))


@each_start
def test_overlapping_decisions_do_not_overshoot_the_critic(start):
    agent = pg.ActorCritic(1, 2, critic_lr=0.5, **start)
    for key in range(50):
        agent.act(0, key=key)
    for key in range(50):
        agent.observe(1, None, True, key=key)
    assert agent.value(0) == pytest.approx(1)


@each_start
def test_interleaved_episodes_keep_their_own_returns(start):
    agent = pg.Reinforce(4, 2, gamma=1, critic_lr=1, **start)
    for key, state, reward, ended in [
        ("a", 0, 1, False),
        ("b", 2, 10, False),
        ("b", 3, 20, True),
        ("a", 1, 2, True),
    ]:
        agent.act(state, key=key)
        agent.observe(reward, 0, ended, key=key)
    assert [agent.value(state) for state in range(4)] == [3, 2, 30, 20]


def test_keys_are_checked_and_can_be_forgotten():
    agent = pg.ActorCritic(2, 2)
    agent.act(0, key="job")
    with pytest.raises(RuntimeError, match="still waiting"):
        agent.act(1, key="job")
    agent.forget("job")
    with pytest.raises(RuntimeError, match="none is waiting with key 'job'"):
        agent.observe(1, 0, key="job")
    assert not agent.weights.any()


@each_agent
@pytest.mark.parametrize(
    "options", [{}, {"discount_updates": True, "gradient_noise": 0.1, "optimizer": "adam"}]
)
def test_learners_that_wait_are_as_if_alone(rng, agent_type, options):
    options = options | ({"rollout_steps": 7} if agent_type is pg.PPO else {})
    population = agent_type(3, 3, learners=10, seed=range(10), **options)
    alone, acting = (
        [agent_type(3, 3, seed=seed, **options) for seed in range(10)],
        np.zeros(10, bool),
    )
    for _ in range(150):
        states, (starts, stops, ends) = rng.integers(3, size=10), rng.random((3, 10)) < 0.4
        rewards, elapsed, mask = (
            rng.normal(size=10),
            rng.random(10),
            np.arange(3) != rng.integers(5, size=(10, 1)),
        )
        starts &= ~acting
        actions = population.act(np.where(starts, states, -99), mask, active=starts)
        for i in np.flatnonzero(starts):
            assert alone[i].act(states[i], mask[i]) == actions[i]
        acting |= starts
        stops &= acting
        population.observe(
            np.where(stops, rewards, np.nan), states, ends, active=stops, elapsed=elapsed
        )
        for i in np.flatnonzero(stops):
            alone[i].observe(rewards[i], states[i], ends[i], elapsed=elapsed[i])
        acting &= ~stops
    assert_array_equal(population.weights, [agent.weights for agent in alone])
    assert population.weights.any()


@each_agent
@pytest.mark.parametrize("learners", [None, 2])
def test_greedy_and_frozen_agents_learn_nothing(agent_type, learners):
    agent, twin = (
        agent_type(1, 3, logits_init=[0, 0.2, 0.1], learners=learners, seed=0) for _ in range(2)
    )
    before, state = agent.weights, np.zeros(learners or (), int)
    for _ in range(300):
        assert np.all(agent.act(state, greedy=True) == 1)
        agent.observe(5, state, True)
    assert np.all(agent.act(state, [1, 0, 1], greedy=True) == 2)
    agent.frozen = True
    for _ in range(300):
        assert_array_equal(agent.act(state), twin.act(state))  # Greedy acts drew nothing.
        agent.observe(5, state, True)
    assert_array_equal(agent.weights, before)


@each_agent
@pytest.mark.parametrize("model", [pg.Tiles(2, 2), pg.Linear(), pg.MLP([4])], ids=str)
@pytest.mark.parametrize("learners", [None, 3])
def test_a_frozen_agents_statistics_do_not_move(agent_type, model, learners):
    env, shape = "softpg/CartPole-v0", (learners,) if learners else ()
    agent = agent_type((4,), 2, model=model, learners=learners, seed=0)
    statistics = [agent.population.state()[name] for name in ("moments", "scales")]

    def moves(use):
        before = [x.copy() for x in statistics]
        use()
        return [not np.array_equal(*pair) for pair in zip(before, statistics, strict=True)]

    def by_hand(**options):
        for step in range(300):
            agent.act(seen := np.full((*shape, 4), step), **options)
            agent.observe(step, seen, step % 9 == 0)

    assert moves(lambda: pg.train(agent, env, 300)) == [True, True]
    assert moves(lambda: by_hand(greedy=True)) == [False, False]
    agent.frozen = True
    assert moves(lambda: pg.train(agent, env, 300)) == moves(by_hand) == [False, False]
    agent.frozen = False
    assert moves(by_hand) == [True, True]


def test_step_sizes_can_follow_a_schedule():
    agent = pg.ActorCritic(1, 2, estimator="alt")
    agent.act(0)
    agent.lr, agent.critic_lr = 2, 0.25
    agent.observe(4, None, True)
    assert_allclose([agent.weights.sum(), agent.value(0)], [8, 1])


def test_only_some_options_can_change():
    options = {"estimator": "reg", "normalize": True}  # The default's barrier would move both.
    agent = pg.ActorCritic(1, 2, entropy=1, lr=1, logits_init=[1, 0], learners=2, **options)
    before, agent.entropy = agent.weights, [1, 0]
    agent.act([0, 0])
    agent.observe(0, None, True)
    assert (agent.weights != before).any(axis=(1, 2)).tolist() == [True, False]
    for name, value in [("gamma", 0.5), ("reward_lr", 0), ("frozen", [False, False])]:
        with pytest.raises((AttributeError, TypeError), match=name):
            setattr(agent, name, value)
    with pytest.raises(ValueError, match="read-only"):
        agent.lr[0] = 5


@each_start
def test_a_greedy_look_leaves_a_decision_waiting(start):
    agent = pg.ActorCritic(2, 2, critic_lr=1, **start)
    agent.act(0)
    agent.act(1, greedy=True)
    agent.observe(7, None, True)
    assert [agent.value(0), agent.value(1)] == [7, agent.critic_init]


@each_start
def test_a_past_key_does_not_shorten_ppos_advantages(start):
    options = {"rollout_steps": 3, "minibatches": 1, "epochs": 1} | start
    agent = pg.PPO(2, 2, gamma=1, lam=1, critic_lr=1, **options)
    for key, state, reward, ended in [("job", 1, 1, True), (None, 0, 0, False), (None, 1, 1, True)]:
        agent.act(state, key=key)
        agent.observe(reward, 1, ended, key=key)
    assert agent.value(0) == 1


def test_separate_agents_in_separate_threads():
    def run(seed):
        agent = pg.ActorCritic(5, 2, seed=seed)
        for step in range(5000):
            agent.observe(agent.act(step % 5), (step + 1) % 5)
        return agent.weights

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, range(4))), [run(seed) for seed in range(4)])


@pytest.mark.parametrize(
    ("agent_type", "options", "keyed", "ends"),
    [
        (pg.ActorCritic, {}, True, False),
        (pg.ActorCritic, {"lam": 0.5}, False, False),
        (pg.Reinforce, {}, True, True),
        (pg.PPO, {}, True, False),
    ],
)
def test_memory_stays_flat(agent_type, options, keyed, ends):
    agent = agent_type(2, 2, **options)

    def run(steps):
        for step in steps:
            agent.act(0, key=step if keyed else None)
            agent.observe(1.0, 1, ends, key=step if keyed else None)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    growth = -run(range(1000)) + run(range(1000, 4000))
    tracemalloc.stop()
    assert growth < 10_000


def test_guarded_logits_stop_spreading_with_age():
    """In these steps, the bad arm is tried about 50 times in all."""

    def falls(estimator):
        agent = pg.ActorCritic(
            1, 2, estimator=estimator, logits_init=[0, 12], critic="fixed", learners=2000, seed=0
        )
        pg.train(agent, "softpg/Bandit-v0", steps=4000, env_params={"means": [-1, 0], "noise": 0})
        return (agent.weights[:, 0, 0] < -6).sum()

    assert falls("alt") > 20
    assert falls("guarded") == 0


@pytest.mark.parametrize("estimator", ["guarded", "default"])
def test_logits_that_have_drifted_far_still_learn(estimator):
    """A fixed, optimistic baseline lowers all of ALT's logits by about 1e7 in 1e8 steps."""
    agent = pg.ActorCritic(
        1, 2, estimator=estimator, critic="fixed", critic_init=1.2, lr=0.05, seed=0
    )
    agent.population.weights.array[..., :2] -= 1e9
    for _ in range(2000):
        agent.observe(agent.act(0), None, True)
    assert agent.probs(0)[1] > 0.7


def test_a_bonus_that_was_lowered_to_0_can_be_raised_again():
    agent, plain = (pg.ActorCritic(2, 2, entropy=x, seed=0) for x in (0.1, 0))
    agent.entropy = 0
    for each in (agent, plain):
        for _ in range(20):
            each.observe(float(each.act(0)), 1)
    assert_array_equal(agent.weights, plain.weights)
    agent.entropy = 0.1
    for each in (agent, plain):
        each.observe(float(each.act(0)), 1)
    assert (agent.weights != plain.weights).any()
