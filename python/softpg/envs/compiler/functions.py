"""Copies of the user's functions for Numba, which check every index and hold their globals fixed."""

import contextlib
import dis
import hashlib
import pickle
import sys
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

_LIBRARIES = {"numba", "numpy", "scipy", *sys.stdlib_module_names}
# Fast maths is left out: a copy's bits would depend on whether it ran in a vector or on its own.
_KEPT_OPTIONS = ("error_model", "inline")
_OPTIONS = {
    "boundscheck": True,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class Functions:
    """Follows the helpers that functions call. Nothing is compiled until it is asked for."""

    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}
        self._marks: list[Hashable] = []
        self._declared: list[tuple[Any, list[Any]]] = []

    @property
    def key(self) -> Hashable:
        """Equal only if all the code, and every value that it reads, is equal."""
        return tuple(self._marks)

    def copy(self, function: Any) -> Any:
        """A Numba dispatcher, for a plain or a jitted function."""
        if function in self._copies:
            self._marks.append(list(self._copies).index(function))
            return self._copies[function]
        plain = getattr(function, "py_func", function)
        cells = tuple(types.CellType() for _ in plain.__closure__ or ())
        # Numba imports a function's module, and one that was sent to a worker may have none.
        scope = {"__name__": __name__, "__builtins__": plain.__builtins__}
        twin = types.FunctionType(plain.__code__, scope, None, plain.__defaults__, cells)
        twin.__kwdefaults__ = plain.__kwdefaults__
        given = getattr(function, "targetoptions", {})
        options = {name: given[name] for name in _KEPT_OPTIONS if name in given}
        options["locals"] = getattr(function, "locals", {})
        self._copies[function] = copy = numba.njit(twin, **options, **_OPTIONS)
        self._marks += [plain.__code__, repr(options)]
        self._constant([plain.__defaults__, plain.__kwdefaults__])
        self._fill(twin, plain)
        if not getattr(function, "_can_compile", True):
            self._declared.append((copy, function.nopython_signatures))
            self._marks += function.nopython_signatures
        return copy

    def compile_declared(self) -> None:
        """Helpers that were given signatures keep them, and so convert their arguments."""
        while self._declared:
            copy, signatures = self._declared.pop(0)
            for signature in signatures:
                copy.compile(signature)
            copy.disable_compile()

    def _fill(self, twin: Any, plain: Any) -> None:
        steps = list(_instructions(plain.__code__))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        if "objmode" in names:
            raise TypeError(
                f"{plain.__name__} uses objmode, but a CompiledEnv runs no Python: "
                "write a Gymnasium environment instead"
            )
        read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        for name in sorted(read & plain.__globals__.keys()):
            self._marks.append(name)
            twin.__globals__[name] = self._value(plain.__globals__[name], names)
        for cell, original in zip(twin.__closure__ or (), plain.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is empty, which Numba will report.
                cell.cell_contents = self._value(original.cell_contents, names)

    def _value(self, value: Any, names: list[str]) -> Any:
        if is_jitted(value) or (isinstance(value, types.FunctionType) and _is_helper(value)):
            return self.copy(value)
        if isinstance(value, types.ModuleType) and not _is_library(value):
            return self._module(value, names)
        return self._constant(value)

    def _module(self, module: types.ModuleType, names: list[str]) -> types.ModuleType:
        """Any name in a function may be an attribute of a module that it uses."""
        twin = types.ModuleType(module.__name__)
        for name in names:
            if name in vars(module):
                self._marks.append(name)
                others = [other for other in names if other != name]
                setattr(twin, name, self._value(vars(module)[name], others))
        return twin

    def _constant(self, value: Any) -> Any:
        try:
            self._marks.append(hashlib.sha1(pickle.dumps(value)).digest())
        except Exception:  # Such as a module. The copy keeps it alive.
            self._marks.append(id(value))
        if isinstance(value, type):  # Pickle only names it, and a notebook may define it anew.
            self._marks.append(value)
        if isinstance(value, list | np.ndarray):  # Numba reads no global list.
            with contextlib.suppress(ValueError):
                array = np.array(value)
                if array.dtype.kind in "biuf":
                    return array
        return value


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_library(module: Any) -> bool:
    """A user's file may be named like a standard module that has not been imported."""
    name = getattr(module, "__name__", "").partition(".")[0]
    file = getattr(module, "__file__", None) or sys.base_prefix
    return name in _LIBRARIES and (name not in sys.stdlib_module_names or sys.base_prefix in file)


def _is_helper(function: types.FunctionType) -> bool:
    """Whether its own body is to be compiled, and not an implementation that Numba has for it."""
    cpu_target.target_context.refresh()
    try:
        template = cpu_target.typing_context.resolve_value_type(function).templates[0]
    except ValueError:
        return not _is_library(sys.modules.get(function.__module__))
    return "register_jitable" in getattr(template, "_overload_func", template).__qualname__
