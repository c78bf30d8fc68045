"""A table is used only where it is true."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose
from scipy import sparse

import softpg as pg
from softpg.rollout.opening import open_source


def lake(**options):
    return gymnasium.make("FrozenLake-v1", **options)


def negated(step):
    return step[0], -step[1], *step[2:]


class Costly(gymnasium.Wrapper):
    def step(self, action):
        return negated(self.env.step(action))


class CostlyLake(FrozenLakeEnv):
    def step(self, action):
        return negated(super().step(action))


class LateLake(FrozenLakeEnv):
    def reset(self, **arguments):
        super().reset(**arguments)
        self.s = 14
        return 14, {}


class Masked(gymnasium.Wrapper):
    def action_masks(self):
        return [0, 1, 1, 0]


def patched(layer_of):
    env = lake()
    layer, step = layer_of(env), layer_of(env).step
    layer.step = lambda action: negated(step(action))
    return env


def mdp_of(env):
    return open_source(env, None, 2)[0].mdp()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Costly(lake()),
        lambda: wrappers.TimeLimit(Masked(lake()), 5),
        CostlyLake,
        LateLake,
        lambda: patched(lambda env: env),
        lambda: patched(lambda env: env.unwrapped),
    ],
)
def test_a_layer_that_may_change_the_task_withholds_its_table(make):
    assert mdp_of(make) is None
    assert mdp_of(SyncVectorEnv([lake, make])) is None
    with pytest.raises(ValueError, match="leaves out the"):
        pg.FiniteMDP.from_gymnasium(make())
    with pytest.raises(ValueError, match="needs a finite MDP"):
        pg.train(pg.ActorCritic(16, 4, critic="exact"), make, steps=1)


def test_copies_must_share_a_table():
    def bandits(*options):
        return SyncVectorEnv([lambda x=x: gymnasium.make("softpg/Bandit-v0", **x) for x in options])

    assert mdp_of(SyncVectorEnv([lake, lambda: lake(is_slippery=False)])) is None
    assert mdp_of(bandits({}, {"means": [1, 0, 0]})) is None
    assert mdp_of(bandits({}, {"swap_actions_at": 5})) is None
    assert mdp_of(wrappers.vector.ClipReward(bandits({}, {}), 0, 0.5)) is None
    assert mdp_of(wrappers.vector.RecordEpisodeStatistics(bandits({}, {}))).optimal_values(1) == 1


def test_a_subclass_may_edit_the_table():
    class Rich(FrozenLakeEnv):
        def __init__(self):
            super().__init__(is_slippery=False)
            self.P[14][2] = [(1.0, 15, 7.0, True)]

    env = wrappers.RecordEpisodeStatistics(gymnasium.Wrapper(Rich()))
    assert mdp_of(env).optimal_values(0.5)[0] == pytest.approx(7 * 0.5**5)


class Lock(gymnasium.Env):
    """Action 1 advances four times in five, and action 0 goes back to the start."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(2)
    initial_state_distrib = np.eye(20)[0]

    def __init__(self, prize=1, slip=0.2, noise=0, first=0):
        self.prize, self.slip, self.noise, self.first = prize, slip, noise, first
        self.P = [
            [[(1, 0, 0, False)], [(0.2, s, 0, False), (0.8, (s + 1) % 20, s == 19, s == 19)]]
            for s in range(20)
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = self.first
        return self.s, {}

    def step(self, action):
        reached = action * (self.s + (self.np_random.random() > self.slip))
        self.s, won = reached % 20, reached == 20
        return self.s, self.prize * won + self.noise * self.np_random.normal(), won, False, {}


@pytest.mark.parametrize("noise", [0, 1])
def test_a_true_table_of_ones_own_is_read(noise):
    env = Lock(noise=noise)
    value = pg.FiniteMDP.from_gymnasium(env).optimal_values(0.9)[0]
    assert value == pytest.approx((0.72 / 0.82) ** 20 / 0.9)
    assert not hasattr(env, "s")
    assert mdp_of(env) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prize": 2}, "paid 2, for action 1 in state 19"),
        ({"prize": 5, "noise": 1}, "on average"),
        ({"slip": 0.1}, "other probabilities"),
        ({"first": 1}, "its reset gave state 1"),
    ],
)
def test_a_false_table_of_ones_own_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        pg.FiniteMDP.from_gymnasium(Lock(**change))


def objects(matrices):
    array = np.empty(len(matrices), object)
    array[:] = list(matrices)
    return array


def sparse_list(matrices):
    return [sparse.csr_matrix(matrix) for matrix in matrices]


@pytest.mark.parametrize("actions", [2, 3])
@pytest.mark.parametrize(
    "form", [np.array, list, tuple, objects, sparse_list, lambda x: objects(sparse_list(x))]
)
def test_one_matrix_per_action(rng, form, actions):
    moves, pay = rng.dirichlet(np.ones(3), (actions, 3)), rng.normal(size=(actions, 3, 3))
    by_pair, by_state = (moves * pay).sum(2).T, pay[0, 0]
    stated = {"per_action": True} if actions == 3 else {}
    for rewards, means in [
        (form(pay), by_pair),
        (by_pair, by_pair),
        (sparse.csr_array(by_pair), by_pair),
        (by_state, by_state[:, None]),
    ]:
        best = np.zeros(3)
        for _ in range(60):
            best = (means + 0.5 * (moves @ best).T).max(1)
        assert_allclose(pg.FiniteMDP(form(moves), rewards, **stated).optimal_values(0.5), best)


def test_a_list_that_could_be_either_layout_is_refused():
    with pytest.raises(ValueError, match="pass per_action"):
        pg.FiniteMDP([np.eye(2), np.eye(2)[::-1]], np.zeros((2, 2)))
    with pytest.raises(ValueError, match="per_action is True"):
        pg.FiniteMDP(sparse.vstack([sparse.eye(2)] * 2), np.zeros((2, 2)), per_action=True)


@pytest.mark.parametrize("filler", [-np.inf, np.nan])
def test_an_illegal_actions_reward_need_not_be_finite(filler):
    moves, pay = np.array([np.eye(2)] * 2), np.array([[1, 0], [4, filler]])
    mdp = pg.FiniteMDP(moves, pay, mask=np.isfinite(pay))
    assert_allclose(mdp.optimal_values(0.9), np.array([3.6, 4]) / 0.19)
    with pytest.raises(ValueError, match="rewards must be finite"):
        pg.FiniteMDP(moves, pay, mask=[[1, 0], [1, 1]])
