"""Arrays past 2^31 elements. Untouched zeros take no memory, so only the last test needs much."""

import contextlib
import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softpg as pg
from softpg._support import memory

COUNT = 2**31 + 2**20
pytestmark = pytest.mark.skipif(memory.limit() < 6 * COUNT, reason="needs 13 GB of memory")


def zeros(*shape):
    pages = mmap.mmap(-1, 4 * COUNT, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Huge pages only save time, and a kernel may lack them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)


@pytest.mark.parametrize("width", [32, 1024, COUNT])
def test_the_last_action_of_the_last_row(width):
    logits = zeros(-1, width)
    logits[-1, -1] = 60
    totals = pg.logsumexp(logits)
    assert_allclose(totals[-1], 60)
    assert_allclose(totals[:-1:1000], np.log(width), rtol=1e-6)
    if width > 32:
        assert pg.sample(logits, 0)[-1] == width - 1
        assert_allclose(pg.log_prob(logits, np.full(len(logits), width - 1))[-1], 0, atol=1e-6)


def test_the_last_state_of_a_table():
    table = zeros(-1, 2)
    pg.tabular_update(table, [len(table) - 1], [1], [2], 1)
    assert_array_equal(table[[0, -2, -1]], [[0, 0], [0, 0], [-1, 1]])


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [(-1, 4), (-1, 1024), (1024, -1)])
def test_results_that_large(shape):
    array = zeros(*shape)
    array[-1, -1] = 60
    returns = pg.reward_to_go(array, axis=0)
    assert_array_equal(returns[[0, -1], -2:], [[0, 60], [0, 60]])
    del returns
    pg.softmax(array, axis := int(np.argmin(array.shape)), out=array)
    assert_allclose(array[[0, -1], [0, -1]], [1 / array.shape[axis], 1])
