"""A study as one self-contained web page, with its figures and tables as files too."""

import base64
import html
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas
from matplotlib.figure import Figure

from softpg._support import files
from softpg.report import across, configuration, drawing, tables
from softpg.report.figures import figures, overall_figure
from softpg.report.study import Study

_MOST_CONDITIONS_DRAWN = 24

_CAPTIONS = {
    "overall": "The interquartile mean over all environments, with its 95% stratified bootstrap "
    "interval.",
    "scores": "Each best setting's score, with its 95% interval. The leaders on the choosing seeds "
    "are in colour, and the next figures show those.",
    "recorded": "The other recorded curves, likewise. A diverged run goes on at the worst exact "
    "value in the panel, and is left out of any other curve.",
    "curves": "Each best setting on its scoring seeds: the mean, with a pointwise 95% interval. "
    "A diverged or stuck run goes on at the lowest value in the panel, or at what its unfinished "
    "episode earned if that is lower, or is more than its finished ones did. Dotted lines mark any "
    "changes of the task.",
    "runs": "Up to 30 single runs of each best setting, with the median (black) and the middle 80% "
    "of all its scoring seeds.",
    "sensitivity": "The score on all seeds as one option varies, with the others at their best. "
    "Lone dots are the settings of a random search. "
    "A cross marks a setting at which some runs diverged or were stuck.",
    "heat_maps": "The mean score on all seeds. A red number counts diverged and stuck runs.",
    "differences": "Differences between best settings on the same seed (grey), and their mean with "
    "its 95% interval. A red dot is a seed that carries the difference. "
    "The intervals are not corrected for the number of pairs.",
}

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
       color: #1b1b1b; background: white }
.scroll { overflow-x: auto }
table { font-size: .9rem; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
figure { margin: 1.5rem 0 } img { max-width: 100% } figcaption { color: #555; font-size: .9rem }
ul { background: #fff6e0; padding: .6rem 1.8rem }
.text th, .text td { text-align: left } .numbers td { white-space: nowrap }
"""


def write(
    study: Study, out: str | os.PathLike[str], *, csv: bool = False, pdf: bool = False
) -> Path:
    """Writes report.html and its figures into the folder ``out``, and returns the page's path.

    ``csv`` adds each table, and runs.csv. ``pdf`` adds each figure as a PDF.
    """
    folder = Path(out).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    found = tables.tables(study)
    always = {"differences": pandas.DataFrame()}
    for name in tables.TITLES.keys() - found.keys() if csv else ():  # An earlier analysis's.
        (folder / f"{name}.csv").unlink(missing_ok=True)
    for name, table in (always | found | {"runs": study.runs()} if csv else {}).items():
        with files.atomically(folder / f"{name}.csv") as path:
            _inert(table).to_csv(path, index=False, encoding="utf-8-sig")
    for name in _CAPTIONS:  # An earlier analysis may have drawn more.
        for path in folder.iterdir():
            if re.fullmatch(rf"{name}(-\d+)?\.(png|pdf)", path.name):
                path.unlink()
    parts = [*_head(study, found), *_figures(study, folder, pdf), _tag("h2", "Configuration")]
    parts.append(_table(configuration.table(study), "text") + "</html>")
    with files.atomically(folder / "report.html") as path:
        path.write_text("\n".join(parts), encoding="utf-8")
    return folder / "report.html"


def _inert(table: pandas.DataFrame) -> pandas.DataFrame:
    """A spreadsheet would run text that starts like a formula."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**{name: texts[name].map(inert) for name in texts}).rename(columns=inert)


def _tag(name: str, text: object) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def _table(table: pandas.DataFrame, look: str = "numbers") -> str:
    return f'<div class="scroll {look}">{table.to_html(index=False, border=0)}</div>'


def _head(study: Study, found: dict[str, pandas.DataFrame]) -> Iterator[str]:
    title = configuration.title(study)
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"{_tag('title', title)}<style>{_STYLE}</style>{_tag('h1', title)}"
    yield _tag("p", tables.opening(study))
    if remarks := tables.remarks(study, found):
        yield f"<ul>{''.join(_tag('li', remark) for remark in remarks)}</ul>"
    for name, table in found.items():
        yield _tag("h2", tables.TITLES[name])
        if name in tables.NOTES:
            yield _tag("p", tables.NOTES[name])
        yield _table(tables.shown(study, table))


def _figures(study: Study, folder: Path, pdf: bool) -> Iterator[str]:
    groups = across.groups(study)
    for number, group in enumerate(groups[:_MOST_CONDITIONS_DRAWN], 1):
        yield _tag("h2", ", ".join(filter(None, ["All environments", study.describe(group)])))
        path = folder / (f"overall-{number}.png" if group else "overall.png")
        yield _figure("overall", overall_figure(study, group), path, pdf)
    conditions = study.places(study.conditions)
    for number, condition in enumerate(itertools.islice(conditions, _MOST_CONDITIONS_DRAWN), 1):
        yield _tag("h2", study.describe(condition) or "Figures")
        for name, figure in figures(study, condition).items():
            path = folder / (f"{name}-{number}.png" if condition else f"{name}.png")
            yield _figure(name, figure, path, pdf)
    if next(conditions, None) is not None:
        yield _tag("p", f"Only the first {_MOST_CONDITIONS_DRAWN} conditions are drawn.")


def _figure(name: str, figure: Figure, path: Path, pdf: bool) -> str:
    for target in (path, path.with_suffix(".pdf"))[: 1 + pdf]:
        drawing.save(figure, target)
    image = base64.b64encode(path.read_bytes()).decode()
    caption = _tag("figcaption", f"{_CAPTIONS[name]} ({path.name})")
    return f'<figure><img alt="{name}" src="data:image/png;base64,{image}">{caption}</figure>'
