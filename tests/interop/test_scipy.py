import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from softpg.interop import scipy as ours

NAMES = ["softmax", "log_softmax", "logsumexp"]
AXES = [None, 0, 1, -1, np.int64(2), (0, 2), (2, 1), (0, 1, 2), (1,), ()]


def assert_same(name, *arguments, **options):
    def outcome(module):
        try:
            with np.errstate(all="ignore"):
                return getattr(module, name)(*arguments, **options)
        except (ValueError, TypeError, IndexError) as error:
            return error

    result, expected = outcome(ours), outcome(special)
    assert type(result) is type(expected)
    if isinstance(expected, Exception):
        return
    for got, wanted in zip(
        *(x if isinstance(x, tuple) else [x] for x in (result, expected)), strict=True
    ):
        assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
        tolerance = (
            3000 * np.finfo(got.dtype).eps if "b" in options else 30 * np.finfo(got.dtype).eps
        )
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    def parameters(module):
        return [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert parameters(ours) == parameters(special)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", "i1", "i4", "i8", "c16", "?", ">f8"])
def test_axes_and_types(rng, name, dtype):
    x = rng.normal(0, 2, (3, 4, 5)).astype(dtype)
    for axis in [*AXES, 3, (0, 0), 1.0]:
        assert_same(name, x, axis)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "x",
    [
        3.0,
        [],
        np.zeros((0, 3)),
        [1, 2],
        (1.0, np.nan),
        [np.inf, 0],
        [-np.inf] * 2,
        [[1, 2], [3, -np.inf]],
        "a",
    ],
    ids=str,
)
def test_odd_input(name, x):
    for axis in (None, 0, -1):
        assert_same(name, x, axis=axis)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("return_sign", [False, True])
def test_weights_and_signs(rng, dtype, keepdims, return_sign):
    a, b = rng.normal(size=(2, 3, 4, 5)).astype(dtype)
    options = {"keepdims": keepdims, "return_sign": return_sign}
    for axis in AXES:
        assert_same("logsumexp", a, axis, **options)
        for weights in (
            b,
            np.abs(b),
            b[0, 0],
            b * (b > 0),
            2.0,
            -1,
            b.astype(float),
            b > 0,
            [1, 2],
        ):
            assert_same("logsumexp", a, axis, b=weights, **options)
    for a, b in [
        ([1, 1], [1, -1]),
        ([0, 0, -50], [1, -1, 1]),
        ([1000, 0], [0, 1]),
        ([0, -720], [1e-300, 1e300]),
        ([np.inf, 0], [0, 1]),
        ([np.inf, 0], [-1, 1]),
        ([np.nan, 0], None),
        ([-np.inf, -np.inf], None),
        ([np.inf, 0], None),
    ]:
        assert_same("logsumexp", a, b=b, **options)


def test_small_weighted_terms_keep_their_sign():
    assert ours.logsumexp([0, -40.0], b=[1, -1]) == pytest.approx(-np.exp(-40), rel=1e-12, abs=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weighted_results_near_zero_keep_their_digits(dtype):
    gaps = np.arange(0, 30, 0.5)
    a = np.stack([0 * gaps, -gaps]).astype(dtype)
    found = ours.logsumexp(a, 0, b=np.array([[1], [3]], dtype))
    assert found.dtype == dtype
    assert found == pytest.approx(
        np.log1p(3 * np.exp(-gaps)), rel=40 * float(np.finfo(dtype).eps), abs=0
    )


def test_ordinary_calls_never_reach_scipy(monkeypatch):
    monkeypatch.setattr(ours, "special", None)
    x = np.zeros((2, 3, 4))
    assert ours.softmax(x, (0, 2)).max() == 1 / 8
    assert ours.logsumexp(x, b=np.full(4, -1.0), return_sign=True) == (
        pytest.approx(np.log(24)),
        -1,
    )
