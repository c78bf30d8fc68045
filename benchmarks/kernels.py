"""Softmax, sampling, gradients and returns, through the public functions."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import torch

import softpg as pg
from benchmarks.peers import array_libraries, numba_kernels
from benchmarks.timing import OURS, Row, race
from softpg import _core

SHAPES = [
    (1, 4), (1, 1001), (1, 150_000), (64, 3), (2048, 5), (256, 128), (1_000_000, 2), (1_000_000, 3),
    (100_000, 17), (50_000, 33), (4096, 1001), (64, 150_000),
]  # fmt: skip
# Samples, states or features, and actions.
TABLES = [
    (1, 16, 4),
    (64, 500, 6),
    (2048, 100_000, 5),
    (1_000_000, 500, 3),
    (100_000, 5000, 33),
    (4096, 256, 1001),
]
LINEAR = [
    (1, 8, 3),
    (64, 17, 5),
    (2048, 64, 4),
    (200_000, 9, 2),
    (20_000, 128, 17),
    (1024, 512, 1001),
]
SERIES = [
    (128, 1),
    (100_000, 1),
    (2048, 3),
    (2048, 8),
    (128, 64),
    (1000, 257),
    (128, 4096),
    (2048, 4096),
]
FLOATS = (np.float32, np.float64)

rng = np.random.default_rng(0)
OUR_KERNELS = {
    "masked_softmax": lambda logits, mask: pg.softmax(logits, mask=mask),
    "sample": lambda logits: pg.sample(logits, rng),
}


@functools.cache
def copy_bandwidth() -> float:
    """Bytes read and written per second, by a threaded copy into a new array too large to cache."""
    source = torch.ones(2**25)
    seconds = race({OURS: lambda: torch.from_numpy(np.empty(2**25, np.float32)).copy_(source)}, 10)
    return 2 * source.nbytes / seconds[OURS]


def _row(group: str, case: str, calls: dict, arrays: list, same: bool = True) -> Row:
    ours = calls[OURS]()
    for name, call in calls.items() if same else ():
        scale = np.abs(ours).max()
        np.testing.assert_allclose(np.asarray(call()), ours, atol=2e-3 * scale, err_msg=name)
    seconds = race(calls)
    moved = ours.nbytes + sum(array.nbytes for array in arrays)
    share = f"{moved / seconds[OURS] / copy_bandwidth():.0%} of bandwidth" if moved > 2**25 else ""
    return Row(group, case, seconds, share)


def _compare(kernel: str, case: str, *arrays: np.ndarray) -> Row:
    tensors, placed = map(torch.from_numpy, arrays), [*map(jax.device_put, arrays)]
    calls = {
        OURS: functools.partial(OUR_KERNELS.get(kernel) or getattr(pg, kernel), *arrays),
        "SciPy": functools.partial(array_libraries.SCIPY[kernel], *arrays),
        "PyTorch": functools.partial(array_libraries.TORCH[kernel], *tensors),
        "JAX": lambda: array_libraries.JAX[kernel](*placed).block_until_ready(),
    }
    if not all(array.flags.c_contiguous for array in arrays):
        del calls["JAX"]  # It has no strided arrays: its time would leave out the copy.
    for name, function in getattr(numba_kernels, kernel).items():
        calls[name] = functools.partial(function, *arrays)
    case = f"{case} {arrays[0].dtype}"
    return _row(kernel.removeprefix("masked_"), case, calls, arrays, same=kernel != "sample")


def _seen(rows: int, actions: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    return rng.integers(actions, size=rows), rng.standard_normal(rows, dtype)


def rows() -> Iterator[Row]:
    for kernel in ("softmax", "log_softmax", "sample", "logit_gradient"):
        for dtype in FLOATS:
            for shape in SHAPES:
                seen = _seen(*shape, dtype) if kernel == "logit_gradient" else ()
                yield _compare(
                    kernel, "{:,} × {:,}".format(*shape), rng.standard_normal(shape, dtype), *seen
                )
    for dtype in FLOATS:
        for shape in [(100_000, 6), (1024, 1001)]:
            logits, case = rng.standard_normal(shape, dtype), "{:,} × {:,}".format(*shape)
            mask = (rng.random(shape) < 0.7) | (np.arange(shape[1]) == 0)
            yield _compare("masked_softmax", f"{case} masked", logits, mask)
            yield _compare("softmax", f"{case} transposed", np.asfortranarray(logits))
            yield _compare("softmax", f"{case} sliced", np.tile(logits, 2)[:, : shape[1]])


def _products(matrix: np.ndarray, features: np.ndarray) -> float:
    return race({OURS: lambda: features.T @ (features @ matrix)})[OURS]


def weights() -> Iterator[Row]:
    for kernel, shapes in (("tabular_gradient", TABLES), ("linear_gradient", LINEAR)):
        for dtype in FLOATS:
            for samples, height, actions in shapes:
                inputs = rng.integers(height, size=samples)
                if kernel == "linear_gradient":
                    inputs = rng.standard_normal((samples, height), dtype) / dtype(height**0.5)
                case = f"{samples:,} on {height:,} × {actions:,}"
                matrix = rng.standard_normal((height, actions), dtype)
                row = _compare(kernel, case, matrix, inputs, *_seen(samples, actions, dtype))
                if kernel == "linear_gradient" and actions > _core.MOST_DENSE_ACTIONS:
                    share = _products(matrix, inputs) / row.seconds[OURS]
                    row.note += f"BLAS's two products alone: {share:.0%}"
                yield row


def _series(shape: tuple[int, int], dtype: type) -> Iterator[Row]:
    import rlax

    rewards, path = (
        rng.standard_normal(shape, dtype),
        rng.standard_normal((shape[0] + 1, shape[1]), dtype),
    )
    ends, gamma, lam = rng.random(shape) < 0.02, dtype(0.99), dtype(0.95)
    here, there = path[:-1], path[1:]
    placed = [jax.device_put(array) for array in (rewards, gamma * ~ends, path)]
    to_go = jax.jit(
        jax.vmap(lambda r, d: rlax.discounted_returns(r, d, jax.numpy.zeros_like(r)), 1, 1)
    )
    gae = jax.jit(
        jax.vmap(
            lambda r, d, v: rlax.truncated_generalized_advantage_estimation(r, d, lam, v), 1, 1
        )
    )
    case = f"{shape[0]:,} steps × {shape[1]:,} {dtype.__name__}"
    calls = {
        OURS: lambda: pg.reward_to_go(rewards, 0.99, terminated=ends, axis=0),
        "Numba": lambda: numba_kernels.reward_to_go(rewards, gamma, ends),
        "rlax": lambda: to_go(*placed[:2]).block_until_ready(),
    }
    yield _row("reward_to_go", case, calls, [rewards, ends])
    calls = {
        OURS: lambda: pg.gae(rewards, here, there, 0.99, 0.95, terminated=ends, axis=0),
        "Numba": lambda: numba_kernels.gae(rewards, here, there, gamma, lam, ends),
        "rlax": lambda: gae(*placed).block_until_ready(),
    }
    yield _row("gae", case, calls, [rewards, path, ends])


def returns() -> Iterator[Row]:
    for dtype in FLOATS:
        for shape in SERIES:
            yield from _series(shape, dtype)
