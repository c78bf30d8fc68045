"""Seeded damage to arguments and files, for the fuzz tests."""

import copy
import ctypes
import mmap

import numpy as np

ODD_VALUES = [
    None, True, False, 0, 1, -1, 2, 3, 65, 2**31, 2**32 + 1, 2**63, -(2**63), 10**30, 10**400, 0.5, -0.0,
    1e-320, 1e308, np.inf, -np.inf, np.nan, "", "reg", "none", "é\0", [], [[]], [1, 2], [[1], [1, 2]],
    ["a"], [None], {}, {"name": "Tiles"}, {"from": 1, "to": 2},
]  # fmt: skip
DTYPES = ["f2", "f4", "f8", ">f8", "g", "i1", "u1", "i4", "i8", "u8", "?", "c8", "U2"]

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def pick(rng, options):
    return options[rng.integers(len(options))]


def odd_value(rng):
    return copy.deepcopy(pick(rng, ODD_VALUES))


def fenced(rng, array):
    """A copy that touches a forbidden page. A sanitizer does not see masked loads, but this does."""
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        assert _protect(memory.ctypes.data + start, page, 0) == 0
    start = page + pick(rng, [0, inner - array.nbytes])
    twin = np.ndarray(array.shape, array.dtype, memory, start)
    twin[...] = array
    return twin


def _with_odd_entry(rng, array):
    array = array.copy()
    if array.size and array.dtype.kind in "fiub":
        odd = pick(rng, [np.nan, np.inf, -np.inf, 1e300, -1, 0, 2, 1000, 2**31 - 1, -(2**63)])
        array.flat[rng.integers(array.size)] = np.array(odd).astype(array.dtype)
    return array


def damaged_array(rng, array):
    """Another type, shape, layout or entry."""
    array = np.asarray(array)
    axis = rng.integers(max(1, array.ndim))
    ranked = np.atleast_1d(array)
    changes = [
        lambda: array.astype(pick(rng, DTYPES)),
        lambda: _with_odd_entry(rng, array),
        lambda: _with_odd_entry(rng, array),
        lambda: ranked.take(range(max(0, ranked.shape[axis] - 1)), axis),
        lambda: ranked.take([], axis),
        lambda: ranked.repeat(2, axis),
        lambda: np.expand_dims(array, axis),
        lambda: array.ravel(),
        lambda: array.T,
        lambda: np.flip(ranked, axis),
        lambda: np.asfortranarray(array),
        lambda: np.broadcast_to(ranked[:1], ranked.shape),
        lambda: np.lib.stride_tricks.as_strided(ranked, strides=[0] * ranked.ndim),
    ]
    with np.errstate(all="ignore"):
        return pick(rng, changes)()


def damaged_tree(rng, tree):
    """Nested lists and dicts, with one part replaced, dropped or repeated."""
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.05:
        return odd_value(rng)
    tree = copy.copy(tree)
    key = pick(rng, list(tree) if isinstance(tree, dict) else range(len(tree)))
    if (chance := rng.random()) < 0.08:
        del tree[key]
    elif chance < 0.16 and isinstance(tree, list):
        tree.append(tree[key])
    else:
        tree[key] = damaged_tree(rng, tree[key])
    return tree


def damaged_bytes(rng, data):
    start = int(len(data) * rng.random() ** 2)  # Headers matter most.
    noise = pick(rng, [rng.bytes(rng.integers(1, 5)), b"\xff" * 4, b"\0" * 4, b"\x7f"])
    return data[:start] + pick(
        rng, [b"", noise + data[start:], noise + data[start + len(noise) :], data[start + 1 :]]
    )
