"""Any shape, strides, type, mask and extreme value gives SciPy's answer or a clear refusal."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import formulas
import softpg as pg


@st.composite
def policies(draw, extremes=True):
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    shape = (
        *draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=19)),
        draw(st.integers(1, 70)),
    )
    odd = st.sampled_from([-np.inf, np.inf, np.nan, 2.0**100, -(2.0**100), 2.0**-140])
    elements = st.floats(-30, 30, width=32)
    logits = draw(arrays.arrays(dtype, shape, elements=elements | odd if extremes else elements))
    view = draw(
        st.sampled_from(
            [np.asarray, np.asfortranarray, np.flip, lambda x: np.tile(x, 2)[..., : shape[-1]]]
        )
    )
    actions = draw(arrays.arrays(int, shape[:-1], elements=st.integers(0, shape[-1] - 1)))
    mask = draw(arrays.arrays(bool, shape)) | (np.arange(shape[-1]) == actions[..., None])
    return view(logits), actions, draw(st.sampled_from([None, mask]))


@given(policies())
def test_softmax_and_its_relatives(policy):
    logits, _, mask = policy
    masked = np.where(True if mask is None else mask, logits, -np.inf).astype(float)
    tolerance = 100 * np.finfo(logits.dtype).eps
    for name in ("softmax", "log_softmax", "logsumexp"):
        with np.errstate(all="ignore"):
            expected = getattr(special, name)(masked, axis=-1)
        assert_allclose(
            getattr(pg, name)(logits, mask=mask), expected, rtol=tolerance, atol=tolerance
        )


@given(policies(), st.integers(0, 100))
def test_a_draw_is_possible_or_refused(policy, seed):
    logits, _, mask = policy
    probs = pg.softmax(logits, mask=mask)
    try:
        drawn = np.asarray(pg.sample(logits, seed, mask=mask))
    except ValueError:
        assert np.isnan(probs).any()
    else:
        assert (np.take_along_axis(probs, drawn[..., None], -1) > 0).all()


@given(policies(extremes=False), st.sampled_from(["reg", "alt"]), st.floats(-4, 4))
def test_gradients_in_place(policy, estimator, advantage):
    logits, actions, mask = policy
    expected = formulas.logit_gradient(
        logits, actions, np.full(actions.shape, advantage), estimator, mask
    )
    pg.logit_gradient(logits, actions, advantage, estimator=estimator, mask=mask, out=logits)
    assert_allclose(logits, expected, atol=100 * np.finfo(logits.dtype).eps)


@given(policies(), st.integers(1, 60), st.booleans())
def test_an_update_is_the_gradient_or_changes_nothing(policy, samples, linear):
    table = policy[0].reshape(-1, policy[0].shape[-1])[:20]
    states, before = np.arange(samples) % len(table), table.copy()
    seen = np.eye(len(table))[states] if linear else states, states % table.shape[1], 0.5
    gradient, update = (
        (pg.linear_gradient, pg.linear_update)
        if linear
        else (pg.tabular_gradient, pg.tabular_update)
    )
    step = gradient(table, *seen)
    try:
        update(table, *seen, 1.0)
    except ValueError:
        assert not np.isfinite(step).all()
        assert_array_equal(table, before)
    else:
        assert_allclose(table, before + step, atol=1e-4)


@given(policies())
def test_entropy_and_log_prob(policy):
    logits, actions, mask = policy
    tolerance = 100 * np.finfo(logits.dtype).eps
    with np.errstate(all="ignore"):
        entropy = special.entr(formulas.probs(logits, mask)).sum(axis=-1)
    assert_allclose(pg.entropy(logits, mask=mask), entropy, atol=tolerance)
    logs = np.take_along_axis(pg.log_softmax(logits, mask=mask), actions[..., None], -1)[..., 0]
    assert_array_equal(pg.log_prob(logits, actions, mask=mask), logs)


@given(policies(extremes=False), st.sampled_from(formulas.ESTIMATORS), st.integers(1, 9), st.data())
def test_weight_gradients(policy, estimator, height, data):
    logits, actions, mask = policy
    table = np.resize(logits, (height, logits.shape[-1])).round()  # So the guard's sums are exact.
    states = data.draw(arrays.arrays(int, actions.shape, elements=st.integers(0, height - 1)))
    advantages = data.draw(arrays.arrays(int, actions.shape, elements=st.integers(-3, 3)))
    expected = np.zeros(table.shape)
    np.add.at(
        expected,
        states,
        formulas.logit_gradient(table[states], actions, advantages, estimator, mask),
    )
    for kernel, inputs in [
        (pg.tabular_gradient, states),
        (pg.linear_gradient, np.eye(height)[states]),
    ]:
        found = kernel(table, inputs, actions, advantages, estimator=estimator, mask=mask)
        assert_allclose(found, expected, atol=100 * actions.size * np.finfo(table.dtype).eps)


@given(policies(extremes=False), st.sampled_from([0, 0.5, 1]), st.booleans(), st.data())
def test_returns_along_any_axis(policy, gamma, with_values, data):
    rewards, _, mask = policy
    axis = data.draw(st.integers(0, rewards.ndim - 1))
    ends = [data.draw(st.none() | arrays.arrays(bool, rewards.shape)) for _ in range(2)]
    here, there = np.sin(rewards), np.cos(rewards)
    options = {"terminated": ends[0], "truncated": ends[1], "mask": mask, "axis": axis}
    if with_values:
        found = pg.gae(rewards, here, there, gamma, 0.75, **options)
    else:
        found = pg.reward_to_go(rewards, gamma, next_values=there, **options)
    flags = (
        default if x is None else x for x, default in zip([*ends, mask], [0, 0, 1], strict=True)
    )
    parts = np.moveaxis(
        np.broadcast_arrays(found, here, rewards, gamma, *flags, there), axis + 1, -1
    )
    for own, values, *series in parts.reshape(len(parts), -1, parts.shape[-1]).swapaxes(0, 1)[:40]:
        expected = formulas.series(*series, *((values, 0.75) if with_values else ()))
        assert_allclose(own, expected, atol=1e4 * np.finfo(rewards.dtype).eps)


@given(policies(extremes=False), st.data())
def test_group_advantages_along_any_axis(policy, data):
    returns = policy[0]
    axis = data.draw(st.integers(0, returns.ndim - 1))
    expected = returns - returns.mean(axis, float, keepdims=True)
    found = pg.group_advantages(returns, "mean", axis=axis)
    assert_allclose(found, expected, atol=100 * np.finfo(returns.dtype).eps)


@given(policies(extremes=False), st.sampled_from([2, 128, 255]))
def test_any_byte_but_zero_is_true(policy, byte):
    """Pillow's images, for one, become booleans of 255."""
    logits, actions, _ = policy
    mask = (logits > 0) | (np.arange(logits.shape[-1]) == actions[..., None])
    for kernel in (
        lambda flags: pg.softmax(logits, mask=flags),
        lambda flags: pg.log_prob(logits, actions, mask=flags),
        lambda flags: pg.logit_gradient(logits, actions, 1, mask=flags),
        lambda flags: pg.reward_to_go(logits, mask=flags, next_values=1, axis=-1),
        lambda flags: pg.reward_to_go(logits, terminated=flags, truncated=flags, axis=0),
    ):
        assert_array_equal(kernel((mask * np.uint8(byte)).view(bool)), kernel(mask))
