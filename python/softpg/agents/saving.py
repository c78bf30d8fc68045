"""Agents in files."""

import json
import os
from collections.abc import Mapping
from typing import Any

from softpg.agents import snapshots
from softpg.agents.snapshots import A, Saved
from softpg.estimators import Estimator
from softpg.storage import archives, descriptions

_KEY_LISTS = ("keys", "parked", "resting", "retired")


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("softpg.")


def _placeholder(function: Any) -> dict[str, Any]:
    if isinstance(function, Estimator):
        mark = {"is_shipped": True} if _is_shipped(type(function)) else {}
        return {"function": type(function).__name__, "options": dict(function.options), **mark}
    if not callable(function):
        raise TypeError(f"an option cannot be saved: {function!r}")
    return {"function": getattr(function, "__name__", type(function).__name__)}


def save(agent: Saved, path: str | os.PathLike[str]) -> None:
    description, arrays = snapshots.take(agent)
    for name in _KEY_LISTS:
        description[name] = [*map(descriptions.describe_key, description[name])]
    plain = json.loads(json.dumps(description, default=_placeholder))
    kind = type(agent)
    own = {} if _is_shipped(kind) else {"is_users": True}
    archives.write(path, {"agent": kind.__name__, **own, **plain}, arrays)


def _kind(path: Any, name: str, is_users: bool, given: type[A] | None) -> type[A] | None:
    if is_users and given is None:
        raise ValueError(
            f"{path} was saved from your own {name}, and a file cannot hold a class. Hand it back: "
            f"softpg.load(path, algorithm={name})"
        )
    if given is not None and getattr(given, "__name__", None) != name:
        raise ValueError(f"{path} was saved from {name}, but algorithm is {given!r}")
    return given


def load(
    path: str | os.PathLike[str],
    kinds: Mapping[str, type[A]],
    estimators: Mapping[str, type[Estimator]],
    algorithm: type[A] | None,
    functions: dict[str, Any],
) -> A:
    """``kinds`` and ``estimators`` are the classes that need no handing back."""
    description, arrays = archives.read(path)
    with archives.blaming(path):
        options, name = description["options"], description["agent"]
        holders = dict.fromkeys(options, options) | {"features": options["model"]}
        wanted = {
            name: found
            for name, holder in holders.items()
            if (found := _functions_in(holder.get(name)))
        }
    algorithm = _kind(path, name, description.get("is_users", False), algorithm)
    functions = dict.fromkeys(wanted) | functions
    for name, function in functions.items():
        _check_handed(path, name, function, wanted.get(name, []))
        if name in wanted:
            cause = f"was saved with another {name} than this, or " * (function is not None)
            with archives.blaming(path, cause):
                holders[name][name] = _with_saved_options(holders[name][name], function, estimators)
    handed = " and ".join(
        name for name, x in (functions | {"algorithm": algorithm}).items() if x is not None
    )
    with archives.blaming(path, f"was saved with another {handed} than this, or " * bool(handed)):
        for name in description.keys() & _KEY_LISTS:
            description[name] = [*map(descriptions.build_key, description[name])]
        return snapshots.restore(algorithm or kinds[description["agent"]], description, arrays)


def _check_handed(path: Any, name: str, given: Any, saved: list[dict[str, Any]]) -> None:
    if given is None and (users := [x["function"] for x in saved if not x.get("is_shipped")]):
        raise ValueError(
            f"{path} was saved with your own {name}, {users[0]}, and a file cannot hold a "
            f"function. Hand it back as it was first given: softpg.load(path, {name}=...)"
        )
    if given is not None and not saved:
        raise ValueError(f"{name} is for handing back a function, but {path} was saved without one")


def _with_saved_options(saved: Any, given: Any, shipped: Mapping[str, type[Estimator]]) -> Any:
    """An ``Estimator`` is handed back for its code. Its options are those that were saved."""
    if isinstance(saved, list) and any(isinstance(x, dict) and "options" in x for x in saved):
        each = given if isinstance(given, list | tuple) else [given] * len(saved)
        pairs = zip(saved, each, strict=True)
        return [x if isinstance(x, str) else _with_saved_options(x, y, shipped) for x, y in pairs]
    if not (isinstance(saved, dict) and "options" in saved):
        return given
    if given is None and saved.get("is_shipped"):
        given = shipped[saved["function"]]
    kind = given if isinstance(given, type) else type(given)
    if kind.__name__ != saved["function"]:
        raise ValueError(f"it had {saved['function']}, not {given!r}")
    plain = {name: x for name, x in saved["options"].items() if not _functions_in(x)}
    return kind(**plain) if given is kind else given.replace(**plain)


def _functions_in(option: Any) -> list[dict[str, Any]]:
    return [
        x
        for x in (option if isinstance(option, list) else [option])
        if isinstance(x, dict) and x.keys() - {"options", "is_shipped"} == {"function"}
    ]
