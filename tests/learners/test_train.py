"""pg.train on Gymnasium's environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from names import TAXI

each_agent = pytest.mark.parametrize("agent_type", [pg.ActorCritic, pg.Reinforce])


class Corridor(gymnasium.Env):
    """Episodes of random length, which pay for one action and end either way."""

    observation_space = spaces.Discrete(4, start=3)
    action_space = spaces.Discrete(3, start=-7)

    def __init__(self, length=None, mask_type=None):
        self.length, self.mask_type = length, mask_type
        self.actions, self.first_draws = [], []

    def info(self):
        return (
            {"action_mask": self.mask_type([int(a != self.t % 3) for a in range(3)])}
            if self.mask_type
            else {}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.end = 0, self.length or self.np_random.integers(1, 4)
        self.first_draws.append(self.np_random.random())
        return 3, self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.mask_type or action + 7 != self.t % 3
        self.actions.append(action)
        self.t += 1
        ended, cut = self.t == self.end, self.np_random.random() < 0.5
        return 3 + self.t, float(action == -6), ended and not cut, ended and cut, self.info()


def corridor_agent(agent_type=pg.ActorCritic, **options):
    return agent_type(Corridor.observation_space, Corridor.action_space, critic_init=1, **options)


def test_the_step_after_an_ending_is_not_a_transition():
    env, rows, calls = SyncVectorEnv([lambda: Corridor(length=2)]), [], []

    def spy(logits, probs, actions, advantages):
        rows.append(len(logits))
        return np.zeros_like(logits)

    step = env.step
    env.step = lambda actions: calls.append(actions) or step(actions)
    history = pg.train(corridor_agent(estimator=spy), env, steps=5)
    assert (len(calls), sum(rows)) == (7, 5)  # So the first six calls made four transitions.
    assert history.lengths.tolist() == [2, 2]
    assert history.steps == 5


@each_agent
@pytest.mark.parametrize("mask_type", [None, np.int8, list])
@pytest.mark.parametrize("budget", [{"steps": 100}, {"episodes": 40}])
def test_every_autoreset_mode_learns_as_single_environments_do(agent_type, mask_type, budget):
    alone = [corridor_agent(agent_type, seed=seed) for seed in range(3)]
    histories = [pg.train(agent, Corridor(mask_type=mask_type), **budget) for agent in alone]
    # All are made first, so the metadata that they share is stale for all but the last.
    envs = [
        SyncVectorEnv([lambda: Corridor(mask_type=mask_type)] * 3, autoreset_mode=mode)
        for mode in AutoresetMode
    ]
    for env in [*envs, gymnasium.vector.VectorWrapper(envs[0])]:
        population = corridor_agent(agent_type, learners=3, seed=[0, 1, 2])
        history = pg.train(population, env, **budget)
        for index, agent in enumerate(alone):
            assert_array_equal(population.weights[index], agent.weights)
            assert_array_equal(history.returns[index], histories[index].returns)


@each_agent
@pytest.mark.parametrize("mode", AutoresetMode)
def test_many_copies_feed_one_agent(agent_type, mode):
    env = gymnasium.vector.VectorWrapper(SyncVectorEnv([Corridor] * 32, autoreset_mode=mode))
    agent = corridor_agent(agent_type, critic_lr=0.5, seed=0)
    assert pg.train(agent, env, steps=4001).steps == 4001
    assert agent.probs(3)[1] > 0.9
    assert abs(agent.value(3)) < 100
    assert len(pg.train(agent, env, episodes=5).returns) == 5


@each_agent
def test_one_agent_learns_the_same_in_every_autoreset_mode(agent_type):
    agents = [corridor_agent(agent_type, seed=0) for _ in AutoresetMode]
    for agent, mode in zip(agents, AutoresetMode, strict=True):
        pg.train(agent, SyncVectorEnv([Corridor] * 3, autoreset_mode=mode), steps=200)
        assert_array_equal(agent.weights, agents[0].weights)


def test_info_that_could_hide_a_mask_is_refused():
    env = gymnasium.wrappers.vector.DictInfoToList(SyncVectorEnv([Corridor]))
    with pytest.raises(TypeError, match="info as a dict"):
        pg.train(corridor_agent(), env, steps=1)


def test_asynchronous_environments():
    env = AsyncVectorEnv([Corridor] * 2, context="fork")
    agents = [corridor_agent(learners=2, seed=0) for _ in range(2)]
    pg.train(agents[0], env, steps=50), pg.train(agents[1], Corridor, steps=50)
    env.close()
    assert_array_equal(agents[0].weights, agents[1].weights)


def test_offsets_reach_the_environment():
    env = Corridor()
    pg.train(corridor_agent(seed=0), env, steps=50)
    assert set(env.actions) == {-7, -6, -5}
    assert corridor_agent().act(6) in (-7, -6, -5)


def test_neighbouring_seeds_and_later_calls_have_different_streams():
    draws = set()
    for seed in (0, 1):
        agent = corridor_agent(seed=seed)
        for _ in range(2):
            env = SyncVectorEnv([Corridor] * 3)
            pg.train(agent, env, steps=3)
            draws |= {single.first_draws[0] for single in env.envs}
    assert len(draws) == 12


@each_agent
def test_an_environment_may_reuse_its_observation_array(agent_type):
    def trained(transform):
        env = gymnasium.make("CartPole-v1")
        agent = agent_type(env.observation_space, env.action_space, seed=0)
        pg.train(agent, gymnasium.wrappers.TransformObservation(env, transform, None), steps=300)
        return agent.weights

    reused = np.zeros(4, np.float32)
    assert_array_equal(trained(lambda x: np.add(x, 0, out=reused)), trained(np.copy))


def test_taxis_mask_is_honoured():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    env = Strict(gymnasium.make(TAXI))
    agent = pg.ActorCritic(env.observation_space, env.action_space, estimator="alt", seed=0)
    pg.train(agent, env, steps=2000), pg.train(agent, TAXI, steps=20_000)
    legal = pg.FiniteMDP.from_gymnasium(env.unwrapped).mask
    assert agent.weights[legal].any()
    assert not agent.weights[~legal].any()


BOX = spaces.Box(0, 1, (2,))
SPACES = [
    (spaces.MultiDiscrete([2, 3], start=[-1, 4]), pg.Tabular),
    (spaces.MultiBinary(3), pg.Tabular),
    (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=1)]), pg.Tabular),
    (spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.MultiDiscrete([2, 2])])), pg.Tabular),
    (spaces.Dict(a=BOX, b=spaces.Discrete(2)), pg.Linear),
    (spaces.Box(0, 1, (2, 1)), pg.Tiles),
    (spaces.Box(0, 1, (7,)), pg.Linear),
    (spaces.Box(-np.inf, np.inf, ()), pg.Linear),
]


class Guess(gymnasium.Env):
    """Pays for telling whether the observation's first number is high."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        return (
            self.shown,
            float(action == (spaces.flatten(self.observation_space, self.shown)[0] > 0.5)),
            True,
            False,
            {},
        )


@pytest.mark.parametrize(("space", "model"), SPACES, ids=str)
@pytest.mark.parametrize("copies", [None, 4])
@pytest.mark.parametrize("normalize", [False, True])
def test_every_kind_of_observation(space, model, copies, normalize):
    lr = None if normalize else 0.05 if model is pg.Linear else 0.5
    agent = pg.ActorCritic(space, 2, lr=lr, normalize=normalize, seed=0)
    if normalize and model is pg.Linear and spaces.flatdim(space) < 7:
        model = pg.Tiles  # It then needs no bounds.
    assert isinstance(agent.model, model)
    env = Guess(space) if copies is None else SyncVectorEnv([lambda: Guess(space)] * copies)
    assert pg.train(agent, env, steps=5000).mean_return(500) > 0.8


@pytest.mark.parametrize(("normalize", "start"), [(False, 0), (True, 8)])
def test_tiles_keep_discrete_parts_apart(normalize, start):
    options = {"critic_lr": 1, "critic_init": start, "normalize": normalize}
    space = spaces.Tuple([BOX, spaces.Discrete(2)])
    agent = pg.ActorCritic(space, 2, model=pg.Tiles(tilings=3), **options)
    agent.act(([0.5, 0.5], 0))
    agent.observe(start + 16, None, True)
    moved = [agent.value(([0.5, 0.5], part)) - start for part in (0, 1)]
    assert_allclose(moved, [4, 1])  # 1 is the bias.


@pytest.mark.parametrize("vector", [False, True])
def test_a_nan_from_the_environment_is_refused(vector):
    def make():
        return gymnasium.wrappers.TransformReward(Corridor(), lambda _: np.nan)

    agent = corridor_agent()
    with pytest.raises(ValueError, match="environment's reward must be finite"):
        pg.train(agent, SyncVectorEnv([make]) if vector else make(), steps=5)
    assert not agent.weights.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either steps or episodes"),
        ({"steps": 1, "episodes": 1}, "either steps or episodes"),
        ({"steps": -1}, "steps must be at least 1"),
        ({"steps": 1, "env": "softpg/Chian-v0"}, "Did you mean 'softpg/Chain-v0'"),
        ({"steps": 1, "env": "softpg/Bandit-v0"}, "env has actions"),
        ({"steps": 1, "env": "CartPole-v1"}, "env has observations"),
        ({"steps": 1, "env": "Pendulum-v1"}, "action_space must be Discrete"),
        ({"steps": 1, "env": gymnasium.make("softpg/Chain-v0")}, "needs as many copies"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pg.train(pg.ActorCritic(5, 2, learners=2), **{"env": "softpg/Chain-v0"} | arguments)


def test_progress_bar(capsys):
    pg.train(pg.ActorCritic(5, 2), "softpg/Chain-v0", steps=1000, progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_diverged_learner_stops_and_is_reported():
    agent = pg.ActorCritic(1, 3, critic_lr=[0.1, 50], learners=2, seed=0)
    with pytest.warns(RuntimeWarning, match="1 of 2 learner"):
        history = pg.train(agent, "softpg/Bandit-v0", steps=2000)
    assert agent.diverged.tolist() == [False, True]
    assert history.steps[0] == 2000 > history.steps[1]
