"""The figures of a study."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from softpg._engine.buffers import Array
from softpg.report import across, curves, drawing
from softpg.report.intervals import Interval, carrier, interquartile_mean, interval
from softpg.report.layout import Place
from softpg.report.recovery import changes
from softpg.report.study import Entry, Study

_MOST_RUNS_DRAWN = 30
_MOST_IN_COLOUR, _LEADERS = 8, 6
_MOST_CHANGES_MARKED = 100
_BADGE = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
_GREY, _RED = "#999999", "#B00000"


def figures(study: Study, condition: Place | None = None) -> dict[str, Figure]:
    """By name: "curves", "runs" and, where the study allows, "scores", "recorded", "sensitivity",
    "heat_maps" and "differences". ``condition`` gives a position along each of
    ``study.conditions``, by default the first.
    """
    condition = next(study.places(study.conditions)) | (condition or {})
    with drawing.style():
        return dict(_figures(study, condition))


def _figures(study: Study, condition: Place) -> Iterator[tuple[str, Figure]]:
    entries = leaders = study.entries(condition)
    if len(entries) > _MOST_IN_COLOUR:
        leaders = study.ranked(condition)[:_LEADERS]
        yield "scores", _scores(study, study.ranked(condition))
    # The leaders come first, so an entry's place gives its colour in every figure.
    entries = [*leaders, *(entry for entry in entries if entry not in leaders)]
    marks = changes(study, condition)
    yield "curves", _curves(study, entries, len(leaders), [_main_curve(study), "entropy"], marks)
    if names := [x for x in curves.recorded(study) if curves.has_values(study, entries, x)]:
        yield "recorded", _curves(study, entries, len(leaders), names, marks)
    yield "runs", _single_runs(study, leaders, marks)
    if varied := [key for key in study.tuned if any(key in study.varied(x) for x in leaders)]:
        yield "sensitivity", _sensitivity(study, leaders, varied)
    if gridded := [entry for entry in leaders if _has_plane(study, entry)]:
        yield "heat_maps", _heat_maps(study, gridded)
    if len(entries) > 1:
        yield "differences", _differences(study, condition)


def _main_curve(study: Study) -> str:
    return "reward" if study.metric == "mean_reward" else "episode_return"


def _title(study: Study, entry: Entry) -> str:
    failures = {"diverged": study.diverged, "stuck": study.stuck}
    counts = {name: study.held_out(runs, entry).sum() for name, runs in failures.items()}
    notes = [study.describe(entry.best), *(f"{n} {name}" for name, n in counts.items() if n)]
    return f"{entry.name} ({'; '.join(filter(None, notes))})" if any(notes) else entry.name


def _mark_time(study: Study, axes: Axes, marks: list[int]) -> None:
    drawing.label_time(axes, study.time)
    if 0 < len(marks) <= _MOST_CHANGES_MARKED:
        axes.grid(visible=False, axis="x")
        axes.vlines(marks, 0, 1, "black", ":", linewidth=0.9, transform=axes.get_xaxis_transform())


def _legend(figure: Figure, lines: list[Line2D]) -> None:
    """Above the panels, which keep their size."""
    columns = max(1, min(4, 110 // max(len(str(line.get_label())) + 8 for line in lines)))
    figure.set_figwidth(max(figure.get_figwidth(), 10.5 * (len(lines) > 1 < columns)))
    figure.set_figheight(figure.get_figheight() + 0.22 * (-(-len(lines) // columns) - 1))
    figure.legend(handles=lines, loc="outside upper center", ncols=columns)


def _curves(
    study: Study, entries: list[Entry], leaders: int, names: list[str], marks: list[int]
) -> Figure:
    figure, panels = drawing.panels(len(names), 2)
    time, others = study.results[study.time].values, f"{len(entries) - leaders} others"
    for axes, name in zip(panels, names, strict=True):
        for index, runs in enumerate(curves.of_entries(study, entries, name)):
            if index < leaders:
                entry = entries[index]
                drawing.band(axes, time, runs, entry.name, index, label=_title(study, entry))
            else:
                axes.plot(time, runs.mean(axis=0), _GREY, linewidth=0.5, zorder=0, label=others)
        _mark_time(study, axes, marks)
        axes.set_ylabel(name.replace("_", " "))
    _legend(figure, panels[0].get_lines()[: leaders + 1])
    return figure


def _single_runs(study: Study, entries: list[Entry], marks: list[int]) -> Figure:
    figure, panels = drawing.panels(len(entries), sharey=True)
    time, name = study.results[study.time].values, _main_curve(study)
    for index, runs in enumerate(curves.of_entries(study, entries, name)):
        axes, colour = panels[index], drawing.colour(entries[index].name, index)
        axes.fill_between(
            time, *np.quantile(runs, [0.1, 0.9], axis=0), color=colour, alpha=0.15, lw=0
        )
        axes.plot(time, runs[:_MOST_RUNS_DRAWN].T, color=colour, alpha=0.35, linewidth=0.6)
        axes.plot(time, np.median(runs, axis=0), color="black", linewidth=1.2)
        axes.set_title(entries[index].name)
        _mark_time(study, axes, marks)
    panels[0].set_ylabel(name.replace("_", " "))
    return figure


def _sensitivity(study: Study, entries: list[Entry], keys: list[str]) -> Figure:
    figure, panels = drawing.panels(len(keys), sharey=True)
    layout, failed = study.layout, study.layout.table(study.failed)
    every, lines = np.concatenate([entry.cells for entry in entries]), {}
    for axes, key in zip(panels, keys, strict=True):
        place = drawing.scale_for(axes, key, study.axis(every, key))
        for index, entry in enumerate(entries):
            cells = study.slice_of(entry, key)
            is_scattered = len(cells) < 2 and key in study.varied(entry)
            cells = entry.cells[layout.codes[key][entry.cells] >= 0] if is_scattered else cells
            if not len(cells):
                continue
            positions = place(layout.levels[key][layout.codes[key][cells]])
            positions, cells = np.sort(positions), cells[positions.argsort()]
            scores, some = study.table[cells].T, failed[cells].any(axis=1)
            if is_scattered:
                colour = drawing.colour(entry.name, index)
                axes.plot(positions, scores.mean(axis=0), "o", c=colour, ms=4, label=entry.name)
            else:
                drawing.band(axes, positions, scores, entry.name, index, marker="o")
            lines[index] = axes.get_lines()[-1]
            axes.scatter(
                positions[some], scores.mean(axis=0)[some], 70, "black", marker="x", zorder=3
            )
    panels[0].set_ylabel(study.metric.replace("_", " "))
    _legend(figure, [lines[index] for index in sorted(lines)])
    return figure


def _has_plane(study: Study, entry: Entry) -> bool:
    """Whether its settings fill most of a grid over two keys, as random draws do not."""
    if len(keys := study.varied(entry)[:2]) < 2:
        return False
    cells = study.slice_of(entry, *keys)
    sizes = [len(study.axis(cells, key)) for key in keys]
    return min(sizes) > 1 and 2 * len(cells) > sizes[0] * sizes[1]


def _heat_maps(study: Study, entries: list[Entry]) -> Figure:
    figure, panels = drawing.panels(len(entries))
    planes = [study.varied(entry)[1::-1] for entry in entries]
    grids = [study.through_best(entry, *keys) for entry, keys in zip(entries, planes, strict=True)]
    means = np.ma.masked_invalid(np.concatenate([x.mean(axis=0).ravel() for x, _ in grids]))
    low, high = (means.min(), means.max()) if means.count() else (0, 1)
    colours = "viridis" if study.sign > 0 else "viridis_r"
    for axes, entry, keys, (scores, failed) in zip(panels, entries, planes, grids, strict=True):
        image = axes.imshow(
            scores.mean(axis=0), colours, origin="lower", aspect="auto", vmin=low, vmax=high
        )
        for axis, key in zip((axes.yaxis, axes.xaxis), keys, strict=True):
            drawing.label_cells(axis, key, study.axis(study.slice_of(entry, *keys), key))
        for row, column in np.argwhere(failed.any(axis=0)):
            count = str(failed[:, row, column].sum())
            axes.text(column, row, count, ha="center", va="center", c=_RED, size=8, bbox=_BADGE)
        axes.set_title(entry.name)
        axes.grid(visible=False)
    figure.colorbar(image, ax=panels, label=study.metric.replace("_", " "))
    return figure


def _rows(rows: list[tuple[str, Interval]], label: str, colours: list[str] | None = None) -> Figure:
    """An interval on each line, from the top down."""
    height = min(40, 1 + len(rows) * (0.5 if len(rows) <= 15 else 0.24))
    figure = Figure((10.5, height), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    means, lows, highs = np.array([estimate for _, estimate in rows]).T
    axes.hlines(places, lows, highs, colours or "black", linewidth=2.5, zorder=3)
    axes.scatter(means, places, c=colours or "black", zorder=3)
    axes.set_yticks(places, [name for name, _ in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=label.replace("_", " "))
    return figure


def _scores(study: Study, ranked: list[Entry]) -> Figure:
    rows = [(x.name, interval(study.held_out(study.scores, x))) for x in ranked]
    colours = [drawing.colour(x.name, i) if i < _LEADERS else _GREY for i, x in enumerate(ranked)]
    return _rows(rows, study.metric, colours)


def overall_figure(study: Study, group: Place) -> Figure:
    rows = [(name, interquartile_mean(x)) for name, x in across.normalized(study, group).items()]
    with drawing.style():
        return _rows(sorted(rows, key=lambda row: -row[1].mean), "normalised score")


def _differences(study: Study, condition: Place) -> Figure:
    pairs = list(study.paired(condition))
    rows = [(f"{first.name} - {second.name}", interval(gaps)) for first, second, gaps in pairs]
    figure = _rows(rows, f"difference in {study.metric}")
    for row, (_, _, gaps) in enumerate(pairs):
        _seeds(figure.axes[0], row, gaps)
    figure.axes[0].axvline(0, color="black", linewidth=0.8)
    return figure


def _seeds(axes: Axes, row: int, gaps: Array) -> None:
    drawn = gaps[:500]
    axes.scatter(drawn, row + np.linspace(-0.2, 0.2, len(drawn)), 8, _GREY, linewidths=0)
    if (one := carrier(gaps)) is not None:
        height = 0.4 * min(1, one / (len(drawn) - 1)) - 0.2
        axes.scatter(gaps[one], row + height, 30, _RED, zorder=4)
