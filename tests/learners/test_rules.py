"""Each algorithm against its pseudocode, written out in NumPy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import formulas
import softpg as pg
from softpg.rollout.opening import Recipe

OPTIONS = {"lr": 0.3, "critic_lr": 0.2, "gamma": 0.9, "critic_init": 0.5, "seed": 1}


def tile_features(x, tiles=2, tilings=4):
    cells = (
        np.clip((x + 1) / 2 * tiles, 0, tiles - 1e-6)
        + np.outer(range(tilings), [1, 3]) % tilings / tilings
    )
    vector = np.zeros((tilings, tiles + 1, tiles + 1))
    vector[range(tilings), *cells.astype(int).T] = 1
    return np.append(vector, 1) / (tilings + 1)


MODELS = {
    "table": (spaces.Discrete(4), pg.Tabular(), lambda s: np.eye(4)[s]),
    "tiles": (spaces.Box(-1, 1, (2,), np.float64), pg.Tiles(2, 4), tile_features),
    "linear": (spaces.Box(-0.5, 0.5, (3,), np.float64), pg.Linear(), lambda x: np.append(x, 1)),
    "one-hot": (spaces.Discrete(3, start=5), pg.Linear(), lambda s: np.append(np.eye(3)[s - 5], 1)),
    "custom": (
        spaces.Discrete(4),
        pg.Linear(lambda s: [s / 4, s % 2]),
        lambda s: np.array([s / 4, s % 2, 1]),
    ),
}


class Plain:
    """A linear policy and critic."""

    def __init__(self, features, actions, estimator):
        self.features, self.estimator, self.actions = features, estimator, actions
        self.policy = self.critic = None

    def outputs(self, observation):
        x = self.features(observation)
        if self.policy is None:
            self.policy, self.critic = np.zeros((len(x), self.actions)), np.zeros(len(x))
        return x, x @ self.policy, x @ self.critic + OPTIONS["critic_init"]

    def gradient(self, observation, action, advantage, mask):
        x, logits, _ = self.outputs(observation)
        return np.outer(x, formulas.logit_gradient(logits, action, advantage, self.estimator, mask))

    def fit(self, observation, target):
        x, _, value = self.outputs(observation)
        self.critic += OPTIONS["critic_lr"] * (target - value) * x

    def assert_same(self, agent, space):
        for observation in (space.sample() for _ in range(10)):
            _, logits, value = self.outputs(observation)
            assert_allclose(agent.probs(observation), formulas.probs(logits), atol=1e-10)
            assert agent.value(observation) == pytest.approx(value, abs=1e-10)


def episodes(agent, space, rng):
    """Plays random episodes. Yields each step before the agent observes it."""
    space.seed(0)
    for episode in range(12):
        observation, length = space.sample(), rng.integers(1, 20)
        for t in range(length):
            mask = np.arange(agent.action_space.n) != rng.integers(2 * agent.action_space.n)
            action, reward, reached = agent.act(observation, mask), rng.normal(), space.sample()
            assert mask[action]
            ends = t == length - 1 and episode % 3 != 0, t == length - 1 and episode % 3 != 1
            yield t, observation, mask, action, reward, reached, *ends
            agent.observe(reward, reached, *ends)
            observation = reached


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
@pytest.mark.parametrize(("actions", "discounted"), [(3, False), (6, True), (11, False)])
def test_actor_critic(rng, model, estimator, actions, discounted):
    space, kind, features = MODELS[model]
    agent = pg.ActorCritic(
        space, actions, model=kind, estimator=estimator, discount_updates=discounted, **OPTIONS
    )
    plain = Plain(features, actions, estimator)
    for t, observation, mask, action, reward, reached, terminated, _ in episodes(agent, space, rng):
        target = reward + (0 if terminated else 0.9 * plain.outputs(reached)[2])
        gradient = plain.gradient(observation, action, target - plain.outputs(observation)[2], mask)
        plain.policy += 0.3 * 0.9 ** (t * discounted) * gradient
        plain.fit(observation, target)
    plain.assert_same(agent, space)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
@pytest.mark.parametrize(
    ("returns", "critic"), [("to_go", "learned"), ("episode", "learned"), ("to_go", "fixed")]
)
def test_reinforce(rng, model, estimator, returns, critic):
    space, kind, features = MODELS[model]
    agent = pg.Reinforce(
        space, 3, model=kind, estimator=estimator, returns=returns, critic=critic, **OPTIONS
    )
    plain, steps = Plain(features, 3, estimator), []
    for _, *step, reached, terminated, truncated in episodes(agent, space, rng):
        steps.append(step)
        if not (terminated or truncated):
            continue
        to_go = [0 if terminated else plain.outputs(reached)[2]]
        for *_, reward in reversed(steps):
            to_go.insert(0, reward + 0.9 * to_go[0])
        total = 0
        for t, (observation, mask, action, _) in enumerate(steps):
            target, weight = (to_go[t], 0.9**t) if returns == "to_go" else (to_go[0], 1)
            total += weight * plain.gradient(
                observation, action, target - plain.outputs(observation)[2], mask
            )
        plain.policy += 0.3 * total
        for t, (observation, *_) in enumerate(steps if critic == "learned" else []):
            plain.fit(observation, to_go[t])
        steps = []
    plain.assert_same(agent, space)


@pytest.mark.parametrize(
    "options",
    [
        {"returns": "episode", "critic": None},
        {"returns": "to_go", "critic": None},
        {"returns": "episode", "critic": "fixed", "critic_init": 2, "estimator": "reg"},
        {"returns": "to_go", "critic": "exact", "estimator": "alt"},
    ],
)
def test_reinforce_averages_to_the_exact_gradient(options):
    options = {"estimator": "reg"} | options
    agent = pg.Reinforce(
        5, 2, gamma=0.8, lr=1, logits_init=[-0.3, 0.3], learners=100_000, seed=0, **options
    )
    before = agent.weights
    pg.train(agent, "softpg/Chain-v0", episodes=1, env_params={"noise": 0.1})
    formulas.assert_mean_is(
        agent.weights - before, Recipe("softpg/Chain-v0").task.mdp.gradient(before[0], 0.8)
    )


@pytest.mark.parametrize("swap", [None, 3])
def test_the_exact_critic_follows_the_policy_and_the_swap(swap):
    agent = pg.ActorCritic(5, 2, critic="exact", gamma=0.9, lr=1, seed=0)
    pg.train(agent, gymnasium.make("softpg/Chain-v0", swap_actions_at=swap), steps=40)
    probs = pg.softmax(agent.weights)[:, :: 1 if swap is None else -1]
    expected = Recipe("softpg/Chain-v0").task.mdp.values(probs, 0.9)
    assert_allclose([agent.value(state) for state in range(5)], expected)


@pytest.mark.parametrize("model", MODELS)
def test_initial_outputs_hold_in_every_state_and_are_centred(model):
    space, kind, _ = MODELS[model]
    agent = pg.ActorCritic(space, 3, model=kind, logits_init=[10, 1, 1], critic_init=-4)
    assert_allclose(agent.logits(space.sample()), [6, -3, -3])
    assert agent.value(space.sample()) == pytest.approx(-4)


def test_an_observation_on_or_past_a_bound_is_in_the_edge_tile():
    agent = pg.ActorCritic(
        spaces.Box(np.float32([-1.2, -0.07]), np.float32([0.6, 0.07])), 3, seed=0
    )
    for corner in ([0.599, 0.0699], [-1.199, -0.0699]):
        agent.act(corner)
        agent.observe(1.0, None, terminated=True)
        on_bound = [0.6, 0.07] if corner[0] > 0 else [-1.2, -0.07]
        for observation in (on_bound, np.float32(on_bound), np.multiply(corner, 1e30)):
            assert_array_equal(agent.probs(observation), agent.probs(corner))
