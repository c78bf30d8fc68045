"""The shape of a sweep's results."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from softpg.rollout.recorders import Curves, bin_edges
from softpg.sweeps import cells, change_points, origin, values

if TYPE_CHECKING:
    import xarray


def dimension(key: str) -> str:
    """A grid key's dimension. The option "entropy" would clash with the curve of that name."""
    return "entropy_bonus" if key == "entropy" else key


def time_axis(identity: dict[str, Any]) -> tuple[str, Any]:
    """ "step" or "episode", and the number of those at the end of each bin."""
    unit = "step" if "steps" in identity else "episode"
    return unit, bin_edges(identity[f"{unit}s"], identity["bins"])


Variables = dict[str, tuple[tuple[int, ...], type]]


def variables(bins: int, has_final_value: bool, record: Iterable[str] = ()) -> Variables:
    """Each variable's shape and type, for one learner."""
    curves: dict[str, Any] = dict.fromkeys((*Curves.NAMES, *record), ((bins,), np.float64))
    final = {"final_value": ((), np.float64)} if has_final_value else {}
    return curves | final | {"diverged": ((), np.bool_)}


def shape(plan: dict[str, Any]) -> tuple[int, ...]:
    return (*(len(items) for _, items in plan["grid"]), len(plan["seeds"]))


def learner_bytes(kinds: Variables) -> int:
    return sum(math.prod(size) * np.dtype(kind).itemsize for size, kind in kinds.values())


def dataset(
    plan: dict[str, Any], arrays: dict[str, Any], made_by: dict[str, str]
) -> "xarray.Dataset":
    import xarray

    axes = {
        dimension(key): np.arange(len(items)) if key == cells.SETTING else values.coordinate(items)
        for key, items in plan["grid"]
    }
    columns = cells.columns(dict(plan["grid"]).get(cells.SETTING, []))
    axes |= dict([("seed", np.array(plan["seeds"])), time_axis(plan["identity"])])
    found = xarray.Dataset(
        {name: (list(axes)[: len(array.shape)], array) for name, array in arrays.items()},
        axes | {dimension(key): (cells.SETTING, column) for key, column in columns.items()},
        {"experiment": values.text(plan["identity"]), **change_points.attribute(plan), **made_by},
    )
    found.encoding[origin.KEY] = origin.Origin(plan)
    return found
