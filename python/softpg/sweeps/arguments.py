"""A sweep's arguments, checked one at a time."""

import inspect
import itertools
import reprlib
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from softpg import estimators
from softpg._engine.buffers import Array
from softpg._engine.options import Option
from softpg._support import checks
from softpg.estimators import Estimator
from softpg.models import model_from
from softpg.sweeps import values

_MOST_SEEDS = 10**8
_MOST_VALUES = 10**6


def most_copies(env: Any, options: dict[str, Any]) -> int | None:
    """A vector environment's ``num_envs``, as a limit on the runs in a block."""
    if "num_envs" in options and callable(env) and "num_envs" in inspect.signature(env).parameters:
        return checks.whole('env_params["num_envs"]', options["num_envs"])
    return None


def table(name: str, given: Any) -> dict[str, Any]:
    if given is not None and not (
        isinstance(given, Mapping) and all(type(k) is str for k in given)
    ):
        raise TypeError(f"{name} must map names to values, got {given!r}")
    return dict(given or {})


def option(known: dict[str, Option], key: str, value: Any) -> Any:
    """One value of an agent's option. A list would be taken for one value per learner."""
    if value is None:
        return None
    if key == "model":
        return model_from(value)
    if key in known and known[key].per_learner:
        if isinstance(value, bool):
            raise TypeError(f"{key} must be a number, got {value}")
        return known[key].checked(key, checks.real(key, value))
    if key == "logits_init" and checks.reals(key, value).ndim > 1:
        raise ValueError(f"logits_init must be one number per action, got {value!r}")
    if key == "estimator" and not (isinstance(value, str | Estimator) or callable(value)):
        raise TypeError(
            f"estimator must be one name or function; to compare several, put them in the grid. Got {value!r}"
        )
    return estimators.checked(value) if key == "estimator" else value


def axis(known: dict[str, Option], key: str, items: Any) -> list[Any]:
    if isinstance(items, str | Mapping | set) or not isinstance(items, Iterable):
        raise TypeError(f"grid[{key!r}] must be a list of values, got {items!r}")
    listed = _listed(f"grid[{key!r}]", items, _MOST_VALUES)
    options = [option(known, key, item) for item in listed]
    require_distinct(key, [values.text(plain_in_process(x)) for x in options], options)
    return options


def plain_in_process(item: Any) -> Any:
    """Estimators are the same if their classes and options are. Any other object is only itself."""

    def identify(x: Any) -> str:
        if not isinstance(x, Estimator):
            return str(id(x))
        return f"{id(type(x))} {values.text(plain_in_process(dict(x.options)))}"

    return values.to_plain(item, identify)


def require_distinct(key: str, texts: list[str], items: list[Any]) -> None:
    if not texts or len(set(texts)) < len(texts):
        raise ValueError(
            f"grid[{key!r}] must list at least one value and none twice, got {reprlib.repr(items)}"
        )


def _listed(name: str, items: Iterable[Any], most: int) -> list[Any]:
    """An iterator may be endless, and a range too long for ``len``."""
    is_long_range = isinstance(items, range) and items[most:]
    if is_long_range or len(listed := [*itertools.islice(items, most + 1)]) > most:
        raise ValueError(f"{name} may have at most {most:,} values, got {reprlib.repr(items)}")
    return listed


def seed_list(seeds: Any) -> Array:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return np.arange(checks.whole("seeds", seeds, high=_MOST_SEEDS))
    if isinstance(seeds, range) and seeds and not seeds[_MOST_SEEDS:]:
        first, last = (checks.whole("each of seeds", seeds[end], 0) for end in (0, -1))
        return np.arange(first, last + np.sign(seeds.step), seeds.step)
    most = _MOST_SEEDS if isinstance(seeds, Sized) else _MOST_VALUES
    listed = [checks.whole("each of seeds", seed, 0) for seed in _listed("seeds", seeds, most)]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(
            f"seeds must list at least one seed and none twice, got {reprlib.repr(listed)}"
        )
    return np.array(listed, np.int64)
