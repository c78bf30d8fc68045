import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import formulas
import softpg as pg

WIDTHS = [1, 2, 3, 4, 5, 6, 8, 15, 16, 17, 23, 24, 25, 33, 47, 48, 64, 1001, 150_000]
FLOATS = [np.float32, np.float64]
AXIS_FUNCTIONS = ["softmax", "log_softmax", "logsumexp"]


def ulps(result, exact):
    return np.max(np.abs(result - exact) / np.spacing(np.abs(exact).astype(result.dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", WIDTHS)
def test_within_a_few_ulps_of_extended_precision(rng, dtype, width):
    # On this grid z - max z is exact, so what is measured is the kernels' own error.
    logits = (rng.integers(-8192, 8192, (max(2, 20_000 // width) + 1, width)) / 1024).astype(dtype)
    shifted = logits.astype(np.longdouble) - logits.max(axis=1, keepdims=True)
    rest = np.sort(np.exp(shifted), axis=1)[:, :-1].sum(axis=1, keepdims=True)
    log_probs = shifted - np.log1p(rest)
    actions = rng.integers(width, size=len(logits))
    assert pg.softmax(logits).dtype == dtype
    assert ulps(pg.softmax(logits), np.exp(log_probs)) < 8
    assert ulps(pg.log_softmax(logits), log_probs) < 8
    assert ulps(pg.entropy(logits), -(np.exp(log_probs) * log_probs).sum(axis=1)) < 10
    assert_array_equal(
        pg.log_prob(logits, actions), pg.log_softmax(logits)[range(len(logits)), actions]
    )


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -87), (np.float64, -708)])
def test_small_probabilities_keep_their_precision(dtype, lowest):
    gaps = np.linspace(lowest, 0, 20_001).astype(dtype)
    exact = special.expit(gaps.astype(np.longdouble))
    assert ulps(pg.softmax(np.column_stack([gaps, 0 * gaps]))[:, 0], exact) < 4


@pytest.mark.parametrize("name", AXIS_FUNCTIONS)
@pytest.mark.parametrize("shape", [(7,), (3, 70), (70, 3), (4, 5, 19), (2, 40, 1, 9), (2, 20, 150)])
def test_any_axis_with_mask_and_temperature(rng, name, shape):
    logits = rng.normal(0, 3, shape)
    for axis in range(-len(shape), len(shape)):
        mask = (rng.random(shape) < 0.6) | (logits == logits.min(axis=axis, keepdims=True))
        expected = getattr(special, name)(np.where(mask, logits / 0.7, -np.inf), axis=axis)
        result = getattr(pg, name)(logits, axis, mask=mask, temperature=0.7)
        assert_allclose(result, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("width", [3, 100])
def test_entropy_with_mask_and_temperature(rng, width):
    logits, mask = rng.normal(size=(2, 9, width)), np.arange(width) != 1
    expected = special.entr(formulas.probs(logits, mask, 2.0)).sum(axis=-1)
    assert_allclose(pg.entropy(logits, mask=mask, temperature=2), expected)
    assert np.isneginf(pg.log_prob(logits, 1, mask=mask)).all()


def test_known_answers():
    assert_allclose(pg.log_softmax(np.float32([3e8, 3e8])), [-0.693147] * 2, rtol=1e-6)
    assert pg.logsumexp([0, -50]) == pytest.approx(1.92875e-22, rel=1e-5, abs=0)
    assert pg.entropy([2, -np.inf, 2]) == pytest.approx(np.log(2))
    assert pg.logsumexp(np.zeros((2, 3)), 0, keepdims=True).shape == (1, 3)
    assert pg.softmax([1, 2]).dtype == np.float64
    assert pg.softmax(np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("name", AXIS_FUNCTIONS)
@pytest.mark.parametrize("width", [3, 61])
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_are_treated_as_scipy_does(name, width, dtype):
    logits = np.ones((8, width), dtype)
    logits[0, 0] = logits[1, -1] = np.nan
    logits[2, 1] = logits[3, :2] = np.inf
    logits[4] = logits[5, 0] = -np.inf
    logits[6, :2] = np.inf, np.nan
    with np.errstate(all="ignore"):
        expected = getattr(special, name)(logits, axis=-1)
    assert_allclose(getattr(pg, name)(logits), expected, rtol=1e-5)


@pytest.mark.parametrize("width", [3, 100])
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(rng, width):
    logits = rng.normal(size=(30_001, width))
    pg.set_num_threads(1)
    expected = pg.softmax(logits)
    pg.set_num_threads(3)
    assert_array_equal(pg.softmax(logits), expected)
    assert_array_equal(pg.softmax(logits[-1]), expected[-1])
