"""Observations of any supported space as one vector of numbers, and masks of actions."""

import dataclasses
import functools
import math
import operator
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from softpg._engine.buffers import Array
from softpg._support import checks
from softpg.actions import Actions

Space = spaces.Space[Any]
MOST_NUMBERS, MOST_PARTS, MOST_LEVELS = 2**25, 2**16, 32
"""Of one observation."""
MASK_ENTRY = 'observation["action_mask"]'


def as_space(name: str, given: object) -> Space:
    """A Gymnasium space, from itself, a number of states, or the shape of a real array."""
    if isinstance(given, spaces.Space):
        return given
    if isinstance(given, tuple):
        shape = tuple(checks.whole(f"the shape in {name}", size, high=2**24) for size in given)
        _check_size(name, math.prod(shape))
        return spaces.Box(-np.inf, np.inf, shape, np.float64)
    return spaces.Discrete(checks.whole(f"{name}, if not a Gymnasium space,", given))


def _check_size(name: str, size: int) -> None:
    if size > MOST_NUMBERS:
        raise ValueError(f"{name} must hold at most {MOST_NUMBERS:,} numbers, got {size:,}")


def _check_extent(space: Space) -> None:
    """Refuses a space that is too large or too deep, before anything is made for it."""
    level, parts, size = [space], 0, 0
    for _ in range(MOST_LEVELS + 1):
        size += sum(math.prod(part.shape) for part in level if part.shape is not None)
        _check_size("observation_space", size)
        groups = [part for part in level if isinstance(part, spaces.Tuple | spaces.Dict)]
        parts += sum(len(group.spaces) for group in groups)
        if parts > MOST_PARTS:
            raise ValueError(f"observation_space must have at most {MOST_PARTS:,} parts")
        level = [part for group in groups for _, part in _parts(group)]
        if not level:
            return
    raise ValueError(f"observation_space must be nested at most {MOST_LEVELS} levels deep")


def _parts(group: Any) -> Iterable[tuple[Any, Space]]:
    return group.spaces.items() if isinstance(group, spaces.Dict) else enumerate(group.spaces)


@dataclasses.dataclass(frozen=True)
class _Leaf:
    """A part of an observation that is one array."""

    path: tuple[Any, ...]
    space: Any
    low: Array
    high: Array
    discrete: bool

    @property
    def name(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)


def _leaves(space: Space, path: tuple[Any, ...] = ()) -> Iterator[_Leaf]:
    def leaf(low: Any, high: Any, discrete: bool) -> _Leaf:
        bounds = (np.full(space.shape or (), x, np.float64).ravel() for x in (low, high))
        return _Leaf(path, space, next(bounds), next(bounds), discrete)

    match space:
        case spaces.Discrete():
            yield leaf(space.start, int(space.start) + int(space.n) - 1, True)
        case spaces.MultiDiscrete():
            yield leaf(space.start, space.start + (space.nvec - 1.0), True)
        case spaces.MultiBinary():
            yield leaf(0, 1, True)
        case spaces.Box():
            yield leaf(space.low, space.high, False)
        case spaces.Tuple() | spaces.Dict():
            for key, part in _parts(space):
                yield from _leaves(part, (*path, key))
        case _:
            raise TypeError(
                "observation_space must be made of Discrete, MultiDiscrete, MultiBinary, Box, "
                f"Tuple and Dict, got {space}"
            )


class Layout:
    """Where each part of an observation goes in a vector of ``size`` numbers."""

    def __init__(self, space: Space, actions: Actions | None = None) -> None:
        """The ``actions`` say how masks are read."""
        _check_extent(space)
        self.space = space
        self.flags = (lambda name, mask: mask) if actions is None else actions.flags
        self._leaves = list(_leaves(space))
        if not sum(leaf.low.size for leaf in self._leaves):
            raise ValueError(f"observation_space must hold at least one number, got {space}")
        self.low = np.concatenate([leaf.low for leaf in self._leaves])
        self.high = np.concatenate([leaf.high for leaf in self._leaves])
        self.discrete = np.concatenate(
            [np.full(leaf.low.size, leaf.discrete) for leaf in self._leaves]
        )
        self.size = len(self.low)
        self.mask_part = self._mask_part()
        """Where a Dict observation's entry "action_mask" goes, if it has one."""
        self.plain_states = range(0)
        if isinstance(space, spaces.Discrete):
            self.plain_states = range(int(space.start), int(space.start) + int(space.n))
        self._plain_shape = (self.size,) if isinstance(space, spaces.Box) else None
        if self._plain_shape != space.shape or self.size > 64:
            self._plain_shape = None

    @property
    def arrays(self) -> list[Any]:
        """The spaces of the parts that are one array each, in the vector's order."""
        return [leaf.space for leaf in self._leaves]

    def _mask_part(self) -> slice | None:
        ends = np.cumsum([0, *(leaf.low.size for leaf in self._leaves)]).tolist()
        found = [i for i, leaf in enumerate(self._leaves) if leaf.path[:1] == ("action_mask",)]
        return slice(ends[found[0]], ends[found[-1] + 1]) if found else None

    def legal(
        self, vectors: Any, mask: Any, shape: tuple[int, ...], used: Array | None = None
    ) -> Any:
        """The actions that both ``mask`` and the observations' own allow. None if neither exists."""
        legal = None if mask is None else legal_actions(self.flags("mask", mask), shape, used)
        return self.within_own_mask(vectors, legal, shape, used)

    def within_own_mask(
        self, vectors: Any, legal: Array | None, shape: tuple[int, ...], used: Array | None = None
    ) -> Any:
        """The same, for actions that have been checked."""
        if self.mask_part is None:
            return legal
        own = self.flags(MASK_ENTRY, vectors[..., self.mask_part])
        return narrowed(legal, own, shape, used, MASK_ENTRY)

    def vector(self, observation: Any, name: str = "observation") -> Any:
        """One observation, checked, in a form that can be assigned to ``size`` numbers."""
        kind = type(observation)
        if kind is np.ndarray:
            if (
                observation.shape == self._plain_shape
                and observation.dtype.kind == "f"
                and math.isfinite(sum(observation.tolist()))
            ):
                return observation
        elif (kind is int or kind is np.int64) and int(observation) in self.plain_states:
            return observation
        return self.vectors(observation, (), name)

    def vectors(
        self, observations: Any, batch: tuple[int, ...], name: str, used: Array | None = None
    ) -> Array:
        """[*batch, size] numbers. Only those that are ``used`` are checked."""
        parts = [self._part(leaf, observations, batch, name, used) for leaf in self._leaves]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def batch_of(self, observations: Any) -> tuple[int, ...]:
        """The length of a leading axis that the space does not have, if there is one."""
        leaf = self._leaves[0]
        try:
            shape = np.shape(functools.reduce(operator.getitem, leaf.path, observations))
        except (LookupError, TypeError, ValueError):  # Reading it will say what is wrong.
            return ()
        return shape[:1] if len(shape) == len(leaf.space.shape) + 1 else ()

    def _part(
        self, leaf: _Leaf, part: Any, batch: tuple[int, ...], name: str, used: Array | None
    ) -> Array:
        try:
            for key in leaf.path:
                part = part[key]
        except (LookupError, TypeError):
            raise ValueError(
                f"{name} must have a part {leaf.name}, as in {self.space}; got {reprlib.repr(part)}"
            ) from None
        name += leaf.name
        array = checks.shaped(name, checks.real_array(name, part), batch + leaf.space.shape)
        array = array.reshape(*batch, leaf.low.size)
        fits = np.isfinite(array)
        if leaf.discrete:
            fits &= (array >= leaf.low) & (array <= leaf.high) & (array == np.floor(array))
        if used is not None:
            fits[~used] = True
        if not fits.all():
            wanted = f"in {leaf.space}" if leaf.discrete else "finite"
            where = f" in row {np.argwhere(~fits)[0, 0]}" if batch else ""
            raise ValueError(f"{name} must be {wanted}, got {array[~fits][0]}{where}")
        return array

    def observation(self, vector: Array) -> Any:
        """The reverse of ``vector``."""
        parts = iter(np.split(vector, np.cumsum([leaf.low.size for leaf in self._leaves])))

        def build(space: Space) -> Any:
            if isinstance(space, spaces.Tuple):
                return tuple(build(part) for part in space.spaces)
            if isinstance(space, spaces.Dict):
                return {key: build(part) for key, part in space.spaces.items()}
            if isinstance(space, spaces.Discrete):
                return int(next(parts)[0])
            return next(parts).astype(space.dtype).reshape(space.shape)

        return build(self.space)

    def matches(self, other: "Layout") -> bool:
        """Whether observations mean the same in both. A Box's bounds and precision may differ."""
        here = self.discrete
        return (
            [(leaf.path, leaf.space.shape) for leaf in self._leaves]
            == [(leaf.path, leaf.space.shape) for leaf in other._leaves]
            and np.array_equal(here, other.discrete)
            and np.array_equal(self.low[here], other.low[here])
            and np.array_equal(self.high[here], other.high[here])
        )


def legal_actions(
    mask: object, shape: tuple[int, ...], used: Array | None = None, name: str = "mask"
) -> Array:
    """A checked action mask of shape [actions] or [rows, actions]."""
    given = checks.real_array(name, mask)
    if given.shape != shape:
        given = checks.stretched(name, given, shape)
    elif len(shape) == given.itemsize == 1:  # Bytes are checked several times faster than arrays.
        raw = given.tobytes()
        if 1 in raw and not raw.translate(None, b"\0\1"):
            return given.astype(bool)
    if used is not None and given.dtype != bool:
        given = np.where(used[:, None], given, 0)
    return _some_left(checks.flags(name, given), used, name)


def narrowed(
    legal: Array | None,
    mask: object,
    shape: tuple[int, ...],
    used: Array | None = None,
    name: str = "mask",
) -> Array:
    """The ``legal`` actions that a further mask allows too."""
    allowed = legal_actions(mask, shape, used, name)
    if legal is None:
        return allowed
    return _some_left(legal & allowed, used, f"{name}, with the other masks,")


def _some_left(legal: Array, used: Array | None, name: str) -> Array:
    stuck = ~legal.any(axis=-1) if used is None else used & ~legal.any(axis=-1)
    if stuck.any():
        where = f" in row {stuck.argmax()}" if stuck.ndim else ""
        raise ValueError(f"{name} leaves no legal action{where}")
    return legal
