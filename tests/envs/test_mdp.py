import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import formulas
import softpg as pg
from names import TAXI
from softpg.rollout.opening import Recipe


@pytest.fixture
def arrays(rng):
    return (
        rng.dirichlet(np.ones(6), (6, 3)),
        rng.normal(size=(6, 3, 6)),
        rng.random((6, 3, 6)) < 0.2,
    )


@pytest.fixture
def mdp(arrays):
    return pg.FiniteMDP(*arrays[:2], [0.5, 0.5, 0, 0, 0, 0], terminated=arrays[2], noise=0.5)


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_values_against_iteration(rng, arrays, mdp, gamma):
    transitions, rewards, terminated = arrays
    probs = rng.dirichlet(np.ones(3), 6)
    values, best = np.zeros((2, 6))
    for _ in range(3000):
        values = (probs * (transitions * (rewards + gamma * ~terminated * values)).sum(2)).sum(1)
        best = (transitions * (rewards + gamma * ~terminated * best)).sum(2).max(1)
    assert_allclose(mdp.values(probs, gamma), values)
    assert_allclose(mdp.population_values(probs[None], np.array([gamma], float))[0], values)
    assert_allclose(mdp.optimal_values(gamma), best)


def test_sparse_is_the_same_as_dense(arrays, mdp):
    transitions, rewards, terminated = (sparse.coo_array(array.reshape(18, 6)) for array in arrays)
    twin = pg.FiniteMDP(transitions, rewards, mdp.start, terminated=terminated)
    assert_allclose(twin.gradient(np.eye(6, 3), 0.9), mdp.gradient(np.eye(6, 3), 0.9))


def test_gradient_against_finite_differences(rng, mdp):
    logits = rng.normal(size=(6, 3))
    expected = formulas.finite_differences(
        lambda z: mdp.start @ mdp.values(pg.softmax(z), 0.9), logits
    )
    assert_allclose(mdp.gradient(logits, 0.9), expected, atol=1e-8)


@pytest.mark.parametrize(("left_logit", "value"), [(0, 0.802984), (3, 0.000109)])
def test_exact_ascent_on_the_chain(left_logit, value):
    mdp, logits = Recipe("softpg/Chain-v0").task.mdp, np.tile([left_logit, 0.0], (5, 1))
    for _ in range(100):
        logits += 2 * mdp.gradient(logits, 0.9)
    assert mdp.start @ mdp.values(pg.softmax(logits), 0.9) == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("baseline", [-4.0, 0.3, 4.0])
def test_moments_on_a_bandit_have_the_closed_form(baseline):
    means, noise, logits = np.array([1.0, 2, 3]), np.array([1, 0.5, 2]), np.array([1, 0, -0.5])
    mdp, pi = (
        Recipe("softpg/Bandit-v0", {"means": means, "noise": noise}).task.mdp,
        pg.softmax(logits),
    )
    m, gap = (means - baseline) ** 2 + noise**2, means - pi @ means
    alt, reg = (mdp.estimator_moments(logits, 1, baseline, name) for name in ("alt", "reg"))
    assert_allclose(alt.mean[0], pi * (means - baseline))
    assert_allclose(alt.bias[0], pi * (pi @ means - baseline))
    assert_allclose(alt.variance[0], pi * m - pi**2 * (means - baseline) ** 2)
    assert_allclose(reg.bias, 0, atol=1e-14)
    assert_allclose(reg.variance[0], pi * (1 - 2 * pi) * m + pi**2 * (pi @ m) - pi**2 * gap**2)


@pytest.mark.parametrize("estimator", formulas.ESTIMATORS)
def test_moments_against_simulation(rng, arrays, mdp, estimator):
    transitions, rewards, terminated = arrays
    logits, baseline, count = rng.normal(size=(6, 3)), rng.normal(size=6), 200_000
    probs = pg.softmax(logits)
    flow = np.einsum("sa,san->sn", probs, transitions * ~terminated)
    visits = np.linalg.solve(np.eye(6) - 0.9 * flow.T, mdp.start)
    states = rng.choice(6, count, p=visits / visits.sum())
    actions = pg.sample(logits[states], rng)
    step = states, actions, pg.sample(np.log(transitions[states, actions]), rng)
    targets = (
        rng.normal(rewards[step], 0.5) + 0.9 * ~terminated[step] * mdp.values(probs, 0.9)[step[2]]
    )
    estimates = np.zeros((count, 6, 3))
    estimates[range(count), states] = visits.sum() * formulas.logit_gradient(
        logits[states], actions, targets - baseline[states], estimator
    )
    moments = mdp.estimator_moments(logits, 0.9, baseline, estimator)
    formulas.assert_mean_is(estimates, moments.mean)
    formulas.assert_mean_is((estimates - moments.mean) ** 2, moments.variance)


@pytest.mark.parametrize("mixing", ["random", "ring"])
def test_a_hundred_thousand_states(rng, mixing):
    count, gamma = 100_000, 0.999
    pairs = np.arange(2 * count).repeat(3)
    local = (pairs // 2 + rng.integers(-1, 3, len(pairs))) % count
    reached = rng.integers(count, size=len(pairs)) if mixing == "random" else local
    transitions = sparse.csr_array(
        (np.full(len(pairs), 1 / 3), (pairs, reached)), (2 * count, count)
    )
    rewards = rng.normal(size=(count, 2))
    values = pg.FiniteMDP(transitions, rewards).values([0.5, 0.5], gamma)
    assert_allclose(
        (rewards + gamma * (transitions @ values).reshape(-1, 2)).mean(1), values, atol=1e-8
    )


def test_gamma_one_needs_an_ending():
    stay_or_leave = pg.FiniteMDP(np.ones((1, 2, 1)), [[-1, -3]], terminated=[[False, True]])
    with pytest.raises(ValueError, match="from state 0 this policy's never does"):
        stay_or_leave.values([[1, 0]], 1)
    assert np.isnan(stay_or_leave.population_values(np.array([[[1.0, 0]]]), np.ones(1)))
    assert stay_or_leave.values([[1, 1e-20]], 1) == pytest.approx(-1e20)
    assert stay_or_leave.optimal_values(1) == -3
    with pytest.raises(ValueError, match="gamma=1"):
        pg.FiniteMDP(np.ones((1, 1, 1)), [[1]]).optimal_values(1)


def test_terminal_states_and_illegal_actions_need_no_transitions():
    transitions = np.zeros((2, 2, 2))
    transitions[0, 0, 1] = 1
    mdp = pg.FiniteMDP(transitions, np.full((2, 2), -5), terminated=[0, 1], mask=[[1, 0], [1, 1]])
    assert_array_equal(mdp.optimal_values(1), [-5, 0])
    with pytest.raises(ValueError, match="illegal actions"):
        mdp.values([0.5, 0.5], 1)


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [("CliffWalking-v1", 1, -13), (TAXI, 1, 7.93), ("FrozenLake-v1", 1, 14 / 17)],
)
def test_optimal_values_of_gymnasiums_tables(name, gamma, value):
    mdp = Recipe(name).task.mdp
    assert mdp.start @ mdp.optimal_values(gamma) == pytest.approx(value)


def test_repeated_next_states_add_up_and_may_differ_in_reward():
    env = gymnasium.make("CliffWalking-v1", is_slippery=True)
    outcomes = env.unwrapped.P[36][1]
    assert len({state for _, state, _, _ in outcomes}) < len(outcomes)
    values = pg.FiniteMDP.from_gymnasium(env).values([0, 1, 0, 0], 0)
    assert values[36] == pytest.approx((-1 - 1 - 100) / 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        (TAXI, {}),
        (TAXI, {"is_rainy": True}),
        ("CliffWalking-v1", {"is_slippery": True, "max_episode_steps": 30}),
    ],
)
def test_the_native_simulator_agrees_with_gymnasium(name, options):
    def play(env, episodes, **more):
        agent = pg.ActorCritic(task.observation_space, task.action_space, seed=0)
        agent.frozen = True
        history = pg.train(agent, env, episodes=episodes, **more)
        return np.column_stack([history.returns, history.lengths])

    task = Recipe(name, options).task
    native = play(name, 4000, env_params=options)
    formulas.assert_mean_is(play(gymnasium.make(name, **options), 300), native.mean(axis=0))


def test_what_a_table_leaves_out_is_not_run_natively():
    assert Recipe(TAXI, {"fickle_passenger": True}).task is None
    assert Recipe("FrozenLake-v1", {"max_episode_steps": 7}).task.max_episode_steps == 7
    with pytest.raises(ValueError, match="fickle passenger"):
        pg.FiniteMDP.from_gymnasium(gymnasium.make(TAXI, fickle_passenger=True))
    with pytest.raises(ValueError, match="P table"):
        pg.FiniteMDP.from_gymnasium("CartPole-v1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"transitions": np.ones((2, 1, 2))},
            "transitions must sum to 1 for state 0 and action 0, got 2",
        ),
        ({"transitions": [[[2, -1]], [[0, 1]]]}, "transitions must be finite and at least 0"),
        ({"transitions": np.ones((1, 2, 2))}, "states, actions, states"),
        ({"rewards": [[np.nan], [0]]}, "rewards must be finite"),
        ({"rewards": [0, 0, 0]}, "rewards must be of shape"),
        ({"start": 2}, "start"),
        ({"start": [0.2, 0.2]}, "start must sum to 1"),
        ({"mask": [[1], [0]]}, "no legal action in row 1"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        pg.FiniteMDP(
            **{"transitions": np.full((2, 1, 2), 0.5), "rewards": np.zeros((2, 1))} | change
        )
