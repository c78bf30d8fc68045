"""Agents in files."""

import json
import os
from typing import TYPE_CHECKING, Any

from softpg.agents import snapshots
from softpg.storage import archives, descriptions

if TYPE_CHECKING:
    from softpg.agents.agent import Agent

_KEY_LISTS = ("keys", "retired")


def _placeholder(function: Any) -> dict[str, str]:
    if not callable(function):
        raise TypeError(f"an option cannot be saved: {function!r}")
    return {"function": getattr(function, "__name__", type(function).__name__)}


def save(agent: "Agent", path: str | os.PathLike[str], kinds: dict[str, "type[Agent]"]) -> None:
    if type(agent) not in kinds.values():
        raise TypeError(
            f"only softpg's own agents can be saved, got a {type(agent).__name__}: pickle it"
        )
    description, arrays = snapshots.take(agent)
    for name in _KEY_LISTS:
        description[name] = [*map(descriptions.describe_key, description[name])]
    plain = json.loads(json.dumps(description, default=_placeholder))
    archives.write(path, {"agent": type(agent).__name__, **plain}, arrays)


def load(
    path: str | os.PathLike[str], kinds: dict[str, "type[Agent]"], functions: dict[str, Any]
) -> "Agent":
    description, arrays = archives.read(path)
    with archives.blaming(path):
        options = description["options"]
        holders = {"estimator": options, "features": options["model"]}
        wanted = {
            name: names
            for name, holder in holders.items()
            if (names := _functions_in(holder.get(name)))
        }
    for name, function in functions.items():
        if function is None and name in wanted:
            raise ValueError(
                f"{path} was saved with your own {name}, {wanted[name][0]}, and a file cannot hold a "
                f"function. Hand it back as it was first given: softpg.load(path, {name}=...)"
            )
        if function is not None and name not in wanted:
            raise ValueError(
                f"{name} is for handing back a function, but {path} was saved without one"
            )
        if function is not None:
            holders[name][name] = function
    handed = " and ".join(wanted)
    with archives.blaming(path, f"was saved with another {handed} than this, or " * bool(handed)):
        for name in description.keys() & _KEY_LISTS:
            description[name] = [*map(descriptions.build_key, description[name])]
        return snapshots.restore(kinds[description["agent"]], description, arrays)


def _functions_in(option: Any) -> list[str]:
    return [
        x["function"]
        for x in (option if isinstance(option, list) else [option])
        if isinstance(x, dict)
    ]
