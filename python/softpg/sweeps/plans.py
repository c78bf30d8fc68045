"""Plans, which are experiments in plain values: reading, comparing and merging them."""

import collections
import json
import math
from pathlib import Path
from typing import Any

from softpg._support import checks
from softpg.sweeps import block_files, cells, change_points, cohorts, values

Plan = dict[str, Any]

_SPARSEST = 4  # Cells of a merged grid, for each one that was asked for.


def read(path: Path) -> Plan:
    try:
        plan: Plan = json.loads(path.read_bytes())
        found = plan.pop("format")
        if block_files.is_readable(found):
            _check(plan)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged ({error!r}). Delete it, and the sweep's command will write it again"
        ) from None
    block_files.check_format(found, path)
    return plan


def _check(plan: Plan) -> None:
    """Raises if a plan from a file is not one that an experiment could have made."""
    identity = plan["identity"]
    checks.whole("bins", identity["bins"], high=10**7)
    checks.whole("the budget", identity.get("steps", identity.get("episodes")), identity["bins"])
    checks.flag("has_final_value", plan["has_final_value"])
    if plan.get(cohorts.PLAN_KEY) is not None:
        checks.whole(cohorts.PLAN_KEY, plan[cohorts.PLAN_KEY])
    tables = (plan["defaults"], identity["params"], identity["env_params"])
    lists = [plan["seeds"], *(items for _, items in plan["grid"])]
    if not (
        all(isinstance(table, dict) for table in tables)
        and all(isinstance(items, list) and items for items in lists)
        and all(type(seed) is int and 0 <= seed <= 2**53 for seed in plan["seeds"])
        and isinstance(identity.get("record", []), list)
        and all(isinstance(name, str) for name in identity.get("record", []))
        and cells.fit(plan, identity["grid_keys"])
    ):
        raise ValueError("its parts do not fit together")
    change_points.check(plan)


def as_stored(grid: list[list[Any]], stored: list[Plan]) -> list[list[Any]]:
    """A grid with its objects under the fingerprints that a plan without "hashed_by" gave them."""
    return [[key, _axis_as_stored(items, key, stored)] for key, items in grid]


def _axis_as_stored(items: list[Any], key: str, stored: list[Plan]) -> list[Any]:
    """Those fingerprints cannot be computed again, so they are found by name, if that is enough."""
    if key == cells.SETTING:
        keys = {x for cell in items for x in cell}
        distinct = {x: {values.text(c[x]): c[x] for c in items if x in c} for x in keys}
        renamed = {
            x: dict(zip(found, _axis_as_stored([*found.values()], x, stored), strict=True))
            for x, found in distinct.items()
        }
        return [{x: renamed[x][values.text(y)] for x, y in cell.items()} for cell in items]
    old = {
        values.text(item): item
        for plan in stored
        if "hashed_by" not in plan
        for item in dict(plan["grid"]).get(key, [])
    }
    names = collections.Counter(values.text(values.by_name(x)) for x in (*items, *old.values()))
    by_name = {values.text(values.by_name(item)): item for item in old.values()}
    found = [(values.text(values.by_name(item)), item) for item in items]
    return [by_name.get(name, item) if names[name] == 2 else item for name, item in found]


def merged(plans: list[Plan]) -> Plan:
    """One plan with every setting and seed of these. The first gives the order."""
    return plans[0] | {
        "grid": _merged_grid(plans),
        "seeds": _union([plan["seeds"] for plan in plans]),
        "has_final_value": any(plan["has_final_value"] for plan in plans),
        **change_points.distinct(x for plan in plans for x in plan.get(change_points.KEY, [])),
    }


def _merged_grid(plans: list[Plan]) -> list[list[Any]]:
    """One grid that spans the plans or, if that would be mostly empty, a list of their settings."""
    grids = [dict(plan["grid"]) for plan in plans]
    shared = [key for key in grids[0] if all(key in grid for grid in grids)]
    spans = {key: _union([grid[key] for grid in grids]) for key in shared}
    size, is_alike = math.prod(map(len, spans.values())), all(len(x) == len(spans) for x in grids)
    if is_alike and size <= _SPARSEST * math.prod(map(len, grids[0].values())):
        return [[*axis] for axis in spans.items()]
    asked = {values.text(cell): cell for plan in plans for cell in cells.every(plan)}
    if is_alike and size <= _SPARSEST * len(asked):
        return [[*axis] for axis in spans.items()]
    return [[cells.SETTING, [*asked.values()]]]


def _union(lists: list[list[Any]]) -> list[Any]:
    """In the first list's order. Numbers that it lacks are sorted in."""
    if all(type(item) in (int, float) for items in lists for item in items):
        numbers = set().union(*lists)
        return lists[0] if len(numbers) == len(lists[0]) else sorted(numbers)
    return list({values.text(item): item for items in lists for item in items}.values())


def difference(stored: Plan, wanted: Plan) -> str | None:
    def entries(plan: Plan) -> dict[str, Any]:
        flat = values.by_name(plan["identity"])
        for table in ("params", "env_params"):
            flat |= {f"{table}.{key}": item for key, item in flat.pop(table).items()}
        shared = stored["defaults"].keys() & wanted["defaults"].keys()
        return flat | {f"softpg's default {key}": plan["defaults"][key] for key in sorted(shared)}

    there, here = entries(stored), entries(wanted)
    if cells.fit(wanted, there["grid_keys"]):
        here["grid_keys"] = there["grid_keys"]
    for key in there | here:
        before, now = (
            values.text(side[key]) if key in side else "not given" for side in (there, here)
        )
        if before != now:
            return f"{key} is {before} there, but {now} here"
    return None
