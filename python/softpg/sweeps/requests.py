"""A sweep's arguments, made again from the plain values that its results keep."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium

from softpg.algorithms import agent_class
from softpg.sweeps import cells, contenders, first_defaults, keys, values
from softpg.sweeps.experiment import Experiment


class Request:
    """``handed`` has the user's own objects, by key. An option of the environment is "env.NAME"."""

    def __init__(self, identity: dict[str, Any], handed: Mapping[str, Any]) -> None:
        self._identity, self._handed = identity, handed
        self._missing: dict[str, str] = {}

    def experiment(self, settings: list[cells.Cell], seeds: list[int]) -> Experiment:
        """Of settings that have one agent and one environment."""
        identity = self._identity
        agent, params = self._contender("agent", settings[0], "params")
        env, env_params = self._contender("env", settings[0], "env_params")
        grid = [
            {key: [self._value(key, x)] for key, x in cell.items() if key not in contenders.KEYS}
            for cell in settings
        ]
        if self._missing:
            listed = ", ".join(f"{key}= ({name})" for key, name in self._missing.items())
            raise ValueError(f"results hold no code or data of yours, so hand back {listed}")
        budget = {unit: identity[unit] for unit in ("steps", "episodes") if unit in identity}
        return Experiment(
            agent,
            env,
            grid=grid,
            params=keys.params_of(agent_class(agent), params),
            env_params=env_params,
            seeds=seeds,
            bins=identity["bins"],
            has_first_defaults=first_defaults.apply_to(identity),
            **budget,
        )

    def _contender(self, key: str, cell: cells.Cell, table: str) -> tuple[Any, dict[str, Any]]:
        sole: dict[str, Any] = {"label": None, "choice": self._identity[key], "options": {}}
        chosen = cell.get(key, sole)
        prefix, handed = "env." * (key == "env"), self._handed.get(key)
        options = self._identity[table] | chosen["options"]
        options = {name: self._value(prefix + name, x) for name, x in options.items()}
        plain = chosen["choice"]
        if isinstance(handed, Mapping):
            handed = handed[chosen["label"]]
        if handed is not None and not (isinstance(handed, str) and handed == chosen["label"]):
            return handed, options
        if isinstance(plain, str) or (key == "env" and plain["name"] in gymnasium.registry):
            return plain if isinstance(plain, str) else plain["name"], options
        self._missing[key] = plain["name"]
        return None, options

    def _value(self, key: str, plain: Any) -> Any:
        handed = self._handed.get(key)
        is_label = isinstance(handed, str)
        if handed is not None and not is_label and (_is_lost(plain) or isinstance(plain, str)):
            return handed
        if _is_lost(plain):
            self._missing[key] = values.label(plain)
        return plain


def _is_lost(plain: Any) -> bool:
    """Whether a plain value only names something."""
    if isinstance(plain, str):
        return re.fullmatch(r"array \(.*\) [0-9a-f]{16}", plain) is not None
    if isinstance(plain, dict):
        is_name = "name" in plain and plain.keys() <= {"name", "fingerprint", "shown"}
        return is_name or any(_is_lost(x) for x in plain.values())
    return isinstance(plain, list) and any(_is_lost(x) for x in plain)
