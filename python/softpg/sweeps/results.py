"""The shape of a sweep's results."""

from typing import TYPE_CHECKING, Any

import numpy as np

from softpg.rollout.recorders import Curves, bin_edges
from softpg.sweeps import values

if TYPE_CHECKING:
    import xarray


def dimension(key: str) -> str:
    """A grid key's dimension. The option "entropy" would clash with the curve of that name."""
    return "entropy_bonus" if key == "entropy" else key


def time_axis(identity: dict[str, Any]) -> tuple[str, Any]:
    """"step" or "episode", and the number of those at the end of each bin."""
    unit = "step" if "steps" in identity else "episode"
    return unit, bin_edges(identity[f"{unit}s"], identity["bins"])


def variables(plan: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
    """Each variable's shape and type, for one learner."""
    curves: dict[str, Any] = dict.fromkeys(Curves.NAMES, ((plan["identity"]["bins"],), np.float64))
    final = {"final_value": ((), np.float64)} if plan["has_final_value"] else {}
    return curves | final | {"diverged": ((), np.bool_)}


def shape(plan: dict[str, Any]) -> tuple[int, ...]:
    return (*(len(items) for _, items in plan["grid"]), len(plan["seeds"]))


def learner_bytes(plan: dict[str, Any]) -> int:
    return sum(np.empty(*kind).nbytes for kind in variables(plan).values())


def dataset(plan: dict[str, Any], arrays: dict[str, Any], made_by: dict[str, str]) -> "xarray.Dataset":
    import xarray

    axes = {dimension(key): values.coordinate(items) for key, items in plan["grid"]}
    axes |= dict([("seed", np.array(plan["seeds"])), time_axis(plan["identity"])])
    return xarray.Dataset(
        {name: (list(axes)[: len(array.shape)], array) for name, array in arrays.items()},
        axes,
        {"experiment": values.text(plan["identity"]), **made_by},
    )
