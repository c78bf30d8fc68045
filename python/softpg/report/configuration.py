"""What a study ran, for its reader."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas

from softpg._engine.buffers import Array
from softpg.report.study import Study
from softpg.sweeps import origin, values

_MOST_VALUES = 24
_MOST_NAMED = 3


def _experiment(study: Study) -> dict[str, Any]:
    return dict(origin.from_attributes(study.results).plan["identity"])


def title(study: Study) -> str:
    experiment, parts = _experiment(study), []
    for key, plural in (("agent", "agents"), ("env", "environments")):
        if key in study.keys:
            names = study.layout.levels[key].astype(str).tolist()
            parts.append(
                ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} {plural}"
            )
        elif experiment.get(key) is not None:
            parts.append(values.label(experiment[key]))
    return " on ".join(parts) or "Sweep"


def table(study: Study) -> pandas.DataFrame:
    return pandas.DataFrame(_rows(study), columns=["part", "key", "value"])


def _rows(study: Study) -> Iterator[tuple[str, str, str]]:
    experiment, attributes = _experiment(study), study.results.attrs
    for key in ("agent", "env", "steps", "episodes", "bins", "record"):
        if experiment.get(key) is not None and key not in study.keys:
            yield "request", key, _text(experiment[key])
    yield "request", "seeds", _seeds(study.results["seed"].values)
    axes = dict(origin.of(study.results).plan.get("grid", []))
    for key in ("agent", "env"):
        listed = axes.get(key) or [x[key] for x in axes.get("setting", []) if key in x]
        for label, x in {x["label"]: x for x in listed}.items():
            yield key, label, ", ".join(filter(None, map(_text, (x["choice"], x["options"]))))
    for part in ("params", "env_params"):
        yield from ((part, key, _text(x)) for key, x in experiment.get(part, {}).items())
    yield from _grids(study)
    for key, item in attributes.items():
        if key not in ("experiment", "changes"):
            yield "made by", str(key), str(item)


def _grids(study: Study) -> Iterator[tuple[str, str, str]]:
    """A key that has the same values for every contender is given once."""
    contenders = [*study.layout.split(study.layout.cells, study.compared)]
    for key in study.keys:
        texts = [(place, _values(study, cells, key)) for place, cells in contenders]
        if key in study.compared or len({text for _, text in texts}) == 1:
            yield "grid", key, _values(study, study.layout.cells, key)
        else:
            yield from ((f"grid of {study.describe(x)}", key, text) for x, text in texts if text)


def _values(study: Study, cells: Array, key: str) -> str:
    texts = [study.labels[key][x] for x in study.axis(cells, key).tolist()]
    if len(texts) > _MOST_VALUES and study.layout.levels[key].dtype.kind in "if":
        return f"{len(texts):,} values from {texts[0]} to {texts[-1]}"
    return ", ".join(texts)


def _seeds(seeds: Array) -> str:
    if len(seeds) > 2 and (np.diff(seeds) == 1).all():
        return f"{seeds[0]} to {seeds[-1]}"
    return np.array2string(seeds, 10**6, threshold=40, separator=", ")[1:-1]


def _text(plain: Any) -> str:
    if isinstance(plain, list):
        return ", ".join(f"({_text(x)})" if isinstance(x, list) else _text(x) for x in plain)
    if isinstance(plain, dict) and "name" not in plain:
        return ", ".join(f"{key}={_text(x)}" for key, x in plain.items())
    return values.label(plain)
