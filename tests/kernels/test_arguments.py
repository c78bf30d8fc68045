"""What every array function accepts and refuses."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import softpg as pg

ACTIONS, ADVANTAGES = np.array([0, 1, 2, 0]), np.array([1.0, -2, 3, 0.5])
FUNCTIONS = {
    "softmax": pg.softmax,
    "log_softmax": pg.log_softmax,
    "logsumexp": pg.logsumexp,
    "entropy": pg.entropy,
    "log_prob": lambda z, **options: pg.log_prob(z, ACTIONS, **options),
    "sample": lambda z, **options: pg.sample(z, 0, **options),
    "logit_gradient": lambda z, **options: pg.logit_gradient(z, ACTIONS, ADVANTAGES, **options),
    "tabular_gradient": lambda z, **options: pg.tabular_gradient(
        z, range(4), ACTIONS, ADVANTAGES, **options
    ),
    "linear_gradient": lambda z, **options: pg.linear_gradient(
        z, np.eye(4), ACTIONS, ADVANTAGES, **options
    ),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
each_with_out = pytest.mark.parametrize(
    "function", [pg.softmax, pg.log_softmax, FUNCTIONS["logit_gradient"]]
)


def views(plain):
    read_only = plain.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"x" + plain.tobytes(), plain.dtype, offset=1).reshape(plain.shape)
    return [
        np.asfortranarray(plain),
        plain[::-1, ::-1],
        np.repeat(plain, 2, axis=1)[:, ::2],
        np.broadcast_to(plain[0], plain.shape),
        plain.astype(plain.dtype.newbyteorder()),
        np.tile(plain, 2)[::-1, 1:4],
        read_only,
        unaligned,
    ]


@each_function
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_view_gives_the_same_as_a_plain_copy(rng, function, dtype):
    for view in views(rng.normal(size=(4, 3)).astype(dtype)):
        assert_array_equal(function(view), function(np.array(view, dtype, order="C")), strict=True)


@each_function
def test_a_row_with_no_legal_action_is_named(function):
    mask = np.ones((4, 3), bool)
    mask[2] = False
    with pytest.raises(ValueError, match="mask leaves no legal action in row 2"):
        function(np.zeros((4, 3)), mask=mask)


@each_function
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "temperature"),
        ({"temperature": -1.0}, "temperature"),
        ({"temperature": np.nan}, "temperature"),
        ({"temperature": [1, 2]}, "temperature"),
        ({"mask": [True, True]}, "mask must broadcast"),
        ({"mask": [0, 0, -np.inf]}, "mask must be true or false"),
    ],
)
def test_bad_options_are_named(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(np.zeros((4, 3)), **options)


@each_function
@pytest.mark.parametrize(
    "bad", [None, "abc", np.zeros((4, 3), complex), [[1], [1, 2]], 3.0, np.zeros((4, 0))]
)
def test_what_is_not_logits_is_refused(function, bad):
    with pytest.raises((TypeError, ValueError), match=r"logits|table|weights"):
        function(bad)


@pytest.mark.parametrize("axis", [2, -3, 1.0, None, 10**30])
def test_bad_axis(axis):
    with pytest.raises((TypeError, ValueError), match="axis"):
        pg.softmax(np.zeros((2, 2)), axis)


@each_with_out
@pytest.mark.parametrize("width", [3, 70])
def test_out_is_overwritten_and_may_be_the_input(rng, function, width):
    logits = rng.normal(size=(4, width))
    expected = function(logits)
    for out in (np.full_like(logits, np.nan), np.ones((width, 4)).T, logits):
        assert function(logits, out=out) is out
        assert_array_equal(out, expected)


@each_with_out
def test_wrong_out_is_refused_untouched(function):
    memory = np.arange(15.0).reshape(5, 3)
    logits = memory[:4]
    wrong = [memory[1:], logits[::-1], np.zeros((4, 3), "f4"), np.zeros(12), logits.tolist()]
    for out in [*wrong, np.broadcast_to(0.0, (4, 3))]:
        with pytest.raises((TypeError, ValueError), match=r"^out "):
            function(logits, out=out)
    assert_array_equal(memory.ravel(), range(15))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 6, 17, 130])
def test_large_views(rng, dtype, width):
    whole = rng.normal(size=(7, 100, width + 3)).astype(dtype)
    for view in (whole[::-2, 1:, 2:-1], np.asfortranarray(whole.reshape(700, -1)[1:, :width])):
        expected = pg.softmax(view.copy(order="C"))
        assert_array_equal(pg.softmax(view), expected)
        assert_array_equal(pg.softmax(view, out=view), expected)


def test_contiguous_input_is_not_copied():
    logits = np.zeros((1000, 1000), np.float32)
    tracemalloc.start()
    pg.softmax(logits, out=logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_bad_thread_count(count):
    with pytest.raises((TypeError, ValueError), match="threads"):
        pg.set_num_threads(count)


@each_function
def test_masked_entries_are_not_read_as_plain_ones(function):
    assert_array_equal(function(np.ma.array(np.eye(4, 3))), function(np.eye(4, 3)))
    with pytest.raises(ValueError, match="has masked entries"):
        function(np.ma.masked_equal(np.eye(4, 3), 1))
