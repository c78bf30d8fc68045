"""Sending an experiment to another process, so that it runs there just as it would here.

The worker imports the user's modules, takes over the values that their globals have here, and
checks that it has the same code. Where that fails, the modules are sent whole instead.
"""

import contextlib
import dataclasses
import functools
import io
import pickle
import sys
import threading
import types
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from softpg.sweeps import fingerprints, user_code
from softpg.sweeps.experiment import Experiment
from softpg.sweeps.user_code import Part

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_loading = threading.local()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also for what a script often holds, and a new process can simply make anew."""

    def reducer_override(self, item: Any) -> Any:
        if type(item) in _LOCKS:
            return _LOCKS[type(item)], ()
        if type(item) is ThreadPoolExecutor:
            return ThreadPoolExecutor, (item._max_workers, "", item._initializer, item._initargs)
        if isinstance(item, functools._lru_cache_wrapper) and _is_sent_whole(item.__module__):
            return _cached, (item.__wrapped__, item.cache_parameters())
        if isinstance(item, EnvSpec) and user_code.maker_of(item) is not item.entry_point:
            return dataclasses.replace(item, entry_point=user_code.maker_of(item)).__reduce_ex__(5)
        return super().reducer_override(item)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _is_sent_whole(module: str) -> bool:
    return module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()


def _dumps(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


@contextlib.contextmanager
def _whole(modules: list[types.ModuleType]) -> Iterator[None]:
    added = [module for module in modules if not _is_sent_whole(module.__name__)]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def pack(experiment: Experiment, whole: bool) -> bytes:
    """With ``whole``, the worker needs none of the user's modules."""
    code = experiment.user_code
    specs = [x for x in gymnasium.registry.values() if isinstance(x.entry_point, str)]
    reached = [part.value for part in code.parts.values() if isinstance(part.value, EnvSpec)]
    with _whole(list(code.modules.values()) if whole else []):
        sent = {
            "experiment": _dumps((experiment, reached)),
            "registry": _each_pickled({x.id: dataclasses.replace(x) for x in specs}, pickle.dumps),
            "values": {} if whole else _values(list(code.parts.values())),
            "code": None if whole else fingerprints.of_code(code),
            "precision": _precision(),
        }
    return pickle.dumps(sent)


def _each_pickled(values: dict[Any, Any], dumps: Any = _dumps) -> dict[Any, bytes]:
    pickled = {}
    for key, value in values.items():
        with contextlib.suppress(Exception):  # The worker's own import will have to supply it.
            pickled[key] = dumps(value)
    return pickled


def _values(parts: list[Part]) -> dict[tuple[bytes, str], bytes]:
    """What an import may not restore: data, and functions that were assigned to another's name."""
    return _each_pickled(
        {
            (_dumps(owner), name): value
            for value, owner, name, _ in parts
            if _is_imported(owner) and not _is_defined_as(value, name)
        }
    )


def _is_imported(owner: Any) -> bool:
    if isinstance(owner, type):
        return not (_is_sent_whole(owner.__module__) or "<locals>" in owner.__qualname__)
    return owner is not None and not _is_sent_whole(owner.__name__)


def _is_defined_as(value: Any, name: str) -> bool:
    is_accessor = isinstance(value, property | functools.cached_property)
    is_own = getattr(value, "__name__", None) == name and value.__module__ != "__main__"
    return is_accessor or is_own


def _precision() -> dict[str, Any]:
    """Two switches that a script may have set for its whole process."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    doubled = torch and torch.get_default_dtype() == torch.float64
    return {"jax": jax and jax.config.jax_enable_x64, "torch": doubled}


def is_loading() -> bool:
    """Whether a worker is importing the user's modules, which must then start no sweep."""
    return getattr(_loading, "now", False)


@functools.lru_cache(1)
def unpack(payload: bytes) -> Experiment:
    _loading.now = True
    try:
        return _unpack(pickle.loads(payload))
    finally:
        _loading.now = False


def _unpack(sent: dict[str, Any]) -> Experiment:
    if sent["precision"]["jax"]:
        __import__("jax").config.update("jax_enable_x64", True)
    if sent["precision"]["torch"]:
        __import__("torch").set_default_dtype(sys.modules["torch"].float64)
    experiment: Experiment
    experiment, reached = pickle.loads(sent["experiment"])
    for name in sent["registry"].keys() - gymnasium.registry.keys():
        with contextlib.suppress(Exception):  # It may well have nothing to do with this sweep.
            gymnasium.registry[name] = pickle.loads(sent["registry"][name])
    gymnasium.registry.update({spec.id: spec for spec in reached})
    for (owner, name), value in sent["values"].items():
        _take_over(pickle.loads(owner), name, value)
    if sent["code"] is not None:
        here = fingerprints.of_code(experiment.user_code)
        if changed := [x for x in here.keys() & sent["code"] if here[x] != sent["code"][x]]:
            raise ImportError(f"{changed[0]} has changed since it was imported")
    return experiment


def _take_over(owner: Any, name: str, pickled: bytes) -> None:
    """An equal value stays, since other objects may refer to that very one."""
    if _each_pickled({name: vars(owner).get(name)}).get(name) != pickled or name not in vars(owner):
        setattr(owner, name, pickle.loads(pickled))
