"""Choosing among candidates."""

import copy

import numpy as np
import pandas
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import softpg as pg
from softpg.agents import capacity, keys

THREE = pg.Candidates(3)
SMALL = pg.MLP([8])
AGENTS = [
    (pg.ActorCritic, {}),
    (pg.ActorCritic, {"lam": 0.7, "estimator": "guarded", "normalize": True}),
    (pg.ActorCritic, {"average_reward": True, "model": pg.Tiles()}),
    (pg.ActorCritic, {"model": SMALL, "entropy": 0.01}),
    (pg.Reinforce, {"optimizer": "adam"}),
    (pg.Reinforce, {"model": SMALL}),
    (pg.PPO, {"rollout_steps": 24}),
    (pg.PPO, {"rollout_steps": 24, "model": SMALL}),
]


def script(steps, seed=0, overlapping=1):
    """Lists of very different lengths, for episodes that take turns."""
    rng = np.random.default_rng(seed)
    for step in range(steps):
        count = rng.choice([1, 3, 16, 17, 70, 300], p=[0.1, 0.6, 0.1, 0.1, 0.07, 0.03])
        key = step % overlapping if overlapping > 1 else None
        yield key, rng.normal(size=2), rng.normal(size=(count, 3)), rng.random() < 0.3


def play(agent, steps, waiting):
    actions = []
    for key, observation, rows, ends in steps:
        if key in waiting:
            agent.observe(waiting[key], observation, ends, key=key, elapsed=1.5)
        actions.append(agent.act(observation, candidates=rows, key=key))
        waiting[key] = rows[actions[-1], 0]
    return actions


@pytest.mark.parametrize("estimator", ["reg", "alt"])
def test_a_linear_scorer_follows_the_textbook_update(estimator):
    agent = pg.ActorCritic((2,), THREE, estimator=estimator, lr=0.1, critic_lr=0.05, gamma=0.9)
    weights, critic = np.zeros((3, 3)), np.zeros(3)
    for _, observation, rows, ends in script(100):
        now, later = np.append(observation, 1), np.append(-observation, 1)
        probs = softmax(rows @ (now @ weights))
        assert_allclose(agent.probs(observation, candidates=rows), probs, atol=1e-12)
        action, prob = agent.act(observation, candidates=rows, return_prob=True)
        assert prob == pytest.approx(probs[action])
        agent.observe(rows[action, 0], -observation, ends, elapsed=2.0)
        delta = rows[action, 0] + 0.81 * (not ends) * critic @ later - critic @ now
        weights += 0.1 * delta * np.outer(now, rows[action] - (estimator == "reg") * probs @ rows)
        critic += 0.05 * delta * now
    assert_allclose(agent.weights, weights, atol=1e-12)
    assert agent.value([1.0, 2.0]) == pytest.approx(critic @ [1, 2, 1])


@pytest.mark.parametrize(
    ("space", "observation", "inputs"), [((2,), [0.5, -1.0], [0.5, -1.0]), (4, 2, [0, 0, 1, 0])]
)
def test_a_network_reads_the_observation_and_a_candidate(space, observation, inputs):
    model, rng = pg.MLP([5], "tanh"), np.random.default_rng(0)
    agent = pg.ActorCritic(space, THREE, model=model, optimizer="sgd", estimator="reg", lr=0.1)
    agent.weights = flat = rng.normal(size=agent.weights.shape)
    rows, flat = rng.normal(size=(20, 3)), torch.tensor(flat, requires_grad=True)
    first, biases, last, bias = flat.split([5 * (len(inputs) + 3), 5, 5, 1])
    given = torch.tensor(np.column_stack([np.tile(inputs, (20, 1)), rows]))
    logits = torch.tanh(given @ first.view(-1, 5) + biases) @ last + bias
    assert_allclose(agent.logits(observation, candidates=rows), logits.detach(), atol=1e-5)
    (2 * logits.log_softmax(0)[agent.act(observation, candidates=rows)]).backward()
    agent.observe(2.0, None, True)
    assert_allclose(agent.weights, flat.detach() + 0.1 * flat.grad, atol=1e-5)
    assert agent.value(observation) > 0


@pytest.mark.parametrize("model", [None, pg.Tiles(), pg.MLP([32])])
@pytest.mark.parametrize("kind", [pg.ActorCritic, pg.Reinforce, pg.PPO])
def test_the_defaults_learn_what_the_observation_asks_for_in_any_units(kind, model):
    agent, rng, hits = kind((1,), THREE, model=model, seed=0), np.random.default_rng(0), []
    for _ in range(8000):
        wish, rows = rng.choice([-1.0, 1.0]), rng.normal(size=(rng.integers(2, 7), 3))
        action = agent.act([300 + wish], candidates=rows * [1e-3, 1e4, 1] + [5, -1e6, 0])
        agent.observe(1e5 + 50 * wish * rows[action, 0], None, True)
        hits.append(action == (wish * rows[:, 0]).argmax())
    assert np.mean(hits[-1000:]) > 0.7  # Guessing scores 0.29.


class Halved(pg.Estimator):
    def gradient(self, learner, step, advantage):
        return 0.5 * advantage * (step.one_hot - step.probs)


def halved(logits, probs, actions, advantages):
    return 0.5 * advantages[:, None] * (np.eye(probs.shape[1])[actions] - probs)


@pytest.mark.parametrize("estimator", [Halved, halved])
def test_your_own_estimator(estimator):
    own = pg.ActorCritic((2,), THREE, estimator=estimator, lr=0.2, seed=0)
    named = pg.ActorCritic((2,), THREE, estimator="reg", lr=0.1, seed=0)
    assert play(own, script(100), {}) == play(named, script(100), {})
    assert_allclose(own.weights, named.weights)


@pytest.mark.parametrize("overlapping", [1, 12])
@pytest.mark.parametrize(("kind", "options"), AGENTS)
def test_neither_buffers_nor_files_change_the_bits(
    kind, options, overlapping, monkeypatch, tmp_path
):
    steps, waiting = list(script(400, overlapping=overlapping)), {}
    agent, actions = kind((2,), THREE, seed=0, **options), []
    for start in range(0, 400, 80):
        actions += play(agent, steps[start : start + 80], waiting)
        agent.save(tmp_path / "agent")
        agent = pg.load(tmp_path / "agent") if start % 160 else copy.deepcopy(agent)
    monkeypatch.setattr(capacity, "for_count", lambda count: 1024)
    monkeypatch.setattr(keys, "MOST_BOUND", 100)
    plain = kind((2,), THREE, seed=0, **options)
    assert play(plain, steps, {}) == actions
    assert_array_equal(plain.weights, agent.weights)
    assert np.isfinite(agent.weights).all()


@pytest.mark.parametrize(("kind", "options"), AGENTS)
def test_buffers_shrink_again_after_a_long_list(kind, options):
    agent = kind((2,), THREE, **options)
    for count in [2000, *[5] * 60]:
        agent.act([0.0, 1.0], candidates=np.ones((count, 3)))
        agent.observe(1.0, [0.0, 1.0], truncated=True)
    assert agent.decisions.open[None].capacity == 16


@pytest.mark.parametrize(("kind", "options"), AGENTS)
def test_each_learner_of_a_population_is_as_if_alone(kind, options):
    scripts = [list(script(120, seed)) for seed in range(3)]
    population = kind((2,), THREE, learners=3, seed=[0, 1, 2], **options)
    rewards = None
    for steps in zip(*scripts, strict=True):
        _, observations, lists, ends = zip(*steps, strict=True)
        if rewards is not None:
            population.observe(rewards, observations, ends, elapsed=1.5)
        actions = population.act(observations, candidates=lists)
        rewards = [rows[action, 0] for rows, action in zip(lists, actions, strict=True)]
    for seed, steps in enumerate(scripts):
        play(alone := kind((2,), THREE, seed=seed, **options), steps, {})
        assert_array_equal(alone.weights, population.weights[seed])


@pytest.mark.parametrize("kind", [pg.ActorCritic, pg.Reinforce, pg.PPO])
def test_copies_share_a_scorer(kind):
    agent, rng = kind(1, THREE, seed=0), np.random.default_rng(0)
    copies, states = agent.copies(50), np.zeros(50, int)
    for tick in range(150):
        lists = rng.normal(size=(50, 100 if tick == 20 else 4, 3))
        actions = copies.act(states, candidates=lists)
        copies.observe(lists[range(50), actions, 1], None, True)
    assert agent.probs(0, candidates=np.eye(3))[1] > 0.9


def test_masks_greed_and_batches():
    agent = pg.ActorCritic(1, pg.Candidates(1), estimator="reg")
    agent.weights = np.ones((2, 1))
    assert agent.act(0, candidates=[1, 3, 2], greedy=True) == 1
    assert agent.act(0, [1, 0, 1], candidates=[1, 3, 2], greedy=True) == 2
    assert {agent.act(0, [0, 0, 1], candidates=[9, 9, 2]) for _ in range(20)} == {2}
    expected = [[*softmax([2, 4]), 0], softmax([0, 2, 6])]
    assert_allclose(agent.probs([0, 0], candidates=[[1, 2], [0, 1, 3]]), expected)


def test_a_log_of_lists_teaches_and_judges():
    rng = np.random.default_rng(0)
    lists = [rng.normal(size=(count, 3)) for count in rng.choice([2, 5, 20], 12_000)]
    actions = np.array([rng.integers(len(rows)) for rows in lists])
    rewards = np.array([rows[action, 2] for rows, action in zip(lists, actions, strict=True)])
    log = np.zeros(12_000, int), actions, rewards, 1 / np.array([*map(len, lists)])
    agent = pg.ActorCritic(1, THREE)
    agent.learn(*(x[:4000] for x in log), candidates=lists[:4000])
    _, low, high = pg.off_policy_value(agent, *(x[4000:] for x in log), candidates=lists[4000:])
    true = np.mean([agent.probs(0, candidates=rows) @ rows[:, 2] for rows in lists[4000:]])
    assert 0.9 < low < true < high  # Always taking the best earns 1.2.
    with pytest.raises(ValueError, match=r"actions\[0\] is past the end"):
        agent.learn([0], [2], [1.0], [0.5], candidates=[np.ones((2, 3))])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "candidates is needed"),
        ([], "at least one candidate"),
        (np.zeros((0, 3)), "at least one candidate"),
        ([1.0, 2.0, 3.0], r"shape \[n, 3\]"),
        (np.zeros((3, 2)), r"shape \[n, 3\]"),
        (np.full((40, 3), np.nan), "candidates must be finite"),
        (np.full((2, 3), 1e200), "candidates must be finite"),
        (np.zeros((70_000, 3)), "at most 65,536"),
        ([["a", "b", "c"]], "candidates must be a number"),
    ],
)
def test_bad_candidates_change_nothing(given, message):
    agent = pg.ActorCritic((2,), THREE, seed=0)
    play(agent, script(20), {})
    twin = copy.deepcopy(agent)
    with pytest.raises((ValueError, TypeError), match=message):
        agent.act([0.0, 0.0], candidates=given)
    with pytest.raises(ValueError, match="observation"):
        agent.act([0.0], candidates=np.ones((500, 3)))
    assert play(agent, script(20), {None: 1.0}) == play(twin, script(20), {None: 1.0})
    assert_array_equal(agent.weights, twin.weights)


class LooksAhead(pg.Algorithm):
    def update(self, learner, step):
        learner.apply(step.observation, value=learner.logits(step.next_observation).max())


def test_what_needs_a_fixed_list_says_so():
    with pytest.raises(ValueError, match="not known until the next act"):
        LooksAhead(1, THREE)
    for options in ({"escort": 2}, {"logits_init": 1}, {"critic": "exact"}):
        with pytest.raises(ValueError, match="needs a fixed list of actions"):
            pg.ActorCritic(1, THREE, **options)
    with pytest.raises(TypeError, match="call act and observe"):
        pg.train(pg.ActorCritic(1, THREE), "softpg/Bandit-v0", 10)
    with pytest.raises(TypeError, match="candidates is for the action space"):
        pg.ActorCritic(1, 3).act(0, candidates=np.eye(3))


def test_a_clock_that_drifts_and_a_wild_candidate_do_no_harm():
    rng, agents = np.random.default_rng(0), [pg.ActorCritic(1, THREE, seed=0) for _ in range(2)]
    for minute in range(3000):
        ages = rng.integers(3600, size=(rng.choice([1, 6]), 3)).astype(float)
        for agent, rows in zip(agents, (-ages, 1.7e9 + 60 * minute - ages), strict=True):
            agent.observe(ages[agent.act(0, candidates=rows), 0], None, True)
    assert_array_equal(agents[0].weights, agents[1].weights)
    rows = [[0, 0, 0], [-2000, 0, 0], [-500, 0, 0], [1e12, 1e12, 1e12]]
    assert agent.probs(0, [1, 1, 1, 0], candidates=rows)[1] > 0.95


def test_lists_are_measured_from_their_median():
    agent, rng = pg.ActorCritic(1, pg.Candidates(1)), np.random.default_rng(0)
    statistics = agent.population.candidate_map.moments.statistics
    statistics[3], agent.weights = 1e-3, [[0], [2**0.5]]  # A gain, and a coefficient of 1.
    for count in (2, 3, 10, 11, 64, 1001):
        for numbers in (rng.normal(size=count), rng.integers(3, size=count), np.arange(count)):
            expected = 1e-3 * (numbers - np.sort(numbers)[count // 2])
            assert_allclose(agent.logits(0, candidates=numbers), expected, atol=1e-12)


def test_frames_and_masks_of_any_lengths():
    frame = pandas.DataFrame({"km": [1.5, 2.5], "flatbed": [True, False], "seats": [2, 3]})
    copies = pg.ActorCritic(1, THREE).copies(2)
    actions = copies.act([0, 0], [[0, 1], [0, 0, 1]], candidates=[frame, np.eye(3)])
    assert actions.tolist() == [1, 2]


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_scorer_adapts_when_tastes_are_reversed(is_fixed):
    agent, rng = pg.ActorCritic(1, THREE, learners=8, seed=0), np.random.default_rng(0)
    for step in range(20_000):
        lists = np.tile(np.eye(3), (8, 1, 1)) if is_fixed else rng.normal(size=(8, 4, 3))
        chosen = lists[range(8), agent.act(np.zeros(8, int), candidates=lists)]
        agent.observe(rng.normal(chosen @ [-1, 0, 1] * (1 if step < 12_000 else -1)), None, True)
    assert (agent.probs(np.zeros(8, int), candidates=[np.eye(3)] * 8)[:, 0] > 0.9).all()


def test_a_second_set_of_weights_is_shown_whole():
    class Copying(pg.ActorCritic):
        other = pg.Weights()

        def update(self, learner, step):
            super().update(learner, step)
            self.other.add(learner)

    agent = Copying((3,), pg.Candidates(2), estimator="reg", seed=0)
    agent.act([1, 2, 3], candidates=np.eye(2))
    agent.observe(1.0, None, True)
    assert agent.weights.all()
    assert_array_equal(agent.other[:, :-1], agent.weights)
