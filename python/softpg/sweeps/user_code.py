"""Finding the user's own code and data that a request reaches.

Pickle does the traversal. It stops at a function or class, and what that refers to is listed here.
"""

import contextlib
import dis
import functools
import pickle
import site
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from softpg.sweeps import shared_state


class Part(NamedTuple):
    value: Any
    owner: Any = None
    """The module or class that holds the value, if any."""
    name: str = ""
    scope: Mapping[str, Any] | None = None
    """Where the name is bound, which for a script that was sent to a worker is no module."""


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), site.getusersitepackages()]
    folders += [*site.getsitepackages(), str(Path(__file__).parents[1])]
    return tuple(f"{folder}/" for folder in folders)


def is_users_file(path: str) -> bool:
    return not (path.startswith(_libraries()) or "/site-packages/" in path)


def is_users_module(name: object) -> bool:
    """A script or notebook, a module outside the installed packages, or one that was unloaded."""
    if name == "__main__" or name not in sys.modules:
        return isinstance(name, str)
    file = vars(sys.modules[str(name)]).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and is_users_file(file)


def file_of(module: str) -> Path:
    return Path(vars(sys.modules[module])["__file__"])


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def contents(item: Any) -> Any:
    """What stands for an object that pickle would only name, or cannot read. Otherwise None."""
    if isinstance(item, types.FunctionType):
        cells = [_held_by(cell) for cell in item.__closure__ or ()]
        return [item.__qualname__, cells, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, type | types.ModuleType):
        return [getattr(item, "__qualname__", item.__name__)]
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, functools.cached_property | staticmethod | classmethod):
        return [getattr(item, "func", None) or item.__wrapped__]  # type: ignore[union-attr]
    if isinstance(item, EnvSpec):
        return [maker_of(item), item.kwargs, item.max_episode_steps, item.additional_wrappers]
    if shared_state.is_generator(item):
        return [type(item).__name__]
    wrapped = getattr(item, "__dict__", {}).get("__wrapped__") if callable(item) else None
    return None if wrapped is None else [wrapped]  # Such as a cached or compiled function.


def _held_by(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents


def maker_of(spec: EnvSpec) -> Any:
    """A spec's entry point, loaded if it is the user's."""
    maker = spec.entry_point
    if isinstance(maker, str):
        module = maker.partition(":")[0]
        if module in sys.modules and is_users_module(module):
            return load_env_creator(maker)
    return maker


class _Traversal(pickle.Pickler):
    """Goes through any object, and keeps only a checksum."""

    def __init__(self) -> None:
        self.checksum = 0
        super().__init__(self, 5, buffer_callback=lambda buffer: self.write(buffer.raw()))

    def write(self, data: Any) -> None:
        self.checksum = zlib.crc32(data, self.checksum)

    def reducer_override(self, item: Any) -> Any:
        if item is int:
            return NotImplemented
        self._visit(item)
        if (inside := contents(item)) is not None:
            return int, (), inside
        try:
            reduced = item.__reduce_ex__(5)
        except Exception:
            return int, ()
        return (int, ()) if isinstance(reduced, str) else reduced

    def _visit(self, item: Any) -> None:
        pass


class UserCode(_Traversal):
    """Each function, global and class attribute of the user's that some named values reach."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        super().__init__()
        self.parts: dict[str, Part] = {}
        """By a name for messages. A function's value is its code."""
        self.modules: dict[str, types.ModuleType] = {}
        self.generators: dict[str, Any] = {}
        self._waiting: list[str] = []
        for label, value in roots.items():
            self._add(label, Part(value))
        for label in self._waiting:  # It grows on the way.
            self._label = label
            with contextlib.suppress(Exception):  # Such as a structure too deep for pickle.
                self.dump(self.parts[self._label].value)

    def state(self) -> int:
        """A number that changes when code in this process changes any of the parts."""
        traversal = _Traversal()
        for value, _, name, scope in self.parts.values():
            with contextlib.suppress(Exception):
                traversal.dump(value if scope is None else scope.get(name))
        return traversal.checksum

    def _visit(self, item: Any) -> None:
        if isinstance(item, types.FunctionType):
            if is_users_module(item.__globals__.get("__name__", "__main__")):
                self._add_function(item)
        elif isinstance(item, type):
            if is_users_module(item.__module__):
                self._add_class(item)
        elif isinstance(item, types.ModuleType):
            self._add_module(item.__name__)
        elif shared_state.is_generator(item):
            self.generators[_unused(self._label, self.generators)] = item

    def _add(self, label: str, part: Part) -> None:
        if label not in self.parts or self.parts[label].value is not part.value:
            label = _unused(label, self.parts)
            self.parts[label] = part
            self._waiting.append(label)

    def _add_module(self, name: str) -> None:
        if (
            name not in ("__main__", *self.modules)
            and name in sys.modules
            and is_users_module(name)
        ):
            self.modules[name] = sys.modules[name]
            for value in list(vars(sys.modules[name]).values()):
                if isinstance(value, types.ModuleType):
                    self._add_module(value.__name__)

    def _add_class(self, kind: type) -> None:
        self._add_module(kind.__module__)
        name = _qualified(kind.__module__, kind.__qualname__)
        members = {
            key: value
            for key, value in vars(kind).items()
            if isinstance(value, types.FunctionType) or not key.startswith(("__", "_abc_"))
        }
        self._add(f"the class {name}", Part([kind.__bases__, sorted(members)]))
        for key, value in members.items():
            self._add(f"{name}.{key}", Part(value, kind, key, vars(kind)))

    def _add_function(self, function: types.FunctionType) -> None:
        module, code = function.__globals__.get("__name__", "__main__"), function.__code__
        self._add_module(module)
        if not is_anonymous(function):
            self._add(f"the code of {_qualified(module, code.co_qualname)}", Part(code))
        steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
        names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
        for step in steps:
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._add_global(function.__globals__, step.argval, names)
            elif step.opname == "IMPORT_NAME" and step.argval in sys.modules:
                self._add_attributes(sys.modules[step.argval], names)
            elif isinstance(step.argval, str) and step.argval in gymnasium.registry:
                self._add(f"the id {step.argval}", Part(gymnasium.registry[step.argval]))

    def _add_global(self, scope: dict[str, Any], name: str, names: Mapping[str, None]) -> None:
        if name not in scope:
            return
        module, value = scope.get("__name__", "__main__"), scope[name]
        if isinstance(value, types.ModuleType):
            self._add_attributes(value, names)
        elif not name.startswith("__"):
            self._add(_qualified(module, name), Part(value, self.modules.get(module), name, scope))

    def _add_attributes(self, module: types.ModuleType, names: Mapping[str, None]) -> None:
        """Any name in a function may be an attribute of a module that it uses."""
        self._add_module(module.__name__)
        for name in names if module.__name__ in self.modules else ():
            self._add_global(vars(module), name, {key: None for key in names if key != name})


def is_anonymous(function: types.FunctionType) -> bool:
    """Lambdas share a name, so each one's code counts as a part of whatever holds it."""
    return function.__code__.co_name == "<lambda>"


def _qualified(module: str, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _unused(label: str, taken: Mapping[str, Any]) -> str:
    return label if label not in taken else f"{label} ({sum(x.startswith(label) for x in taken)})"
