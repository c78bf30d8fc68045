"""With no option set, learning works in any units, and recovers from saturation."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import softpg as pg

AGENTS = [pg.ActorCritic, pg.Reinforce, pg.PPO]
MODELS = [pg.Tiles(), pg.Linear(), pg.MLP((8,), "tanh")]
CHAIN = "softpg/Chain-v0"


def play(agent, reward_of=float, seen_as=np.array, ending=1.0, steps=600):
    """A fixed stream of experience, in other units. Returns the policy at some observations."""
    rng = np.random.default_rng(0)
    observation = rng.normal(size=2)
    for _ in range(steps):
        action = agent.act(seen_as(observation))
        reward = (action == (observation[0] > 0)) + 0.3 * rng.normal()
        observation = rng.normal(size=2)
        agent.observe(reward_of(reward), seen_as(observation), rng.random() < ending)
    return [agent.probs(seen_as(point)) for point in rng.normal(size=(5, 2))]


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(("ending", "shift"), [(1, -1000), (0, 1000), (0.2, 0)])
def test_units_do_not_matter(kind, model, ending, shift):
    steps = 1100 if kind is pg.Reinforce and not ending else 600
    plain = play(kind((2,), 2, model=model, seed=0), ending=ending, steps=steps)
    assert np.ptp(plain) > 1e-3
    for scale in (1e-4, 1e4):
        other = play(
            kind((2,), 2, model=model, seed=0),
            lambda reward, scale=scale: scale * (reward + shift),
            lambda x, scale=scale: [x[0] / scale + 7, (x[1] - 300) * scale],
            ending,
            steps,
        )
        assert_allclose(other, plain, atol=1e-3 if isinstance(model, pg.MLP) else 1e-6)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, -1000), (1, 100), (1e4, 1000)])
def test_every_seed_finds_the_best_arm(kind, scale, shift):
    arms = {"means": scale * (shift + np.array([0, 2, 1])), "noise": scale}
    values = pg.sweep(kind, "softpg/Bandit-v0", env_params=arms, steps=10_000)["final_value"]
    assert (values / scale - shift).min() > 1.9


@pytest.mark.parametrize("options", [{}, {"average_reward": True}, {"lam": 0.5}], ids=str)
@pytest.mark.parametrize("shift", [-1000, 0, 1000])
def test_an_endless_task_at_any_offset(rng, shift, options):
    transitions = rng.dirichlet(np.full(30, 0.1), (30, 4))
    mdp = pg.FiniteMDP(transitions, rng.normal(size=(30, 4)) + shift)
    low, high = mdp.values(np.full((30, 4), 0.25), 0.99)[0], mdp.optimal_values(0.99)[0]
    values = pg.sweep(pg.ActorCritic, mdp, params=options, seeds=8, steps=50_000)["final_value"]
    assert ((values - low) / (high - low)).min() > 0.85


def test_values_stay_in_the_rewards_units():
    mdp = pg.FiniteMDP(np.eye(2)[[[1], [0]]], [[5000], [5003]])
    pg.train(agent := pg.ActorCritic(2, 1, gamma=0.9), mdp, 50_000)
    assert_allclose([agent.value(0), agent.value(1)], mdp.values([[1], [1]], 0.9), atol=0.2)


@pytest.mark.parametrize("kind", AGENTS)
def test_cart_pole(kind):
    results = pg.sweep(kind, "softpg/CartPole-v0", seeds=8, steps=400_000, bins=5)
    assert results["episode_return"][:, -1].mean() > 400


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("model", [pg.Tabular(), pg.Linear(), pg.MLP((16,))], ids=str)
def test_every_pairing_learns_the_chain_and_recovers_from_a_swap(kind, model):
    """The uniform policy is worth 0.26 and the best 0.81."""
    options = {"params": {"model": model, "gamma": 0.9}, "seeds": 8}
    assert pg.sweep(kind, CHAIN, steps=12_000, **options)["final_value"].min() > 0.7
    swapped = pg.sweep(kind, CHAIN, env_params={"swap_actions_at": 20_000}, steps=50_000, **options)
    assert swapped["final_value"].min() > 0.7


@pytest.mark.parametrize(
    ("kind", "name", "params", "steps", "targets"),
    [
        (pg.ActorCritic, "MountainCar", {}, 100_000, [-250, -250]),
        (pg.Reinforce, "CartPole", {"model": "Linear"}, 300_000, [400, 330]),
    ],
)
def test_control_tasks_recover_from_a_swap(kind, name, params, steps, targets):
    options = {"env_params": {"swap_actions_at": steps}, "steps": 2 * steps, "seeds": 8, "bins": 10}
    returns = pg.sweep(kind, f"softpg/{name}-v0", params=params, **options)["episode_return"]
    assert (returns[:, [4, 9]].mean("seed", skipna=False) > targets).all()


def test_a_steady_task_keeps_its_policy():
    results = pg.sweep(pg.ActorCritic, CHAIN, params={"gamma": 0.9}, steps=300_000, bins=30)
    assert results["entropy"][:, 2:].mean() < 0.15


@pytest.mark.parametrize(
    ("space", "show", "model"),
    [
        (spaces.Box(-1000, 1000, (1,)), lambda bit: [0.1 + 1.8 * bit], pg.Tiles),
        (spaces.Box(-3e38, 3e38, (1,)), lambda bit: [1e-6 * bit], pg.Tiles),
        (spaces.Box(np.float32([0, 5]), np.float32([1, 5])), lambda bit: [bit, 5], pg.Tiles),
        (spaces.MultiBinary([6, 7]), lambda bit: np.full((6, 7), bit), pg.Linear),
        (spaces.MultiDiscrete([3] * 30), lambda bit: [2 * bit] + [1] * 29, pg.Linear),
        (spaces.Box(0, 255, (7, 7), np.uint8), lambda bit: 200 + bit * np.eye(7), pg.Linear),
    ],
)
def test_the_default_model_suits_the_space(rng, space, show, model):
    agent = pg.ActorCritic(space, 2, seed=0)
    assert type(agent.model) is model
    for bit in rng.integers(2, size=8000):
        agent.observe(agent.act(np.array(show(bit))) == bit, None, True)
    assert min(agent.probs(np.array(show(bit)))[bit] for bit in (0, 1)) > 0.9


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("wild", ["reward", "observation"])
def test_one_wild_number_does_not_stop_learning(rng, kind, wild):
    agent = kind((1,), 2, seed=0)
    for step, bit in enumerate(rng.integers(2, size=8000)):
        action = agent.act([1e12 if (step, wild) == (100, "observation") else float(bit)])
        agent.observe(1e6 if (step, wild) == (100, "reward") else float(action == bit), None, True)
    assert min(agent.probs([float(bit)])[bit] for bit in (0, 1)) > 0.9


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("failed", [lambda step: step == 1, lambda step: step % 50 == 7])
def test_a_sensor_that_sometimes_reads_0(rng, model, failed):
    agent = pg.ActorCritic((1,), 2, model=model, seed=0)
    for step, bit in enumerate(rng.integers(2, size=6000)):
        agent.observe(agent.act([0.0 if failed(step) else 101_325.0 + bit]) == bit, None, True)
    assert min(agent.probs([101_325.0 + bit])[bit] for bit in (0, 1)) > 0.85


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("stand_in", [1e7, -1e12, 3e38, 1e200])
@pytest.mark.parametrize("steps", [1, 5])
def test_a_sensor_that_starts_with_a_stand_in(rng, model, stand_in, steps):
    space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    agent = pg.ActorCritic(space, 2, model=model, seed=0)
    for step, bit in enumerate(rng.integers(2, size=6000)):
        agent.observe(agent.act([stand_in if step < steps else 20.0 + bit]) == bit, None, True)
    assert min(agent.probs([20.0 + bit])[bit] for bit in (0, 1)) > 0.85


def test_late_outcomes_do_not_overshoot():
    """Each of 500 decisions, all made at even odds, would push as far as the first."""
    agent = pg.ActorCritic(1, 2, critic="fixed", seed=0)
    actions = [agent.act(0, key=key) for key in range(500)]
    for key, action in enumerate(actions):
        agent.observe(2 * action - 1, None, True, key=key)
    assert 0.95 < agent.probs(0)[1] < 0.9999


def test_naming_an_estimator_turns_it_off():
    env = gymnasium.make("CartPole-v1")
    for options, expected in [
        ({}, (True, "default", pg.Tiles)),
        ({"estimator": "default"}, (True, "default", pg.Tiles)),
        ({"estimator": "alt"}, (False, "alt", pg.Linear)),
        ({"estimator": "alt", "normalize": True}, (True, "alt", pg.Tiles)),
        ({"normalize": False}, (False, "reg", pg.Linear)),
    ]:
        agent = pg.PPO(env.observation_space, env.action_space, **options)
        assert (agent.normalize, agent.estimator, type(agent.model)) == expected


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_exact_ascent_works_in_any_units(scale):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(6), (6, 3)), rng.random((6, 3))
    policies = []
    for factor in (1, scale):
        agent = pg.ExactAscent(6, 3, seed=0)
        pg.train(agent, pg.FiniteMDP(transitions, factor * rewards, max_episode_steps=2), 40)
        policies.append(agent.probs(np.arange(6)))
    assert_allclose(*policies, atol=1e-6)
    assert policies[0].max(axis=1).mean() > 0.9


@pytest.mark.parametrize("lam", [0.95, 0.99, 1])
@pytest.mark.parametrize("model", [pg.Tabular(), pg.Tiles(), pg.Linear()], ids=str)
def test_long_traces_keep_the_critic_stable(model, lam):
    """One state pays 1 ± 1 for ever, so its value is 100."""
    agent = pg.ActorCritic(spaces.Discrete(1), 1, model=model, lam=lam, learners=8, seed=0)
    pg.train(agent, pg.FiniteMDP(np.ones((1, 1, 1)), [[1.0]], noise=1), 20_000)
    assert_allclose(agent.value([0] * 8), 100, atol=40)
