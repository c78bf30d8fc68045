"""Other libraries' arrays, and their control of our threads."""

import os
import tracemalloc

import numpy as np
import pytest
import threadpoolctl
import torch

import softpg as pg


def test_tensors_are_read_and_written_without_a_copy():
    logits, table = torch.zeros(1000, 1001)[:, 1:], torch.zeros(2, 2)
    tracemalloc.start()
    entropies = pg.entropy(logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert entropies == pytest.approx(np.log(1000))
    pg.tabular_update(table, torch.tensor([1]), torch.tensor([0]), torch.tensor([2.0]), 1)
    assert table.tolist() == [[0, 0], [1, -1]]
    with pytest.raises(ValueError, match=r"logits cannot be read.*detach"):
        pg.softmax(torch.zeros(2, requires_grad=True))


def test_jax_arrays_are_read_without_a_copy(python):
    script = """
import tracemalloc, jax.numpy as jnp, numpy as np, softpg as pg
logits = jnp.zeros((1000, 1000)).block_until_ready()
tracemalloc.start()
assert np.allclose(pg.entropy(logits), np.log(1000))
print(tracemalloc.get_traced_memory()[1], np.asarray(logits).ctypes.data == logits.unsafe_buffer_pointer())
"""
    peak, same_memory = python(script).split()
    assert int(peak) < 100_000
    assert same_memory == "True"


def test_threadpoolctl():
    pg.set_num_threads(3)
    before = torch.get_num_threads()
    with threadpoolctl.threadpool_limits(1):
        assert pg.get_num_threads() == (1 if before > 1 else 3)
    assert pg.get_num_threads() == 3
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("threads", [1, 3])
def test_omp_num_threads(python, threads):
    script = """
import numpy as np, psutil, softpg as pg
before = psutil.Process().num_threads()
pg.softmax(np.zeros((1000, 1000)))
print(pg.get_num_threads(), 1 + psutil.Process().num_threads() - before)
"""
    assert (
        python(script, env=os.environ | {"OMP_NUM_THREADS": str(threads)}) == f"{threads} {threads}"
    )
