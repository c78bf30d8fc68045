import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import softpg as pg

BOX = spaces.Box(-1, 1, (2,))
HUGE = spaces.Box(np.float32([-3.4e38]), np.float32([3.4e38]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_space": BOX}, "action_space must be Discrete"),
        ({"observation_space": spaces.Text(3)}, "observation_space must be made of"),
        ({"estimator": "gaurded"}, "'reg', 'alt', 'guarded', 'natural'.*Did you mean 'guarded'"),
        ({"estimator": ["reg", "alt"]}, "one for each of 1 learner"),
        ({"critic": "exakt"}, "Did you mean 'exact'"),
        ({"critic": None, "estimator": "alt"}, "rely on a baseline"),
        ({"returns": "all"}, "'to_go', 'episode'"),
        ({"critc_lr": 1}, "Did you mean 'critic_lr'"),
        ({"lr": -1}, "lr must be finite and at least 0"),
        ({"lr": np.nan}, "lr must be finite"),
        ({"lr": "big"}, "lr must be a number"),
        ({"lr": [1, 2], "learners": 3}, "lr must be a single value or of shape"),
        ({"gamma": 1.1}, "gamma must be finite and from 0 to 1"),
        ({"logits_init": [1, 2]}, "logits_init"),
        ({"learners": 0}, "learners"),
        ({"seed": -1}, "seed"),
        ({"seed": [1, 2], "learners": 3}, "seed"),
        ({"normalize": "yes"}, "normalize"),
        ({"estimator": ["default", "reg"], "learners": 2}, "pass normalize=True"),
        ({"discount_updates": "no"}, "discount_updates"),
        ({"model": pg.Tiles}, "model must be a name or an instance"),
        ({"model": pg.Tabular(), "observation_space": BOX}, "Tabular needs discrete"),
        ({"model": pg.Tiles(), "observation_space": (2,), "normalize": False}, "low=..., high="),
        ({"model": pg.Tiles(), "observation_space": HUGE, "estimator": "reg"}, "low=..., high="),
        ({"model": pg.Tiles(low=1, high=0), "observation_space": BOX}, "low < high"),
        ({"model": pg.Tiles(low=[0, 0, 0]), "observation_space": BOX}, "low must be"),
        ({"model": pg.Tiles(10**6), "observation_space": BOX}, r"would take 256 TB.*fewer"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        pg.Reinforce(**{"observation_space": 4, "action_space": 3} | options)


def test_the_textbook_defaults_follow_the_model():
    def plain(kind, space, **options):
        return kind(space, 3, normalize=False, **options)

    assert plain(pg.ActorCritic, 4).estimator == "guarded"
    assert plain(pg.ActorCritic, 4, critic=None).estimator == "reg"
    assert plain(pg.ActorCritic, BOX).estimator == "reg"
    assert plain(pg.ActorCritic, 4, optimizer="adam").estimator == "reg"
    assert plain(pg.Reinforce, 4).estimator == plain(pg.PPO, 4).estimator == "reg"
    assert isinstance(plain(pg.ActorCritic, HUGE).model, pg.Linear)


@pytest.mark.parametrize("agent_type", [pg.ActorCritic, pg.Reinforce])
@pytest.mark.parametrize("learners", [None, 2])
@pytest.mark.parametrize(
    ("space", "good", "bad"),
    [
        (4, 1, [4, -1, 1.5, np.nan, "a", [1, 1, 1], None]),
        (BOX, np.zeros(2), [np.array([0, np.nan]), np.array([np.inf, 0]), np.zeros(3), 0.0]),
    ],
)
def test_a_refused_call_changes_nothing(agent_type, learners, space, good, bad):
    def each(value):
        return value if learners is None else [value] * learners

    agent, twin = (agent_type(space, 3, learners=learners, seed=0) for _ in range(2))
    with pytest.raises(RuntimeError, match="before act"):
        agent.observe(1.0, each(good))
    for step in range(20):
        assert_array_equal(agent.act(each(good)), twin.act(each(good)))
        refused = [
            ("mask", agent.act, each(good), [0, 0, 0]),
            ("mask", agent.act, each(good), [1, 1]),
            ("reward", agent.observe, np.nan, each(good)),
            ("reward", agent.observe, [1, 2, 3], each(good)),
            ("terminated", agent.observe, 1.0, each(good), 0.5),
            *(("observation", agent.act, each(value)) for value in bad),
            *(("next_observation", agent.observe, 1.0, each(value)) for value in bad),
        ]
        for name, call, *arguments in refused:
            with pytest.raises((TypeError, ValueError), match=name):
                call(*arguments)
        for either in (agent, twin):
            either.probs(each(good)) if either is agent else None
            either.observe(1.0, each(good), step % 3 == 0)
    assert_array_equal(agent.weights, twin.weights)
    with pytest.raises(RuntimeError, match="before act"):
        agent.observe(1.0, each(good))


def test_an_exact_critic_needs_a_finite_mdp():
    with pytest.raises(ValueError, match="finite MDP"):
        pg.ActorCritic(4, 3, critic="exact").act(0)
    with pytest.raises(ValueError, match="finite MDP"):
        pg.train(pg.ActorCritic(BOX, 3, critic="exact"), "softpg/MountainCar-v0", steps=1)


def test_an_overflowing_step_is_not_taken():
    agent = pg.ActorCritic(1, 2, lr=1e10, normalize=False)
    agent.act(0)
    with pytest.raises(FloatingPointError, match="diverged"):
        agent.observe(1e305, 0)
    assert not agent.weights.any()


def test_an_overflow_under_normalize_is_told_and_not_taken():
    agent = pg.ActorCritic(1, 2, seed=0)
    kept = []

    def play():
        for step in range(100):
            kept[:] = [agent.weights]
            agent.act(0)
            agent.observe(1e305 * (step % 2), 0)

    with pytest.raises(FloatingPointError, match="diverged"):
        play()
    assert_array_equal(agent.weights, kept[0])


def test_what_needs_an_episode_to_end_refuses_a_task_with_no_end():
    endless = pg.FiniteMDP([[[1], [1]]], [[0, 1]])
    with pytest.raises(ValueError, match=r"ExactAscent needs episodes that end.*max_episode_steps"):
        pg.sweep(pg.ExactAscent, endless, steps=10)
    with pytest.raises(ValueError, match="a budget in episodes needs episodes that end"):
        pg.train(pg.ActorCritic(1, 2), endless, episodes=1)
    assert (
        pg.train(pg.ExactAscent(1, 2), endless, 10, env_params={"max_episode_steps": 5}).steps == 10
    )
