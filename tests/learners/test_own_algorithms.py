"""Algorithms and estimators that users write, against plain NumPy."""

import copy
import dataclasses
import functools
import inspect
import pickle
import runpy
from pathlib import Path
from typing import Annotated, Literal

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import softpg as pg
from names import TAXI

CHAIN = "softpg/Chain-v0"
EXAMPLES = Path(__file__).parents[2] / "examples"
Natural, Sarsa, QLearning = (
    runpy.run_path(str(EXAMPLES / f"{file}.py"))[name]
    for file, name in [
        ("natural_actor_critic", "NaturalActorCritic"),
        ("sarsa", "Sarsa"),
        ("q_learning", "QLearning"),
    ]
)


@dataclasses.dataclass
class OneStep(pg.Algorithm):
    lr: pg.PerLearner = 0.2
    critic_lr: pg.PerLearner = 0.05

    def update(self, learner, step):
        target = step.reward + step.discount * learner.value(step.next_observation)
        td_error = target - learner.value(step.observation)
        gradient = learner.estimator(step, td_error)
        learner.apply(step.observation, policy=self.lr * gradient, value=self.critic_lr * td_error)


class Counting(pg.Estimator):
    power: pg.PerLearner = 0.5
    visits = pg.State(per="state")

    def gradient(self, learner, step, advantage):
        self.visits[step.observation] += 1
        noise = 0.01 * learner.normal(learner.num_actions)
        score = step.one_hot - step.probs
        return advantage * score / self.visits[step.observation] ** self.power + noise


class Busy(pg.Algorithm):
    """Uses every kind of state and loop."""

    rate: pg.PerLearner = 0.1
    slow = pg.Weights(copy=True)
    total = pg.State(per="episode")
    seen = pg.State(size="actions", combine="sum")

    def update(self, learner, step):
        self.total += step.reward
        td_error = step.reward + step.discount * self.slow.value(step.next_observation) - step.value
        for past in learner.trace(step, 0.5):
            learner.apply(past.observation, value=self.critic_lr * td_error)
        so_far = self.total
        for episode in learner.episodes(step):
            self.seen += episode.one_hot
            for batch in episode.minibatches(2, epochs=2):
                advantage = episode.reward_to_go - batch.value + 0.01 * so_far
                gradient = learner.estimator(learner.reconsider(batch), advantage)
                learner.apply(batch.observation, policy=self.lr * gradient / batch.size)
        self.slow.scale(1 - self.rate)
        self.slow.add(learner, self.rate)


def rule(update, **fields):
    return type("Rule", (pg.Algorithm,), {"update": update, **fields})


def wander(agent, rng, steps=300, look_ahead=False):
    """Yields each step after the agent has learned from it and, with its next action, acted."""
    masks = np.arange(3) != np.arange(4)[:, None]
    state, action = 0, agent.act(0, masks[0])
    for _ in range(steps):
        reward, reached, ended = rng.normal(), int(rng.integers(4)), rng.random() < 0.1
        agent.observe(reward, reached, ended, next_mask=masks[reached] if look_ahead else None)
        following = agent.act(reached, masks[reached])
        yield state, action, reward, reached, following, 0.99 * (not ended), masks
        state, action = reached, following


def test_natural_actor_critic(rng):
    agent, (table, w), values = Natural(4, 3, seed=0), np.zeros((2, 4, 3)), np.zeros(4)
    for state, action, reward, reached, _, discount, masks in wander(agent, rng):
        delta = reward + discount * values[reached] - values[state]
        score = np.eye(3)[action] - special.softmax(np.where(masks[state], table[state], -np.inf))
        w[state] += 0.1 * (delta - score @ w[state]) * score
        table[state] += 0.02 * w[state]
        values[state] += 0.05 * delta
    assert_allclose(agent.weights, table, atol=1e-12)
    assert_allclose(agent.w[:, :3], w, atol=1e-12)


@pytest.mark.parametrize("lam", [0, 0.6])
def test_sarsa(rng, lam):
    agent, (table, trace) = Sarsa(4, 3, seed=0, lam=lam, temperature=1), np.zeros((2, 4, 3))
    for state, action, reward, reached, following, discount, masks in wander(agent, rng, 300, True):
        assert masks[reached, following]
        trace[state, action] += 1
        delta = reward + discount * table[reached, following] - table[state, action]
        table, trace = table + 0.2 * delta * trace, trace * discount * lam
    assert_allclose(agent.weights, table, atol=1e-9)
    assert_allclose(agent.probs(1), special.softmax(agent.weights[1]))


def test_q_learning(rng):
    agent, table = QLearning(4, 3, seed=0, epsilon=0.3), np.zeros((4, 3))
    for state, action, reward, reached, _, discount, masks in wander(agent, rng, 300, True):
        best = table[reached, masks[reached]].max()
        table[state, action] += 0.2 * (reward + discount * best - table[state, action])
    assert_allclose(agent.weights, table, atol=1e-12)
    expected = 0.1 + 0.7 * (table[3] == table[3].max())
    assert_allclose(agent.probs(3), expected)
    counts = np.bincount([agent.act(3) for _ in range(3000)])
    assert stats.chisquare(counts, 3000 * expected).pvalue > 1e-3
    agent.act(0, [True, True, False])
    with pytest.raises(ValueError, match="give observe a next_mask"):
        agent.observe(1.0, 1)


@pytest.mark.parametrize("limit", [2, 50])
def test_q_learning_finds_the_optimal_values_among_legal_actions(limit):
    """An illegal action's value stays at 0, above all the others."""
    transitions, mask = np.eye(2)[[[0, 1, 0], [1, 0, 0]]], [[1, 1, 0], [0, 1, 1]]
    mdp = pg.FiniteMDP(transitions, [[-3, -1, 0], [0, -2, -4]], mask=mask, max_episode_steps=limit)
    agent = QLearning(2, 3, epsilon=0.5, gamma=0.8, seed=0)
    pg.train(agent, mdp, 5000)
    assert_allclose(np.where(mask, agent.weights, -99).max(1), mdp.optimal_values(0.8), rtol=1e-6)
    options = {"epsilon": 0.5, "gamma": 0.8}
    value = pg.sweep(QLearning, mdp, params=options, seeds=[0], steps=5000)["final_value"].item()
    probs = [agent.probs(state, mask[state]) for state in range(2)]
    assert value == pytest.approx(mdp.values(probs, 0.8)[0])


def test_value_methods_solve_taxi():
    for kind, options in [(QLearning, {"epsilon": 0.01}), (Sarsa, {})]:
        results = pg.sweep(kind, TAXI, params={"lr": 0.5, **options}, seeds=3, steps=100_000)
        assert results["final_value"].min() > 5


@pytest.mark.parametrize(
    "options",
    [{}, {"estimator": "alt", "entropy": 0.1}, {"optimizer": "adam"}, {"model": pg.Linear()}],
    ids=str,
)
@pytest.mark.parametrize("copies", [1, 4])
def test_a_copy_of_actor_critic_gives_its_bits(options, copies):
    agents = [x(5, 2, seed=0, lr=0.2, critic_lr=0.05, **options) for x in (OneStep, pg.ActorCritic)]
    for agent in agents:
        pg.train(agent, gymnasium.make_vec(CHAIN, copies), 500)
    assert_array_equal(agents[0].weights, agents[1].weights)
    assert agents[0].weights.any()


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam"}, {"model": pg.MLP((4,))}], ids=str)
def test_a_tiny_trace_is_no_trace_with_many_copies(options):
    agents = [pg.ActorCritic(5, 2, lam=lam, seed=0, **options) for lam in (0, 1e-9)]
    for agent in agents:
        pg.train(agent, gymnasium.make_vec(CHAIN, 32), 1600)
    assert_allclose(*([agent.value(state) for state in range(5)] for agent in agents), atol=1e-5)


CASES = {
    "natural": (Natural, "advantage_lr", {}),
    "sarsa": (Sarsa, "lam", {}),
    "q": (QLearning, "epsilon", {"model": pg.Linear()}),
    "busy": (Busy, "rate", {"estimator": Counting()}),
    "estimator": (pg.PPO, "estimator.power", {"estimator": Counting(), "rollout_steps": 20}),
}


@pytest.mark.parametrize("case", CASES)
def test_results_do_not_depend_on_neighbours(case):
    kind, key, params = CASES[case]
    run = functools.partial(pg.sweep, kind, CHAIN, params=params, episodes=30)
    together = run(grid={key: [0, 0.3, 0.6]}, seeds=30)
    assert len(np.unique(together["final_value"][1:])) > 1
    assert (together["final_value"][1] != together["final_value"][2]).any()
    for value, seed in [(0, 29), (0.6, 4)]:
        alone = run(grid={key: [value]}, seeds=[seed])
        assert alone.equals(together.sel({key: [value], "seed": [seed]}))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("model", [pg.Tabular(), pg.MLP((3,))], ids=str)
def test_state_is_saved_and_copied(tmp_path, case, model):
    kind, _, options = CASES[case]
    agent = kind(4, 3, **options | {"model": model, "lr": 0.01})
    list(wander(agent, np.random.default_rng(0), 25, True))
    agent.save(tmp_path / "agent")
    twins = [pg.load(tmp_path / "agent", algorithm=kind, estimator=options.get("estimator"))]
    twins.append(copy.deepcopy(agent))
    for each in (agent, *twins):
        each.observe(1.0, 2, next_mask=[True] * 3)
        list(wander(each, np.random.default_rng(1), 40, True))
    for twin in twins:
        assert_array_equal(twin.weights, agent.weights)


def test_loading_asks_for_the_class(tmp_path):
    (agent := OneStep(2, 2)).save(tmp_path / "agent")
    with pytest.raises(ValueError, match=r"load\(path, algorithm=OneStep\)"):
        pg.load(tmp_path / "agent")
    with pytest.raises(ValueError, match="saved from OneStep, but algorithm is"):
        pg.load(tmp_path / "agent", algorithm=Busy)
    assert repr(pickle.loads(pickle.dumps(agent))) == repr(agent)


def test_an_estimator_is_loaded_with_its_saved_options_and_state(tmp_path):
    pg.train(agent := OneStep(5, 2, estimator=Counting(power=0.9)), CHAIN, 50)
    agent.save(tmp_path / "agent")
    for handed in (Counting, Counting()):
        estimator = pg.load(tmp_path / "agent", algorithm=OneStep, estimator=handed).estimator
        assert (estimator.power, estimator.visits.sum()) == (0.9, 50)


def test_functions_along_a_rollout():
    seen = []

    def update(self, learner, step):
        for rollout in learner.rollouts(step, 4):
            reward = rollout.reward
            found = (
                rollout.following(reward),
                rollout.max(reward),
                rollout.discounted_sum(reward, 0.5),
            )
            self.sink = learner.call(lambda *x: seen.extend(x) or x[0], *found)

    agent = rule(update, sink=pg.State())(1, 2)
    for reward in (1, 8, 2, 4):
        agent.act(0)
        agent.observe(reward, 0, reward == 8)
    assert_array_equal(seen, [[8, 0, 4, 0], [8] * 4, [5, 8, 4, 4]])


FORMULAS = [
    lambda x, y: np.exp(x) * np.log(abs(y)) - np.sqrt(x**2) / np.tanh(y),
    lambda x, y: np.sin(x) + np.cos(y) * np.log1p(x * x) - np.expm1(y) + np.log2(y * y),
    lambda x, y: abs(x) ** y + 2**x + x % y + x // y + np.ceil(x) - np.floor(y) * np.sign(x),
    lambda x, y: np.where((x > 0) & ~(y >= 0.5) | (x == y), np.minimum(x, y), np.maximum(-x, 0.2)),
    lambda x, y: x @ y + np.dot(x, [1, 2, 3]) + np.linalg.norm(y) + np.clip(x, -0.5, y[0] ** 2),
    lambda x, y: x.max() - np.min(y) + x.mean() * y[x.argmax()] + np.argmin(y) + x[1:].sum() + x,
    lambda x, y: (x > 0).any() + 2 * np.all(y < 1) + np.isnan(np.sqrt(x)) + special.expit(x[::-1]),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_arithmetic_is_numpys(rng, formula):
    def update(self, learner, step):
        self.result = formula(step.observation.vector, step.next_observation.vector)

    agent = rule(update, result=pg.State(size=3))((3,), 2, learners=19)
    xs, ys = rng.normal(size=(2, 19, 3))
    agent.act(xs)
    agent.observe(0.0, ys)
    with np.errstate(invalid="ignore"):
        assert_allclose(agent.result, [*map(formula, xs, ys)], rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_fields_of_a_step_in_an_environment(copies):
    rows = []

    def update(self, learner, step):
        self.length += 1
        seen, reached = step.observation.vector[0], step.next_observation.vector[0]
        fields = seen, reached, step.action, step.is_first, self.length, step.discount_so_far
        self.sink = learner.call(lambda *x: rows.extend(np.transpose(x)) or x[0], *fields)
        self.steps += 1

    state = {
        "length": pg.State(per="episode"),
        "sink": pg.State(),
        "steps": pg.State(combine="sum"),
    }
    agent = rule(update, **state)(5, 2, gamma=0.5, seed=0)
    pg.train(agent, gymnasium.make_vec(CHAIN, copies), 300)
    seen, reached, actions, is_first, length, weight = np.transpose(rows)
    assert agent.steps == len(rows) == 300
    assert_array_equal(reached, np.clip(seen + 2 * actions - 1, 0, 4))
    assert_array_equal(is_first, length == 1)
    assert_array_equal(weight, 0.5 ** (length - 1))
    assert set(seen[is_first == 1]) == {2}


@pytest.mark.parametrize("model", [pg.Tiles(), pg.Linear()], ids=str)
def test_state_per_state_reads_back_what_was_assigned(model):
    def update(self, learner, step):
        self.kept[step.observation] = step.reward
        self.read = self.kept[step.observation]

    kind = rule(update, kept=pg.State(3, per="state"), read=pg.State())
    agent = kind(gymnasium.spaces.Box(-1, 1, (2,)), 2, model=model)
    for observation, reward in [([0.1, 0.5], 7.0), ([0.2, 0.4], -2.0)]:
        agent.act(observation)
        agent.observe(reward, None, True)
        assert agent.read == pytest.approx(reward)


def test_random_numbers():
    def update(self, learner, step):
        self.normal, self.uniform = learner.normal(2), learner.uniform()

    agent = rule(update, normal=pg.State(size=2), uniform=pg.State())(5, 2, learners=2000, seed=0)
    pg.train(agent, CHAIN, 1)
    assert stats.kstest(agent.normal.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(agent.uniform, "uniform").pvalue > 1e-3


def _leaks(self, learner, step):
    for episode in learner.episodes(step):
        to_go = episode.reward_to_go
    learner.fit(step.observation, to_go)


def _outer(self, learner, step):
    for episode in learner.episodes(step):
        learner.fit(step.observation, episode.reward_to_go)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda _, learner, step: step.reward > 0 and 1, "np.where"),
        (lambda _, learner, step: float(step.reward), "learner.call"),
        (lambda _, learner, step: np.cumsum(step.probs), "np.cumsum cannot be recorded"),
        (lambda _, x, step: x.fit(step.observation, np.random.default_rng().random()), "uniform"),
        (lambda self, learner, step: setattr(self, "last", step.reward), "pg.State"),
        (lambda _, x, step: x.apply(step.observation, policy=step.reward), "a vector of 2"),
        (lambda _, learner, step: learner.value(step), "step.observation is needed"),
        (lambda _, learner, step: step.probs + np.ones(3), "different sizes"),
        (lambda _, learner, step: step.reward, "must return nothing"),
        (lambda _, learner, step: learner.episodes(step) and None, "in a for statement"),
        (lambda _, learner, step: step.reward.mean(), "rollout.mean"),
        (lambda self, learner, step: setattr(self, "lr", 0), "only outside the rule"),
        (_leaks, "after the loop had ended"),
        (_outer, "innermost loop"),
    ],
)
def test_what_cannot_be_recorded_is_refused(update, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        rule(update)(3, 2)


def test_what_would_be_ignored_is_refused():
    overriding = type("Mine", (pg.ActorCritic,), {"observe": lambda *_: None})
    with pytest.raises(TypeError, match="Mine overrides observe"):
        pg.sweep(overriding, CHAIN, steps=10)
    with pytest.raises(TypeError, match="Mine overrides observe"):
        pg.train(overriding(5, 2), CHAIN, 10)
    for option in ({"estimator": "alt"}, {"entropy": 0.1}):
        with pytest.raises(ValueError, match="QLearning takes no estimator"):
            QLearning(2, 2, **option)
    with pytest.raises(ValueError, match="only if it starts above 0"):
        Sarsa(2, 2).lam = 0.5
    negative = rule(lambda *_: None, policy=lambda _, learner, seen: seen.legal * [2, -1])
    with pytest.raises(ValueError, match="policy must give probabilities"):
        pg.train(negative(5, 2), CHAIN, 10)


def test_options_are_typed_and_shown():
    class Mine(OneStep):
        gamma = 0.5
        order: Annotated[int, pg.Range(1, 3)] = 2
        kind: Literal["a", "b"] = "a"
        pull: Annotated[pg.PerLearner, pg.Range(0, 1)] = 0.25

    assert str(inspect.signature(Mine)).endswith("mdp=None, order=2, kind='a', pull=0.25)")
    agent = Mine(2, 2, learners=2, pull=[0, 1])
    agent.pull = 0.5
    assert (agent.gamma.tolist(), agent.pull.tolist(), agent.order) == ([0.5] * 2, [0.5] * 2, 2)
    for name, value in [("order", 4), ("order", 1.5), ("kind", "c"), ("pull", 2), ("pul", 1)]:
        with pytest.raises((TypeError, ValueError), match=name):
            Mine(2, 2, **{name: value})
    for name in ("learning_rate", "order", "gamma", "estimator", "model", "diverged", "learners"):
        with pytest.raises(AttributeError):
            setattr(agent, name, 1)


def test_an_estimators_options_sweep_and_label():
    def mix(logits, probs, actions, advantages, c=1):
        return advantages[:, None] * (np.eye(2)[actions] - c * probs)

    class Mix(pg.Estimator):
        c: pg.PerLearner = 1

        def gradient(self, learner, step, advantage):
            return advantage * (step.one_hot - self.c * step.probs)

    run = functools.partial(pg.sweep, pg.Reinforce, CHAIN, seeds=3, steps=300)
    values = run(grid={"estimator": ["alt", "reg", Mix(), mix], "estimator.c": [0, 1]})
    assert values.estimator.values.tolist() == ["alt", "reg", "Mix", "mix"]
    assert pg.report.Study(values).tuned == ["estimator.c"]
    values = values["final_value"].values
    assert_allclose(values[2:], [values[:2, 0]] * 2, rtol=1e-9)
    labels = run(grid={"estimator": [Mix(c=0), functools.partial(mix, c=0.5)]}).estimator
    assert labels.values.tolist() == ["Mix(c=0)", "mix(c=0.5)"]
    with pytest.raises(ValueError, match="an option of an estimator must be one of 'c'"):
        run(grid={"estimator.d": [0]}, params={"estimator": Mix})


def test_a_file_names_a_class_and_its_folder_resumes(tmp_path, python):
    (tmp_path / "mine.py").write_text((EXAMPLES / "q_learning.py").read_text())
    study = f'agent = "mine:QLearning"\nenv = "{CHAIN}"\nsteps = 200\nseeds = 4\n'
    (tmp_path / "study.toml").write_text(study + "grid = { epsilon = [0.1, 0.5] }")
    script = """
import softpg as pg, softpg.cli
assert [softpg.cli.main(["sweep", "study.toml", "--out", "out"]) for _ in range(2)] == [0, 0]
print(pg.load_results("out")["final_value"].shape)
"""
    assert python(script).endswith("(2, 4)")


def test_a_class_from_a_script_reaches_fresh_workers(python):
    script = """
import softpg as pg
class Mine(pg.Algorithm):
    gain: pg.PerLearner = 1.0
    count = pg.State()
    def update(self, learner, step):
        self.count += 1
        gradient = learner.estimator(step, step.reward)
        learner.apply(step.observation, policy=self.gain * gradient / self.count)
def run(workers):
    pg.set_num_threads(workers)
    return pg.sweep(Mine, "Blackjack-v1", grid={"gain": [0, 1]}, seeds=2, steps=200)["entropy"]
results = run(2)
print(results.equals(run(1)), bool((results[1] < results[0]).any()))
"""
    assert python(script).endswith("True True")


@pytest.mark.parametrize("learners", [None, 1])
def test_a_greedy_action_is_the_likeliest_under_a_policy_of_ones_own(learners):
    kind = rule(lambda *_: None, policy=lambda *_: np.array([0.1, 0.2, 0.35, 0.35]))
    agent, seen = kind(1, 4, logits_init=[3, 2, 0, 1], learners=learners), [0] if learners else 0
    assert agent.act(seen, greedy=True) == 3  # The logits break the tie.
    assert agent.act(seen, [True, True, False, False], greedy=True) == 1


def test_a_trace_may_be_left_by_break():
    def trained(breaks):
        class Leaving(pg.Algorithm):
            def update(self, learner, step):
                for past in learner.trace(step, 0.9):
                    gradient = learner.estimator(past, step.reward)
                    learner.apply(past.observation, policy=self.lr * gradient)
                    if breaks:
                        break
                learner.apply(step.observation, value=self.critic_lr * (step.reward - step.value))

        pg.train(agent := Leaving(5, 2, seed=0), CHAIN, 200)
        return agent.weights

    assert_array_equal(trained(True), trained(False))


def test_a_copy_of_escort_weights_gives_the_learners_logits():
    def update(self, learner, step):
        self.seen = self.slow.logits(step.observation)

    kind = rule(update, slow=pg.Weights(copy=True), seen=pg.State(size="actions"))
    agent = kind(1, 3, escort=2, logits_init=[1, 0, -1])
    agent.act(0)
    agent.observe(0, 0)
    assert_allclose(agent.seen, [1, 0, -1], atol=1e-12)


def test_a_numpy_integer_is_a_length_for_tiles_as_an_int_is():
    plain, given = (pg.ActorCritic(size, 2, model="Tiles") for size in (3, np.int64(3)))
    assert given.observation_space == plain.observation_space
