"""The steps at which a sweep's tasks change, as its plans and results hold them.

Each entry gives ``steps``, and in ``where`` the values of the grid's keys that it is for.
"""

from collections.abc import Iterable
from typing import Any

from softpg.sweeps import cells, values

KEY = "changes"


def is_task_key(key: str) -> bool:
    return key.partition(".")[0] == "env"


def distinct(entries: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The part of a plan that lists these entries. A task that never changes has none."""
    found = {values.text(entry["where"]): entry for entry in entries if entry["steps"]}
    return {KEY: [*found.values()]} if found else {}


def attribute(plan: dict[str, Any]) -> dict[str, str]:
    """As JSON, with each value as it is on the results' coordinate."""
    if KEY not in plan:
        return {KEY: "[]"}
    axes = dict(plan["grid"])
    settings = axes.pop(cells.SETTING, [])
    columns = {key: (x, values.coordinate(x)) for key, x in axes.items() if is_task_key(key)}
    for key, column in cells.columns(settings).items():
        columns[key] = [setting.get(key, ...) for setting in settings], column

    def shown(key: str, plain: Any) -> Any:
        items, column = columns[key]
        return column[items.index(plain)].item()

    entries = [
        entry | {"where": {key: shown(key, plain) for key, plain in entry["where"].items()}}
        for entry in plan[KEY]
    ]
    return {KEY: values.text(entries)}


def check(plan: dict[str, Any]) -> None:
    attribute(plan)
    if not all(type(step) is int for entry in plan.get(KEY, []) for step in entry["steps"]):
        raise ValueError("its changes are not steps")
