"""One panel per condition, with every contender of an experiment side by side."""

import dataclasses
import json
from collections.abc import Iterator

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softpg.report import Study, drawing
from softpg.report.layout import Place
from softpg.report.study import Entry

_SHORT_KEYS = {"env.means": "means", "logits_init": "logit", "critic_init": "critic"}


@dataclasses.dataclass
class Comparison:
    """A study, and rivals that were run under the same conditions or some of them."""

    study: Study
    rivals: dict[str, Study]

    def contenders(self, condition: Place) -> Iterator[tuple[str, Study, Entry]]:
        for entry in self.study.entries(condition):
            yield entry.name, self.study, entry
        for name, rival in self.rivals.items():
            yield name, rival, rival.entries({key: condition[key] for key in rival.conditions})[0]

    def table(self) -> pandas.DataFrame:
        """Each contender's held-out score at its best setting."""
        return pandas.DataFrame(
            self.study.values(condition)
            | {
                name: study.held_out(study.scores, entry).mean()
                for name, study, entry in self.contenders(condition)
            }
            for condition in self.study.places(self.study.conditions)
        )

    def figure(self, kind: str) -> Figure:
        """``kind`` is "sensitivity", or the name of a curve."""
        main = self.study
        conditions = list(main.places(main.conditions))
        sizes = [main.results.sizes[key] for key in main.conditions]
        columns = (
            6 if len(conditions) > 12 else 4 if len(conditions) == 8 else sizes[-1] if sizes else 1
        )
        rows = -(-len(conditions) // columns)
        figure = Figure((max(7.5, 3 * columns), max(4, 2.5 * rows + 0.6)), layout="constrained")
        panels = figure.subplots(rows, columns, sharex=True, sharey="row", squeeze=False).flat
        for axes, condition in zip(panels, conditions, strict=True):
            if kind == "sensitivity":
                self._sensitivity(axes, condition)
            else:
                self._curves(axes, condition, kind)
            labels = [_brief(key, value) for key, value in main.values(condition).items()]
            axes.set_title(", ".join(labels), fontsize="small")
            axes.set_xlabel("")
        figure.supxlabel(
            "lr, with the other options at their best" if kind == "sensitivity" else f"{main.time}s"
        )
        figure.supylabel((main.metric if kind == "sensitivity" else kind).replace("_", " "))
        figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=5)
        return figure

    def _sensitivity(self, axes: Axes, condition: Place) -> None:
        for index, (name, study, entry) in enumerate(self.contenders(condition)):
            positions = drawing.label_values(axes, "lr", np.sort(study.results["lr"].values))
            drawing.band(
                axes, positions, study.through_best(entry, "lr")[0], name, index, marker="o"
            )

    def _curves(self, axes: Axes, condition: Place, kind: str) -> None:
        contenders = list(self.contenders(condition))
        runs = drawing.with_worst(
            [study.held_out(study.results[kind], entry) for _, study, entry in contenders]
        )
        for index, (name, study, _) in enumerate(contenders):
            # Exact ascent has no noise to average, and its few sampled episodes would only add some.
            if len(runs[index]) > 1:
                drawing.band(axes, study.results[study.time].values, runs[index], name, index)
        drawing.label_time(axes, self.study.time)


def _brief(key: str, value: object) -> str:
    """Only one action's logit starts above 0."""
    shown = max(json.loads(str(value))) if key == "logits_init" else value
    return f"{_SHORT_KEYS.get(key, key)} {shown}"
