"""Tasks that keep changing."""

import pickle

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from softpg.envs import TASKS, PhasedTables
from softpg.envs.gymnasium import NativeVectorEnv

BANDIT = "softpg/Bandit-v0"


def arms(*means, **options):
    ones = np.ones((1, len(means)))
    return pg.FiniteMDP(ones[..., None], [means], terminated=ones, **options)


@pytest.mark.parametrize("swaps", [[], [2], [0, 3], (1, 2, 6), range(2, 40, 3), np.array([4, 5])])
def test_each_swap_reverses_the_actions(swaps):
    env = gymnasium.make_vec(BANDIT, 11, means=[1, 2, 3], noise=0, swap_actions_at=swaps)
    env.reset(seed=0)
    clock, zeros = np.zeros(11), np.zeros(11, int)
    for step in range(22):
        wanted = [3 if sum(x <= time for x in swaps) % 2 else 1 for time in clock]
        assert_array_equal(env.step(zeros)[1], wanted)
        env.step(zeros)
        rewound = np.arange(11) == step % 11
        env.reset(seed=0, options={"reset_mask": rewound})
        clock = np.where(rewound, 0, clock + 1)


def test_phases_cycle_with_their_own_tables_starts_masks_and_noise():
    def ring(stride, **options):
        moves = np.roll(np.eye(4), stride, axis=1)[:, None].repeat(2, axis=1)
        return pg.FiniteMDP(moves, np.full((4, 2), stride), stride, max_episode_steps=5, **options)

    phases = pg.Phases([ring(1), ring(2, mask=[True, False]), ring(3, noise=0.01)], steps=4)
    env = NativeVectorEnv(PhasedTables.make(phases), 11)
    states, info = env.reset(seed=0)
    clock, ended = np.zeros(11, int), np.zeros(11, bool)
    for step in range(60):
        stride = clock // 4 % 3 + 1
        assert_array_equal(info["action_mask"][:, 1], stride != 2)
        moved, rewards, _, truncated, info = env.step(np.zeros(11, int))
        assert_array_equal(moved, np.where(ended, stride, (states + stride) % 4))
        assert_allclose(rewards, stride * ~ended, atol=0.06)
        assert_array_equal(rewards % 1 != 0, (stride == 3) & ~ended)
        states, clock, ended = moved, clock + ~ended, truncated
        if step < 11:  # So that the copies are in different phases.
            rewound = np.arange(11) == step
            states, info = env.reset(seed=step, options={"reset_mask": rewound})
            clock, ended = np.where(rewound, 0, clock), ended & ~rewound


def test_equal_phases_are_the_plain_task():
    lake = pg.FiniteMDP.from_gymnasium("FrozenLake-v1")
    plain, phased = (
        pg.sweep("ActorCritic", env, seeds=9, steps=500) for env in (lake, pg.Phases([lake] * 2, 7))
    )
    assert plain.equals(phased)
    assert phased.changes == "[]"


def test_the_exact_critic_follows_the_phase_and_is_saved():
    env = pg.Phases([arms(1, 3), arms(10, 30)], steps=5)
    agent = pg.ActorCritic(1, 2, critic="exact", lr=0, seed=0)
    for wanted in (2, 20, 20, 2):
        pg.train(agent, env, steps=3, reset=False)
        assert agent.value(0) == pickle.loads(pickle.dumps(agent)).value(0) == pytest.approx(wanted)
    slow = [pg.FiniteMDP(np.ones((1, 2, 1)), [[0, x]], terminated=[[0, 1]]) for x in (1, -1)]
    crowd = pg.ActorCritic(1, 2, critic="exact", learners=12, seed=0)
    steps = pg.train(crowd, pg.Phases(slow, 1), episodes=3).steps
    assert_array_equal(np.sign(crowd.value([0] * 12)), 1 - 2 * (steps % 2))
    assert_array_equal(pickle.loads(pickle.dumps(crowd)).value([0] * 12), crowd.value([0] * 12))


def test_exact_ascent_follows_the_phase():
    env = pg.Phases([arms(0, 1), arms(1, 0)], steps=20)
    best = pg.sweep("ExactAscent", env, seeds=1, steps=30, bins=30, record=["best_action"])
    assert_array_equal(np.flatnonzero(np.diff(best["best_action"][0]) < 0), [18, 19])


def test_changes():
    task = PhasedTables.make(pg.Phases([arms(0, 1), arms(1, 0)], 40), swap_actions_at=[0, 40, 50])
    assert task.changes(120) == [40, 50, 80]
    assert len(task.changes(10**15)) == 10_000
    reacher = TASKS["softpg/DotReacher-v0"].make(move_goal_at=9, moved_goal=(1, 1))
    assert (reacher.changes(9), reacher.changes(10)) == ([], [9])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pg.Phases([], 1), "at least one"),
        (lambda: pg.Phases([BANDIT], 1), "list of FiniteMDPs"),
        (lambda: pg.Phases([arms(1)], 0), "steps"),
        (lambda: pg.Phases([arms(1), arms(1, 2)], 1), "same states and actions"),
        (lambda: pg.Phases([arms(1), arms(1, max_episode_steps=2)], 1), "pass max_episode_steps"),
        (lambda: gymnasium.make(BANDIT, swap_actions_at=[5, 5]), "rising order"),
        (lambda: gymnasium.make(BANDIT, swap_actions_at=[1.5]), "each of swap_actions_at"),
        (lambda: gymnasium.make(BANDIT, swap_actions_at=range(10**30)), "at most"),
    ],
)
def test_errors(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
