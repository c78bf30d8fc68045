"""The figures of a study."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from softpg._engine.buffers import Array
from softpg.report import drawing
from softpg.report.intervals import interval
from softpg.report.stuck import earned
from softpg.report.study import Entry, Place, Study

_MOST_RUNS_DRAWN = 30
_BADGE = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}


def figures(study: Study, condition: Place | None = None) -> dict[str, Figure]:
    """By name: "curves", "runs" and, where the grid allows, "sensitivity", "heat_maps" and
    "differences". ``condition`` gives a position along each of ``study.conditions``, by default 0.
    """
    condition = dict.fromkeys(study.conditions, 0) | (condition or {})
    with drawing.style():
        return dict(_figures(study, condition))


def _figures(study: Study, condition: Place) -> Iterator[tuple[str, Figure]]:
    entries = study.entries(condition)
    varied = [key for key in study.tuned if study.results.sizes[key] > 1]
    yield "curves", _curves(study, entries)
    yield "runs", _single_runs(study, entries)
    if varied:
        yield "sensitivity", _sensitivity(study, entries, varied)
    if len(varied) > 1:
        yield "heat_maps", _heat_maps(study, entries, varied[0], varied[1])
    if len(entries) > 1:
        yield "differences", _differences(study, condition)


def _main_curve(study: Study) -> str:
    return "reward" if study.metric == "mean_reward" else "episode_return"


def _runs(study: Study, entries: list[Entry], name: str) -> list[Array]:
    runs = [study.held_out(study.results[name], entry) for entry in entries]
    drawn = drawing.with_worst(runs)
    if name != "episode_return":
        return drawn
    for entry, returns, curves in zip(entries, runs, drawn, strict=True):
        rewards = study.held_out(study.results["reward"], entry)
        total, thrived = (
            x[:, None] for x in earned(returns, rewards, study.results[study.time].values)
        )
        np.copyto(curves, total, where=np.isnan(returns) & (thrived | (total < curves)))
    return drawn


def _title(study: Study, entry: Entry) -> str:
    failures = {"diverged": study.diverged, "stuck": study.stuck}
    counts = {name: study.held_out(runs, entry).sum() for name, runs in failures.items()}
    notes = [study.describe(entry.best), *(f"{n} {name}" for name, n in counts.items() if n)]
    return f"{entry.name} ({'; '.join(filter(None, notes))})" if any(notes) else entry.name


def _curves(study: Study, entries: list[Entry]) -> Figure:
    figure, panels = drawing.panels(2)
    time = study.results[study.time].values
    for axes, name in zip(panels, (_main_curve(study), "entropy"), strict=True):
        for index, (entry, runs) in enumerate(
            zip(entries, _runs(study, entries, name), strict=True)
        ):
            drawing.band(axes, time, runs, entry.name, index, label=_title(study, entry))
        drawing.label_time(axes, study.time)
        axes.set_ylabel(name.replace("_", " "))
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=2)
    return figure


def _single_runs(study: Study, entries: list[Entry]) -> Figure:
    figure, panels = drawing.panels(len(entries), sharey=True)
    time, name = study.results[study.time].values, _main_curve(study)
    for index, runs in enumerate(_runs(study, entries, name)):
        axes, colour = panels[index], drawing.colour(entries[index].name, index)
        axes.fill_between(
            time, *np.quantile(runs, [0.1, 0.9], axis=0), color=colour, alpha=0.15, lw=0
        )
        axes.plot(time, runs[:_MOST_RUNS_DRAWN].T, color=colour, alpha=0.35, linewidth=0.6)
        axes.plot(time, np.median(runs, axis=0), color="black", linewidth=1.2)
        axes.set_title(entries[index].name)
        drawing.label_time(axes, study.time)
    panels[0].set_ylabel(name.replace("_", " "))
    return figure


def _sensitivity(study: Study, entries: list[Entry], keys: list[str]) -> Figure:
    figure, panels = drawing.panels(len(keys), sharey=True)
    for axes, key in zip(panels, keys, strict=True):
        positions = drawing.label_values(axes, key, np.sort(study.results[key].values))
        for index, entry in enumerate(entries):
            scores, failed = study.through_best(entry, key)
            drawing.band(axes, positions, scores, entry.name, index, marker="o")
            some = failed.any(axis=0)
            axes.scatter(
                positions[some], scores.mean(axis=0)[some], 70, "black", marker="x", zorder=3
            )
    panels[0].set_ylabel(study.metric.replace("_", " "))
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=4)
    return figure


def _heat_maps(study: Study, entries: list[Entry], across: str, up: str) -> Figure:
    figure, panels = drawing.panels(len(entries), sharey=True)
    grids = [study.through_best(entry, up, across) for entry in entries]
    means = np.ma.masked_invalid([scores.mean(axis=0) for scores, _ in grids])
    low, high = (means.min(), means.max()) if means.count() else (0, 1)
    for axes, entry, mean, (_, failed) in zip(panels, entries, means, grids, strict=True):
        image = axes.imshow(mean, origin="lower", aspect="auto", vmin=low, vmax=high)
        for axis, key in ((axes.xaxis, across), (axes.yaxis, up)):
            drawing.label_cells(axis, key, np.sort(study.results[key].values))
        for row, column in np.argwhere(failed.any(axis=0)):
            count = str(failed[:, row, column].sum())
            axes.text(
                column,
                row,
                count,
                ha="center",
                va="center",
                color="#B00000",
                fontsize=8,
                bbox=_BADGE,
            )
        axes.set_title(entry.name)
        axes.grid(visible=False)
        axes.label_outer()
    figure.colorbar(image, ax=panels, label=study.metric.replace("_", " "))
    return figure


def _differences(study: Study, condition: Place) -> Figure:
    pairs = list(study.paired(condition))[::-1]
    figure = Figure((10.5, min(40, 1 + 0.5 * len(pairs))), layout="constrained")
    axes = figure.subplots()
    for row, (_, _, gaps) in enumerate(pairs):
        mean, low, high = interval(gaps)
        drawn = gaps[:500]
        axes.scatter(drawn, row + np.linspace(-0.2, 0.2, len(drawn)), 8, "#999999", linewidths=0)
        axes.plot([low, high], [row, row], color="black", linewidth=2.5)
        axes.plot(mean, row, "o", color="black")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(pairs)), [f"{first.name} - {second.name}" for first, second, _ in pairs]
    )
    axes.set_ylim(-0.6, len(pairs) - 0.4)
    axes.set_xlabel(f"difference in {study.metric.replace('_', ' ')}")
    return figure
