"""Hashes of the user's code and data, which are the same in every process."""

import ast
import dis
import functools
import hashlib
import os
import re
import sys
import types
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import gymnasium
from joblib.hashing import NumpyHasher

from softpg.sweeps import user_code
from softpg.sweeps.user_code import UserCode

_MOST_BYTES = 2**28  # Of a data file. Beyond that, only its size counts.
_MOST_KEYS = 100


class _Hasher(NumpyHasher):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("sha1")
        self._seen: dict[int, tuple[Any, Any]] = {}

    def save(self, item: Any) -> None:
        if id(item) not in self._seen and (inside := _stand_in(item)) is not None:
            self._seen[id(item)] = item, inside  # The same list each time, which ends a cycle.
        try:
            super().save(self._seen.get(id(item), (item, item))[1])
        except RecursionError:
            raise
        except Exception:  # Such as a lock or an open file.
            super().save(type(item).__name__)


def _stand_in(item: Any) -> Any:
    """For objects whose pickles hold an address, an arbitrary order or a random state."""
    if isinstance(item, types.CodeType):
        steps = dis.get_instructions(item)
        return [item.co_varnames, [(x.opname, x.argval) for x in steps if x.opname != "NOP"]]
    if isinstance(item, Path) or (type(item) is str and item[:1] == "/" and os.path.exists(item)):
        return [
            "a folder" if os.path.isdir(item) else os.path.basename(item)
        ]  # A project may move.
    if isinstance(item, set | frozenset):
        return sorted(re.sub(r" at 0x\w+", "", repr(member)) for member in item)
    if isinstance(item, gymnasium.Space) and not user_code.is_users_module(item.__module__):
        return [repr(item)]
    if "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor):
        return [item.detach().to_dense().cpu().cdouble().numpy()]
    inside = user_code.contents(item)
    is_lambda = isinstance(item, types.FunctionType) and user_code.is_anonymous(item)
    return [inside, item.__code__] if is_lambda else inside


def of_value(value: Any) -> str:
    """A function or class counts by its name. Its code and globals are parts of their own."""
    try:
        return str(_Hasher().hash(value))[:16]
    except RecursionError:
        return type(value).__name__


def of_grid_value(value: Any) -> str:
    """There two paths are two settings, whatever they lead to."""
    return of_value(str(value).encode() if isinstance(value, Path) else value)


def of_code(code: UserCode) -> dict[str, str]:
    """The loaded functions, whatever their files hold now. Bytecode depends on Python's version."""
    return {x: of_value(part.value) for x, part in code.parts.items() if _is_code(part.value)}


def of_data(code: UserCode, plain: Container[str] = ()) -> dict[str, str]:
    """Less the ``plain`` arguments, which a plan describes."""
    return {
        name: of_value(value)
        for label, part in code.parts.items()
        if not (_is_code(part.value) or label.startswith("grid.") or label in plain)
        for name, value in _entries(label, part.value).items()
    }


def _entries(label: str, value: Any) -> dict[str, Any]:
    """A table of settings goes key by key, so that a message can name the key."""
    if type(value) is dict and len(value) <= _MOST_KEYS and all(type(x) is str for x in value):
        return {label: sorted(value)} | {f"{label}[{key!r}]": x for key, x in value.items()}
    return {label: value}


def _is_code(value: Any) -> bool:
    return isinstance(value, types.CodeType)


def of_modules(names: Iterable[str]) -> dict[str, str]:
    """Their source files. Of those, a hash leaves out comments, docstrings and a main block."""
    files = {name: user_code.file_of(name) for name in names}
    return {f"the module {x}": of_file(file) for x, file in files.items() if file.is_file()}


def _of_source(file: Path) -> str:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # An edit is under way.
        return _of_bytes(file)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_inert(statement)]
    return of_value(ast.unparse(tree))


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def of_file(file: Path) -> str:
    status = file.stat()
    return _of_file(file, status.st_mtime_ns, status.st_size)


@functools.lru_cache(1024)
def _of_file(file: Path, *version: int) -> str:
    return _of_source(file) if file.suffix == ".py" else _of_bytes(file)


def _of_bytes(file: Path) -> str:
    with file.open("rb") as stream:
        return f"{file.stat().st_size} {hashlib.sha1(stream.read(_MOST_BYTES)).hexdigest()[:16]}"
