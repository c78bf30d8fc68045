"""What all runs in a process share: random generators, and the user's globals and options.

Runs that step together would interleave their changes to these. So a block is watched, and if it
changes one, its runs are made one at a time, with generators that follow from each one's seed.
"""

import contextlib
import pickle
import random
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_EARLY_CHECKS = 3
_CHECKING_SHARE = 0.02  # Of the time, after those.

_turn = threading.Condition()  # Threads share the generators too.
_watching = 0


class SharedStateError(Exception):
    """A watched block has changed something that runs share."""


def is_generator(item: object) -> bool:
    if "torch" in sys.modules and type(item) is sys.modules["torch"].Generator:
        return True
    kinds = np.random.Generator | np.random.RandomState | random.Random
    return isinstance(item, kinds) and not isinstance(item, random.SystemRandom)


def _shared(own: Mapping[str, Any]) -> dict[str, Any]:
    found = {"numpy": np.random.mtrand._rand, "random": random._inst}
    if "torch" in sys.modules:
        found["torch"] = sys.modules["torch"].default_generator
    return found | {key: x for key, x in own.items() if all(x is not y for y in found.values())}


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: Any, entropy: list[int]) -> None:
    word = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
    if isinstance(generator, np.random.Generator):
        _restore(generator, type(generator.bit_generator)(word).state)
    elif isinstance(generator, np.random.RandomState):
        fresh = np.random.RandomState(type(generator._bit_generator)(word))
        _restore(generator, _state(fresh))
    elif isinstance(generator, random.Random):
        generator.seed(word)
    else:
        generator.manual_seed(word)


def _mark(generator: Any) -> bytes | None:
    """It changes with any draw. An unused one of PyTorch's has none, as an import draws nothing."""
    state = _state(generator)
    if not hasattr(generator, "initial_seed"):
        return pickle.dumps(state)
    unused = type(generator)(generator.device).manual_seed(generator.initial_seed()).get_state()
    return None if state.equal(unused) else bytes(state.numpy())


@contextlib.contextmanager
def watched(own: Mapping[str, Any], state: Callable[[], int]) -> Iterator[Callable[[], None]]:
    """Yields a check that raises SharedStateError after a draw or a change of ``state``."""
    global _watching
    due, calls = 0.0, 0

    def marks() -> list[Any]:
        return [state(), *filter(None, map(_mark, _shared(own).values()))]

    def check() -> None:
        if marks() != before:
            raise SharedStateError

    def check_now_and_then() -> None:
        """The data may be large. The first few checks come a few steps apart, and all count."""
        nonlocal due, calls
        if (calls := calls + 1) <= _EARLY_CHECKS or time.monotonic() >= due:
            started = time.monotonic()
            check()
            due = started + (time.monotonic() - started) / _CHECKING_SHARE

    with _turn:
        _watching += 1
    try:
        before = marks()
        try:
            yield check_now_and_then
        except Exception:
            check()  # An error that follows from unseeded draws could not be repeated.
            raise
        check()
    finally:
        with _turn:
            _watching -= 1
            _turn.notify_all()


@contextlib.contextmanager
def seeded(own: Mapping[str, Any], seed: int) -> Iterator[Callable[[], None]]:
    """Seeds them all, and puts them back afterwards. Yields a call that seeds them anew."""
    with _turn:
        _turn.wait_for(lambda: not _watching)
        generators = _shared(own)
        states = [(generator, _state(generator)) for generator in generators.values()]

        def reseed(round_: int = 1) -> None:
            for label, generator in _shared(own).items():
                _seed(generator, [seed, round_, zlib.crc32(label.encode())])

        reseed(0)
        try:
            yield reseed
        finally:
            for generator, state in states:
                _restore(generator, state)
