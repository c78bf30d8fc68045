import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulas
import softpg as pg


def test_known_answers():
    assert_array_equal(pg.reward_to_go([1, 2, 4], 0.5, terminated=[0, 1, 1]), [2, 2, 4])
    assert_array_equal(pg.reward_to_go([1, 1], 0.5), [1.5, 1])
    assert_array_equal(pg.reward_to_go([1, 2, 4], [0.5, 0.25, 0]), [2.5, 3, 4])
    assert_array_equal(pg.reward_to_go([0, 0, 8], 0.5, mask=[1, 0, 1]), [4, 0, 8])
    assert_array_equal(pg.reward_to_go([1, 7], 0.5, mask=[1, 0], next_values=[4, 100]), [3, 0])
    assert pg.reward_to_go([]).shape == (0,)


@pytest.mark.parametrize(
    ("terminated", "truncated", "advantage"), [(0, 1, 4), (1, 0, -1), (1, 1, -1)]
)
def test_only_termination_stops_the_bootstrap(terminated, truncated, advantage):
    assert (
        pg.gae([1], [2], [10], 0.5, 0.9, terminated=[terminated], truncated=[truncated])
        == advantage
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((16,), 0),
        ((203,), 0),
        ((40, 3), 0),
        ((5, 37), 1),
        ((3, 20, 21), 1),
        ((6, 1100), 0),
    ],
)
def test_against_a_plain_loop(rng, dtype, tolerance, shape, axis):
    rewards, values, next_values = rng.normal(size=(3, *shape)).astype(dtype)
    gammas = rng.random(shape).astype(dtype)
    terminated, truncated, skipped = rng.random((3, *shape)) < 0.15
    options = {"terminated": terminated, "truncated": truncated, "mask": ~skipped, "axis": axis}
    to_go = pg.reward_to_go(rewards, gammas, next_values=next_values, **options)
    advantages = pg.gae(rewards, values, next_values, gammas, 0.8, **options)
    assert to_go.dtype == advantages.dtype == dtype
    arrays = (
        rewards,
        gammas,
        terminated,
        truncated,
        ~skipped,
        next_values,
        values,
        to_go,
        advantages,
    )
    rows = [np.moveaxis(array, axis, -1).reshape(-1, shape[axis]).astype(float) for array in arrays]
    for *inputs, value, result, advantage in zip(*rows, strict=True):
        assert_allclose(result, formulas.series(*inputs), atol=tolerance)
        assert_allclose(advantage, formulas.series(*inputs, value, 0.8), atol=tolerance)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("columns", [1, 3, 20])
def test_poison_after_termination_or_under_a_mask_reaches_no_other_step(poison, columns):
    rewards, next_values = np.ones((2, 30, columns))
    terminated, mask = np.arange(30)[:, None] == 11, np.arange(30)[:, None] != 4
    options = {"terminated": terminated, "mask": mask, "axis": 0}

    def both():
        to_go = pg.reward_to_go(rewards, 0.9, next_values=next_values, **options)
        return np.array([to_go, pg.gae(rewards, rewards, next_values, 0.9, 0.5, **options)])

    clean = both()
    rewards[4] = rewards[12] = next_values[4] = next_values[11] = poison
    others = np.arange(30) != 12
    assert_array_equal(both()[:, others], clean[:, others])


def test_a_vector_of_gammas_runs_along_time():
    assert_array_equal(pg.reward_to_go(np.ones((2, 2)), [0.5, 0], axis=0), [[1.5, 1.5], [1, 1]])


def test_a_vector_mask_runs_along_time_unless_that_is_ambiguous():
    assert_array_equal(pg.reward_to_go(np.ones((3, 2)), mask=[1, 0, 1], axis=0).T, [[2, 0, 1]] * 2)
    with pytest.raises(ValueError, match="give it every axis"):
        pg.reward_to_go(np.ones((2, 2)), mask=[1, 0], axis=0)


def test_threads_do_not_change_the_bits(rng):
    rewards = rng.normal(size=(700, 700))
    for axis in (0, 1):
        pg.set_num_threads(1)
        expected = pg.reward_to_go(rewards, 0.9, axis=axis)
        pg.set_num_threads(3)
        assert_array_equal(pg.reward_to_go(rewards, 0.9, axis=axis), expected)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_group_advantages(rng, axis):
    returns = rng.normal(size=(3, 4, 5))
    total, count = returns.sum(axis, keepdims=True), returns.shape[axis]
    assert_allclose(
        pg.group_advantages(returns, axis=axis), returns - (total - returns) / (count - 1)
    )
    assert_allclose(pg.group_advantages(returns, "mean", axis=axis), returns - total / count)
    assert not pg.group_advantages(np.full(7, 0.1)).any()


@pytest.mark.parametrize(
    ("baseline", "scored"), [("leave_one_out", [0, 0, -1.5, 1.5]), ("mean", [0, 0, -1, 1])]
)
def test_unscored_members_are_left_out(baseline, scored):
    returns = np.array([[np.nan, 1, 0, 2], [np.inf, np.nan, 5, np.nan], [np.nan] * 4])
    mask, expected = np.isfinite(returns), np.array([scored, [0] * 4, [0] * 4])
    assert_allclose(pg.group_advantages(returns, baseline, mask=mask, axis=1), expected)
    assert_allclose(pg.group_advantages(returns.T, baseline, mask=mask.T, axis=0), expected.T)
    columns = pg.group_advantages(returns[[0, 0]].T, baseline, mask=mask[0], axis=0)
    assert_allclose(columns.T, [scored] * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.group_advantages([1.0]), "other returns, so a group needs at least 2"),
        (lambda: pg.group_advantages([1, np.nan]), "left out with mask=, got nan in entry 1"),
        (lambda: pg.group_advantages([np.nan, np.inf], mask=[0, 1]), "got inf in entry 1"),
        (lambda: pg.group_advantages([-1e308, 1e308]), "overflows"),
        (lambda: pg.group_advantages([1, 2], mask=[1, 1, 1]), "mask must broadcast"),
        (lambda: pg.group_advantages([1, 2], "median"), "'leave_one_out', 'mean'"),
        (lambda: pg.group_advantages(np.ones((2, 2))), "axis is needed"),
        (lambda: pg.reward_to_go(np.ones((2, 2))), "axis is needed"),
        (
            lambda: pg.reward_to_go([1, 1], truncated=[1, 0]),
            "next_values is needed, because step 0",
        ),
        (lambda: pg.reward_to_go([1, 1], 1.5), "gamma must be from 0 to 1"),
        (lambda: pg.reward_to_go([1, 1], [0.5, np.nan]), "gamma must be from 0 to 1"),
        (lambda: pg.reward_to_go([1, 1], terminated=[0, 0, 1]), "terminated must"),
        (lambda: pg.reward_to_go([1, 1], terminated=[0, 0.5]), "terminated must be true or false"),
        (lambda: pg.gae([1, 1], [1, 1, 1], [1, 1], 1, 1), "values must"),
        (lambda: pg.gae([1], None, [1], 1, 1), "values must"),
        (lambda: pg.gae([1], [1], [1], 1, 2), "lam must"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
