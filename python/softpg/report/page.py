"""A study as one self-contained web page, with its figures and tables as files too."""

import base64
import html
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from softpg._support import files
from softpg.report import drawing
from softpg.report.figures import figures
from softpg.report.study import METRICS, Study, short
from softpg.sweeps import values

_MOST_CONDITIONS_DRAWN = 24

_CAPTIONS = {
    "curves": "Each best setting on its scoring seeds: the mean, with a pointwise 95% interval. "
    "A diverged or stuck run goes on at the lowest value in the panel, or at what its unfinished "
    "episode earned if that is lower, or is more than its finished ones did.",
    "runs": "Up to 30 single runs of each best setting, with the median (black) and the middle 80% "
    "of all its scoring seeds.",
    "sensitivity": "The score on all seeds as one option varies, with the others at their best. "
    "A cross marks a setting at which some runs diverged or were stuck.",
    "heat_maps": "The mean score on all seeds. A red number counts diverged and stuck runs.",
    "differences": "Differences between best settings on the same seed (grey), and their mean with "
    "its 95% interval. The intervals are not corrected for the number of pairs.",
}

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
       color: #1b1b1b; background: white }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
figure { margin: 1.5rem 0 } img { max-width: 100% } figcaption { color: #555; font-size: .9rem }
ul { background: #fff6e0; padding: .6rem 1.8rem }
pre { background: #f4f4f4; padding: 1rem; white-space: pre-wrap }
"""


def write(
    study: Study, out: str | os.PathLike[str], *, csv: bool = False, pdf: bool = False
) -> Path:
    """Writes report.html and its figures into the folder ``out``, and returns the page's path.

    ``csv`` adds summary.csv, differences.csv and runs.csv. ``pdf`` adds each figure as a PDF.
    """
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    tables = {"summary": study.summary(), "differences": study.differences()}
    for name, table in ({**tables, "runs": study.runs()} if csv else {}).items():
        with files.atomically(folder / f"{name}.csv") as path:
            _inert(table).to_csv(path, index=False, encoding="utf-8-sig")
    for name in _CAPTIONS:  # An earlier analysis may have drawn more.
        for path in folder.iterdir():
            if re.fullmatch(rf"{name}(-\d+)?\.(png|pdf)", path.name):
                path.unlink()
    parts = [*_head(study, tables), *_figures(study, folder, pdf), *_method(study)]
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


def _table(table: pandas.DataFrame) -> str:
    return f'<div class="scroll">{table.to_html(index=False, border=0, float_format=short)}</div>'


def _experiment(study: Study) -> Any:
    return json.loads(study.results.attrs.get("experiment", "{}"))


def _head(study: Study, tables: dict[str, pandas.DataFrame]) -> Iterator[str]:
    experiment = _experiment(study)
    names = [values.label(experiment[key]) for key in ("agent", "env") if key in experiment]
    title = " on ".join(names) or "Sweep"
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"{_tag('title', title)}<style>{_STYLE}</style>{_tag('h1', title)}"
    yield _tag(
        "p",
        f"{study.scores.size:,} runs of {int(study.results[study.time][-1]):,} {study.time}s. The "
        f"score is the {METRICS[study.metric]}; low and high bound its 95% interval over seeds.",
    )
    yield _tag("h2", "Best settings") + _table(tables["summary"])
    if remarks := study.remarks(tables["summary"]):
        yield f"<ul>{''.join(_tag('li', remark) for remark in remarks)}</ul>"
    if len(tables["differences"]):
        yield _tag("h2", "Paired differences") + _table(tables["differences"])


def _figures(study: Study, folder: Path, pdf: bool) -> Iterator[str]:
    conditions = study.places(study.conditions)
    for number, condition in enumerate(itertools.islice(conditions, _MOST_CONDITIONS_DRAWN), 1):
        yield _tag("h2", study.describe(condition) or "Figures")
        for name, figure in figures(study, condition).items():
            path = folder / (f"{name}-{number}.png" if condition else f"{name}.png")
            for target in (path, path.with_suffix(".pdf"))[: 1 + pdf]:
                drawing.save(figure, target)
            image = base64.b64encode(path.read_bytes()).decode()
            yield f'<figure><img alt="{name}" src="data:image/png;base64,{image}">'
            yield _tag("figcaption", f"{_CAPTIONS[name]} ({path.name})") + "</figure>"
    if next(conditions, None) is not None:
        yield _tag("p", f"Only the first {_MOST_CONDITIONS_DRAWN} conditions are drawn.")


def _method(study: Study) -> Iterator[str]:
    record = {**study.results.attrs, "experiment": _experiment(study)}
    record["seeds"] = np.array2string(
        study.results["seed"].values, 10**6, threshold=40, separator=", "
    )
    record["grid"] = {key: study.results[key].values.tolist() for key in study.keys}
    lines = [
        f"{key}: {json.dumps(item, ensure_ascii=False, default=str)}"
        for key, item in record.items()
    ]
    yield (
        _tag("h2", "Configuration")
        + f'<div class="scroll">{_tag("pre", chr(10).join(lines))}</div></html>'
    )
