"""The look that all of softpg's figures share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter

from softpg._engine.buffers import Array
from softpg._support import files
from softpg.report import labels
from softpg.report.intervals import interval

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = {"reg": "#D55E00", "alt": "#0072B2", "guarded": "#009E73", "default": "#000000"}
_OTHER_COLOURS = (
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#555555",
    "#8C6D31",
    "#6A3D9A",
    "#117733",
    "#882255",
)

_MOST_TICKS = 10

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "savefig.dpi": 130,
    "text.parse_math": False,  # Labels come from users.
}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


def save(figure: Figure, path: Path) -> None:
    """The suffix chooses the format."""
    with style(), files.atomically(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:] or "png")


def colour(name: str, index: int) -> str:
    return _COLOURS.get(name, _OTHER_COLOURS[index % len(_OTHER_COLOURS)])


def panels(count: int, columns: int = 3, **options: Any) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((max(6.5, 10.5 * columns / max(2, columns)), 3.5 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def band(axes: Axes, x: Array, runs: Array, name: str, index: int, **line: Any) -> None:
    """The mean of [seeds, x] runs, within its 95% interval."""
    mean, low, high = interval(runs)
    line = {"label": name, "marker": "o" if len(x) == 1 else "", "markersize": 4} | line
    line.setdefault("linestyle", (0, (4, 2)) if name == "guarded" else "-")  # It often lies on ALT.
    line.setdefault(
        "linewidth", 2.6 if name == "reg" else 1.5
    )  # So it shows where others cover it.
    axes.plot(x, mean, color=colour(name, index), **line)
    axes.fill_between(x, low, high, color=colour(name, index), alpha=0.2, linewidth=0)


def label_time(axes: Axes, unit: str) -> None:
    axes.set_xlabel(f"{unit}s")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def scale_for(axes: Axes, key: str, values: Array) -> Callable[[Array], Array]:
    """Marks the horizontal axis for some of these sorted values, and returns what places them."""
    is_log = values.dtype.kind in "if" and values.min() > 0
    if is_log and len(values) > _MOST_TICKS and not labels.are_powers(values):
        axes.set(xscale="log", xlabel=key)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(LogFormatter())
        return lambda some: some
    positions = label_values(axes, key, values)
    return lambda some: positions[values.searchsorted(some)]


def label_values(axes: Axes, key: str, values: Array) -> Array:
    """Marks the horizontal axis with a grid key's values, and returns their positions."""
    positions = np.arange(len(values))
    if values.dtype.kind in "if":
        positions = np.log2(values) if values.min() > 0 else values
        if values[0] == 0 and len(values) > 2 and (values[1:] > 0).all():
            logs = np.log2(values[1:])
            if np.ptp(logs) >= np.log2(2 * len(logs)):  # A log scale, with 0 set a little apart.
                positions = np.append(logs.min() - max(1, np.ptp(logs) / 4), logs)
    label_cells(axes.xaxis, key, values, positions)
    return positions


def label_cells(axis: Axis, key: str, values: Array, positions: Array | None = None) -> None:
    shown = slice(None, None, -(-len(values) // _MOST_TICKS))
    texts = labels.of_axis(values)[shown]
    slanted = isinstance(axis, XAxis) and len(texts) > 4 and not labels.are_powers(values)
    places = np.arange(len(values)) if positions is None else positions
    axis.set_ticks(places[shown], texts, rotation=45 * slanted)
    axis.set_label_text(key)


def with_worst(runs: list[Array]) -> list[Array]:
    """Curves in which a failed run goes on at the lowest value of any, rather than dropping out."""
    lowest = min(np.where(np.isfinite(each), each, np.inf).min() for each in runs)
    return [
        np.where(np.isfinite(each), each, lowest if lowest < np.inf else np.nan) for each in runs
    ]
