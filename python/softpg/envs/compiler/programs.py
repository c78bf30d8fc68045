"""Compiling a task's functions, once for all values of its params."""

import collections
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import callconv
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from softpg.envs.compiler import loops
from softpg.envs.compiler.functions import Functions
from softpg.envs.compiler.generator import STREAM
from softpg.envs.definition import ARGUMENTS, Definition

_MOST_KEPT = 64


class Program(NamedTuple):
    addresses: dict[str, int]
    """Of each function's loop."""
    owners: list[Any]


_programs: dict[Hashable, Program] = {}


def program(definition: Definition, params: Mapping[str, Any]) -> Program:
    """A global that has changed since the last call gives a new one."""
    with global_compiler_lock:
        functions = Functions()
        copies = {name: functions.copy(x) for name, x in definition.functions.items()}
        kinds = {name: numba.typeof(value) for name, value in params.items()}
        key = functions.key, tuple(copies), tuple(kinds.items()), definition.sizes
        if key not in _programs:
            _programs[key] = _compile(functions, copies, kinds, definition)
            if len(_programs) > _MOST_KEPT:
                del _programs[next(iter(_programs))]
        return _programs[key]


def packed(params: Mapping[str, Any]) -> list[int]:
    """The words that a loop reads them from."""
    words: list[int] = []
    for value in params.values():
        if isinstance(value, np.ndarray):
            words += [value.ctypes.data, *value.shape]
        else:
            words.append(int(np.float64(value).view(np.int64) if type(value) is float else value))
    return words


def _compile(
    functions: Functions, copies: dict[str, Any], kinds: dict[str, Any], definition: Definition
) -> Program:
    sizes, result = definition.sizes, Program({}, [functions])
    names = collections.namedtuple("params", kinds)  # type: ignore[misc]
    params = types.BaseTuple.from_types(list(kinds.values()), names)
    for fault, (name, arguments) in enumerate(ARGUMENTS.items(), 1):
        if name == "legal" and name not in copies:
            continue
        known = {
            "state": types.Array(types.float64, 1, "C", readonly="out" in arguments),
            "action": types.int64,
            "rng": STREAM,
            "out": types.Array(types.boolean if name == "legal" else types.float64, 1, "C"),
            "params": params,
        }
        typed = {argument: known[argument] for argument in arguments}
        compiled = _compiled(name, copies[name], typed, functions) if name in copies else None
        out_size = {"observe": sizes.observation, "legal": sizes.actions}.get(name, 0)
        plan = loops.Plan(
            typed, fault, sizes.state, sizes.state_by_copy, out_size, sizes.first_action
        )
        result.addresses[f"{name}_loop"], library = loops.build(compiled, plan)
        result.owners.append(library)
    return result


def _compiled(name: str, function: Any, typed: dict[str, Any], functions: Functions) -> Any:
    try:
        functions.compile_declared()
        _, folded = function._compiler.fold_argument_types(list(typed.values()), {})
        function.compile(tuple(folded))
        compiled = function.overloads[tuple(folded)]
    except Exception as error:
        raise TypeError(f"Numba cannot compile {name}: {_reason(error, typed)}") from None
    _check_result(name, compiled.signature.return_type)
    if re.search(r"numba_get_\w+_random_state", compiled.library.get_llvm_str()):
        raise TypeError(
            f"{name} draws from np.random or random, which all copies would share, so that no run "
            "could be repeated. Draw from rng, in reset or step"
        )
    return compiled


def _reason(error: Exception, typed: dict[str, Any]) -> str:
    """Numba's message, without its account of its own passes."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    text = re.sub(r"(?m)^\s*(Failed in nopython mode pipeline|During: Pass).*\n?", "", text).strip()
    text = re.sub(r"(?s)There are \d+ candidate implementations:.*?(?=\nDuring: |$)", "", text)
    text = re.sub(r"\n\s*\n", "\n", text) or repr(error)
    if "of type params(" in text:
        text += f"\nparams has {', '.join(typed['params'].fields) or 'no entries'}."
    if "readonly array" in text and "setitem" in text:
        text += "\nOnly reset and step may change state, and nothing may change params or a global."
    if re.search(r"[gs]etitem\([^()]*array\([^()]*\), (\w*Tuple\([^()]*)?float64", text):
        text += "\nAn index must be an integer, as in int(state[0])."
    return text


def _check_result(name: str, kind: Any) -> None:
    if name != "step":
        if kind != types.none:
            filled = "state" if name == "reset" else "out"
            raise TypeError(f"{name} must fill {filled} in place and return nothing, got {kind}")
        return
    if isinstance(kind, types.BaseTuple) and len(kind) == 2:
        reward, terminated = map(types.unliteral, kind)
        if isinstance(reward, types.Integer | types.Float):
            if isinstance(terminated, types.Boolean | types.Integer):
                return
        elif reward == terminated == types.boolean:
            return
    raise TypeError(
        f"step must return (reward, terminated), a number and a flag, on every path; got {kind}"
    )


@intrinsic  # type: ignore[untyped-decorator]
def _propagate(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        exception = builder.inttoptr(given[0], callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, exception)
        with builder.if_then(status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(address), generate


@numba.njit  # type: ignore[untyped-decorator]
def _raise(address: int) -> None:
    _propagate(address)


def exception_at(address: int) -> BaseException:
    """What a function raised, from the address that its loop noted. Each can be read only once."""
    try:
        if address:
            _raise(address)
    except BaseException as error:
        return error.with_traceback(None)
    return RuntimeError("it raised an exception that Numba did not keep")
