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
