"""Environments as people write them."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import softpg as pg
from softpg._support import checks
from softpg.rollout.opening import Recipe

BATCHES = {
    "single": lambda make: make(),
    "wrapped": lambda make: gymnasium.vector.VectorWrapper(SyncVectorEnv([make] * 3)),
    "async": lambda make: AsyncVectorEnv([make] * 2, context="fork"),
    **{
        mode.name: lambda make, mode=mode: SyncVectorEnv([make] * 3, autoreset_mode=mode)
        for mode in AutoresetMode
    },
}


def trained(env, steps=200):
    pair = (
        getattr(env, f"single_{name}", None) or getattr(env, name)
        for name in ("observation_space", "action_space")
    )
    return pg.train(pg.ActorCritic(*pair, seed=0), env, steps=steps)


class Trap(gymnasium.Env):
    """Each convention rules out an action of its own, which depends on the state."""

    def __init__(self, ways, actions=4):
        self.ways, self.action_space = ways, spaces.Discrete(actions)
        self.observation_space = spaces.Discrete(4)
        if "entry" in ways:
            self.observation_space = spaces.Dict(
                a=spaces.Discrete(4), action_mask=spaces.MultiBinary(actions)
            )
        if "method" in ways:
            self.action_masks = lambda: self.mask("method").astype(bool).tolist()

    def mask(self, way):
        banned = (self.state + self.ways.index(way)) % 4
        return np.int8(np.arange(self.action_space.n) != banned)

    def look(self):
        seen = self.state = int(self.np_random.integers(4))
        if "entry" in self.ways:
            seen = {"a": seen, "action_mask": self.mask("entry")}
        return seen, {"action_mask": self.mask("info")} if "info" in self.ways else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        assert all(self.mask(way)[action] for way in self.ways)
        seen, info = self.look()
        return seen, 0.0, self.state == 0, False, info


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("ways", [["method"], ["entry"], ["info", "method", "entry"]], ids=str)
def test_every_mask_convention(batch, ways):
    env = BATCHES[batch](lambda: wrappers.TimeLimit(Trap(ways), 3))
    assert trained(env).steps == 200
    env.close()


def test_a_long_mask_does_not_blow_up_the_table():
    env = Trap(["entry"], actions=50)
    agent = pg.ActorCritic(env.observation_space, 50, seed=0)
    pg.train(agent, env, steps=500)
    assert agent.weights.shape == (4, 50)


class Steps(gymnasium.Env):
    """Episodes of a fixed length, which pay 2 a step."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def __init__(self, length=3, form=lambda x: x):
        self.length, self.form = length, form

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t, self.action = self.t + 1, action
        return self.t, self.form(2.0), self.form(self.t == self.length), self.form(False), {}


@pytest.mark.parametrize("form", [np.float32, lambda x: [x], lambda x: np.array([[x]])])
def test_rewards_and_flags_may_be_arrays_of_one(form):
    assert trained(Steps(form=form), 9).returns.tolist() == [6, 6, 6]


def test_a_reward_may_be_a_tensor():
    torch = pytest.importorskip("torch")
    assert checks.reward("r", torch.tensor([2.0], dtype=torch.bfloat16, requires_grad=True)) == 2


@pytest.mark.parametrize("batch", ["single", "wrapped"])
def test_actions_have_the_spaces_dtype(batch):
    if "dtype" not in spaces.Discrete.__init__.__code__.co_varnames:
        pytest.skip("this Gymnasium has only int64")
    single = Steps()
    single.action_space = spaces.Discrete(2, start=254, dtype=np.uint8)
    env = single if batch == "single" else SyncVectorEnv([lambda: single])
    trained(env, 5)
    assert type(single.action) is np.uint8
    assert single.action >= 254


@pytest.mark.parametrize("lengths", [(3, 3), (1, 1), (1, 2, 3)])
def test_workers_without_shared_memory_gain_no_step(lengths):
    makers = [functools.partial(Steps, length) for length in lengths]
    env = AsyncVectorEnv(makers, shared_memory=False, context="fork")
    for episodes in (1, 2, 3):  # Each call leaves an autoreset due.
        history = pg.train(pg.ActorCritic(4, 2, learners=len(lengths)), env, episodes=episodes)
        assert [x.tolist() for x in history.lengths] == [[n] * episodes for n in lengths]
        history = trained(env, 30)
        assert_array_equal(history.returns, 2 * history.lengths)
    env.close()


class Batch(gymnasium.vector.VectorEnv):
    """It resets within the step, and gives columns."""

    single_observation_space, single_action_space = spaces.Discrete(1), spaces.Discrete(2)
    num_envs = 2

    def __init__(self, mode, length=1, pay=2.0):
        self.metadata = {"autoreset_mode": mode} if mode else {}
        self.length, self.pay, self.t = length, pay, 0

    def reset(self, *, seed=None, options=None):
        return [0, 0], {}

    def step(self, actions):
        self.t += 1
        ended = np.full((2, 1), self.t % self.length == 0)
        return [0, 0], np.full((2, 1), self.pay), ended, np.zeros((2, 1)), {}


def test_a_vector_environment_must_declare_its_true_mode():
    assert trained(Batch(AutoresetMode.SAME_STEP, 2), 8).returns.tolist() == [4] * 4
    with pytest.raises(ValueError, match=r"must declare .*autoreset_mode"):
        trained(Batch(None))
    with pytest.raises(ValueError, match="NEXT_STEP, but ended an episode"):
        trained(Batch(AutoresetMode.NEXT_STEP, pay=0.0))
    with pytest.raises(ValueError, match="NEXT_STEP, but paid a reward"):
        trained(Batch(AutoresetMode.NEXT_STEP, 2))


@pytest.mark.parametrize("batch", ["single", "wrapped"])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("step", lambda self, action: (0, 0.0, True, {})),
        ("reset", lambda self, seed=None, options=None: 0),
        ("reset", lambda self, seed=None, options=None: np.zeros(2)),
        ("reset", lambda self: 0),
    ],
)
def test_the_old_interface_is_named(batch, name, method):
    old = type("Old", (Steps,), {name: method})
    with pytest.raises(TypeError, match=f"env.{name} must .*old Gym"):
        trained(BATCHES[batch](lambda: wrappers.TimeLimit(old(), 5)))


def test_a_spec_keeps_its_options_limit_and_wrappers():
    env = gymnasium.make("softpg/Chain-v0", states=99, noise=0, max_episode_steps=4)
    doubled = wrappers.TransformReward(env, lambda reward: reward + 2)
    for spec, pay in ((env.spec, 0), (doubled.spec, 8)):
        history = pg.train(pg.ActorCritic(99, 2), spec, episodes=3)
        assert (history.lengths.tolist(), history.returns.tolist()) == ([4] * 3, [pay] * 3)
        assert Recipe(spec).identity != Recipe("softpg/Chain-v0").identity
    assert Recipe(env.spec, {"max_episode_steps": 7}).time_limit == 7
    assert Recipe(gymnasium.make("softpg/Chain-v0").spec).identity == "softpg/Chain-v0"


def test_native_reset_options():
    env = gymnasium.make_vec("softpg/MountainCar-v0", 2, max_episode_steps=2)
    twin = gymnasium.make_vec("softpg/MountainCar-v0", 2, max_episode_steps=2)
    env.reset(seed=0), twin.reset(seed=0)
    for _ in range(4):  # Copy 1 goes on as if nothing had happened, through its autoreset too.
        stepped, expected = env.step([2, 2]), twin.step([2, 2])
        shown, _ = env.reset(seed=1, options={"reset_mask": np.array([True, False])})
        assert_array_equal([shown[1], stepped[0][1]], [expected[0][1]] * 2)
        assert (shown[0, 1], stepped[3][1]) == (0, expected[3][1])
    for native in (env, gymnasium.make("softpg/CartPole-v0")):
        with pytest.raises(ValueError, match=r"options \['low'\]"):
            native.reset(options={"low": 0.1})


def nested(depth, wrap, inner):
    return functools.reduce(lambda x, _: wrap(x), range(depth), inner)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested(2000, lambda x: spaces.Tuple([x]), spaces.Discrete(2)), "32 levels"),
        (lambda: nested(30, lambda x: spaces.Tuple([x, x]), spaces.Discrete(2)), "65,536 parts"),
        (lambda: (30_000, 30_000), "at most 33,554,432 numbers"),
        (lambda: spaces.MultiBinary(10**10), "at most 33,554,432 numbers"),
        (lambda: spaces.MultiBinary(10**6), r"2\^1000000 cells"),
    ],
)
def test_huge_spaces_are_refused(make, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        pg.ActorCritic(make(), 2, model=pg.Tabular())


def test_huge_observations_are_refused():
    for observation in (range(10**30), nested(40, lambda x: [x, x], 0)):
        with pytest.raises(ValueError, match="observation must list at most"):
            pg.ActorCritic((1,), 2).act(observation)
