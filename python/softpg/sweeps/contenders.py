"""The agents and environments of a sweep that has several, as values of its grid."""

import collections
from collections.abc import Mapping
from typing import Any, TypedDict

from softpg.algorithms import AGENTS, agent_class
from softpg.rollout.opening import identity_of
from softpg.sweeps import arguments, values

KEYS = ("agent", "env")


class Choice(TypedDict):
    label: str
    choice: Any
    """softpg's own agents and environments go by their names."""
    options: dict[str, Any]
    """Fixed, for this one alone."""


def are_several(given: Any) -> bool:
    return isinstance(given, Mapping | list | tuple) and not _is_pair(given)


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)


def is_labelled(given: Any) -> bool:
    """Whether the argument ``agent`` or ``env`` becomes a key of the grid."""
    return are_several(given) or _is_pair(given)


def choice(key: str, given: Any) -> Choice:
    item, options = given if _is_pair(given) else (given, {})
    options = arguments.table(f"the options of an {key}", options)
    if key == "env":
        item = identity_of(item)
    elif (item := agent_class(item)) in AGENTS.values():
        item = item.__name__
    name = values.label(values.to_plain(item, lambda _: ""))
    shown = values.describe({x: values.to_plain(y, lambda _: "") for x, y in options.items()})
    return {"label": f"{name}({shown})" if shown else name, "choice": item, "options": options}


class Roster:
    """Every agent, or every environment, that a request names. Each has one label."""

    def __init__(self, key: str, given: Any) -> None:
        self._key, self._given = key, given
        self._known: list[Choice] = []
        self.listed = self.find(given) if is_labelled(given) else []

    def default(self) -> list[Choice]:
        """For a grid that names none."""
        if self._given is None:
            raise TypeError(f"{self._key} is None, so every grid needs the key {self._key!r}")
        return self.listed or self.find([self._given])

    def find(self, given: Any) -> list[Choice]:
        """From labels, the things themselves, or a dict of both."""
        if isinstance(given, Mapping):
            named = arguments.table(self._key, given).items()
            found = [self._labelled(label, choice(self._key, x)) for label, x in named]
        else:
            items = given if are_several(given) else [given]
            found = self._unlabelled(items)
        arguments.require_distinct(
            self._key, [x["label"] for x in found], [x["label"] for x in found]
        )
        return found

    def _labelled(self, label: str, new: Choice) -> Choice:
        for other in self._known:
            if other["label"] == label:
                if not _are_same(other, new):
                    raise ValueError(
                        f"two {self._key}s are both called {label}: give {self._key} as a dict of labels"
                    )
                return other
        new["label"] = label
        self._known.append(new)
        return new

    def _unlabelled(self, items: Any) -> list[Choice]:
        by_label = {x["label"]: x for x in self._known}
        wanted = [
            by_label[x] if isinstance(x, str) and x in by_label else choice(self._key, x)
            for x in items
        ]
        counts = collections.Counter(x["label"] for x in wanted)
        found: list[Choice] = []
        for place, new in enumerate(wanted):
            same = [x for x in self._known if x is new] or [
                x for x in self._known if _are_same(x, new)
            ]
            # Tasks such as FiniteMDPs have no names of their own.
            label = new["label"] if counts[new["label"]] == 1 else f"{new['label']} {place}"
            found += same or [self._labelled(label, new)]
        return found


def _are_same(first: Choice, second: Choice) -> bool:
    one, other = (
        values.to_plain([x["choice"], x["options"]], lambda item: str(id(item)))
        for x in (first, second)
    )
    return bool(one == other)
