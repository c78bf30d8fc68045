"""One block of results as a NetCDF-3 file. docs/formats.md describes the format."""

import contextlib
import json
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softpg._engine.buffers import Array
from softpg._support import files
from softpg._support.version import made_by
from softpg.sweeps import cells, results, values

FORMAT = 1
STUDY_FORMAT = 2
"""Of the plans and blocks that a reader of the first format would misread."""


class Header(NamedTuple):
    identity: str
    settings: list[dict[str, Any]]
    """The distinct cells of the grid in this block."""
    setting: Array
    """Each learner's index into ``settings``."""
    seeds: Array
    made_by: dict[str, str]


def check_format(found: object, path: Path) -> None:
    if not is_readable(found):
        raise ValueError(
            f"{path} is in format {found}, but this softpg reads up to format {STUDY_FORMAT}: "
            "upgrade softpg"
        )


def is_readable(found: object) -> bool:
    return found in (FORMAT, STUDY_FORMAT)


def format_of(plan: dict[str, Any]) -> int:
    keys = {*plan["identity"]["grid_keys"], *dict(plan["grid"])}
    is_study = keys & {cells.SETTING, "agent", "env"} or "record" in plan["identity"]
    return STUDY_FORMAT if is_study else FORMAT


def header_of(plan: dict[str, Any], learners: Array) -> Header:
    numbers, seeds = np.divmod(learners, len(plan["seeds"]))
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    # In order of appearance, so that a resumed block keeps its name in a grid that was reordered.
    distinct, setting = numbers[np.sort(firsts)], firsts.argsort().argsort()[inverse]
    seeds = np.array(plan["seeds"])[seeds]
    return Header(
        values.text(plan["identity"]), cells.at(plan, distinct), setting, seeds, made_by()
    )


def _columns(plan: dict[str, Any], header: Header, learners: Array) -> dict[str, Array]:
    """Each learner's value of each key. A grid's are labelled as on its whole axis."""
    found = {key: x[header.setting] for key, x in cells.columns(header.settings).items()}
    digits = np.unravel_index(learners, results.shape(plan))
    for (key, items), picks in zip(plan["grid"], digits, strict=False):
        if key != cells.SETTING:
            found[key] = values.coordinate(items)[picks]
    return {_variable_name(key): column for key, column in found.items()}


def name_of(header: Header) -> str:
    """It follows from the runs, so two processes that run one block leave one file."""
    seeds = header.seeds.astype(np.float64).tolist()
    return values.digest([header.settings, header.setting.tolist(), seeds])


def _variable_name(key: str) -> str:
    """SciPy reads and writes names in Latin-1."""
    return results.dimension(key).encode("latin-1", "backslashreplace").decode("latin-1")


def write(folder: Path, plan: dict[str, Any], learners: Array, arrays: dict[str, Array]) -> Header:
    from scipy.io import netcdf_file

    header = header_of(plan, learners)
    columns = {"setting": header.setting.astype(np.int32), "seed": header.seeds}
    columns |= _columns(plan, header, learners)
    name = name_of(header)
    unit, edges = results.time_axis(plan["identity"])
    with files.atomically(folder / f"{name}.nc") as path, path.open("wb") as stream:
        file: Any = netcdf_file(stream, "w", version=2)
        file.createDimension("learner", len(learners))
        file.createDimension(unit, len(edges))
        file.createVariable(unit, "d", (unit,))[:] = edges
        for key, array in (columns | arrays).items():
            _add_variable(file, key, array, unit, " ".join(columns) if key in arrays else None)
        attributes = {"experiment": header.identity, "settings": values.text(header.settings)}
        for key, text in (attributes | made_by()).items():
            setattr(file, key, text)
        file.softpg_format = format_of(plan)
        file.close()
    return header


def _add_variable(file: Any, name: str, array: Array, unit: str, coordinates: str | None) -> None:
    dimensions: tuple[str, ...] = ("learner", unit)[: array.ndim]
    attributes = {} if coordinates is None else {"coordinates": coordinates}
    if array.dtype.kind == "U":
        encoded = np.char.encode(array, "utf-8")
        array = encoded.view("S1").reshape(len(array), -1)
        dimensions = ("learner", f"{name}_characters")
        file.createDimension(dimensions[1], array.shape[1])
        attributes["_Encoding"] = "utf-8"
    elif array.dtype == bool:
        array, attributes["dtype"] = array.astype(np.int8), "bool"
    elif array.dtype != np.int32:
        array = array.astype(np.float64, copy=False)
    variable = file.createVariable(name, array.dtype, dimensions)
    variable[:] = array
    for key, text in (attributes | {"crc32": _checksum(variable.data)}).items():
        setattr(variable, key, text)


def _checksum(stored: Array) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(stored).view(np.uint8).data):08x}"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Mapped, so that only what is asked for is read."""
    from scipy.io import netcdf_file

    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.filterwarnings("ignore", "Cannot close a netcdf_file")
            with netcdf_file(stream, mmap=True) as file:
                yield file
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        MemoryError,
    ) as error:
        raise ValueError(
            f"{path} is damaged, or is no block of results ({error}). "
            "Delete it, and the sweep's command will redo just those runs"
        ) from None


def _checked(file: Any, name: str) -> Array:
    variable = file.variables[name]
    if _checksum(variable.data) != variable.crc32.decode():
        raise ValueError(f"the checksum of {name} is wrong")
    array: Array = variable.data
    return array


def read_header(path: Path) -> Header:
    with _opened(path) as file:
        found = int(file.softpg_format)
        if is_readable(found):
            settings, setting = (
                json.loads(file.settings),
                _checked(file, "setting").astype(np.int64),
            )
            if not 0 <= setting.min() <= setting.max() < len(settings):
                raise ValueError("a setting is out of range")
            header = Header(
                file.experiment.decode(),
                [dict(cell) for cell in settings],
                setting,
                _checked(file, "seed").astype(np.int64),
                {key: getattr(file, key).decode() for key in made_by()},
            )
            _check_names(file, header, path)
    check_format(found, path)
    return header


def _check_names(file: Any, header: Header, path: Path) -> None:
    """Checksums cover only the values of variables."""
    if re.fullmatch("[0-9a-f]{16}", path.stem) and path.stem != name_of(header):
        raise ValueError("its settings do not match its name")
    record = json.loads(header.identity).get("record", ())
    known = results.variables(1, "final_value" in file.variables, record)
    others = file.variables.keys() - known.keys() - {"setting", "seed", "step", "episode"}
    if len(others) != len(header.settings[0]) or not known.keys() <= file.variables.keys():
        raise ValueError(f"it has the variables {', '.join(file.variables)}")


def read_rows(path: Path, name: str, rows: Array) -> Array | float:
    with _opened(path) as file:
        if name == "final_value" and name not in file.variables:
            return np.nan
        return _checked(file, name)[rows]
