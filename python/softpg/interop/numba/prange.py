"""Errors inside ``prange`` reach the caller.

Numba raises one in the worker thread, where it is lost, and returns with the loop half done. It has
no hook for this, so two of its code generators are wrapped. Loops that do not call softpg are left alone.
"""

from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.np.ufunc.wrappers import _GufuncWrapper
from numba.parfors import parfor_lowering

_STATUS = ir.LiteralStructType([callconv.errcode_t, callconv.excinfo_ptr_t])
_numbas_body = _GufuncWrapper.gen_loop_body
_numbas_launch = parfor_lowering.call_parallel_gufunc


def _calls_softpg(compiled: Any) -> bool:
    return "@softpg_" in compiled.library.get_llvm_str()


def _body(self: Any, builder: Any, pyapi: Any, function: Any, arguments: Any) -> tuple[Any, Any]:
    """A worker's share of a loop. The first to fail leaves its status at the ``data`` pointer."""
    if not (self.is_parfors and _calls_softpg(self.cres)):
        return _numbas_body(self, builder, pyapi, function, arguments)
    status, _ = self.call_conv.call_function(
        builder, function, self.signature.return_type, self.signature.args, arguments
    )
    with builder.if_then(status.is_error, likely=False):
        slot = builder.bitcast(builder.function.args[3], _STATUS.as_pointer())
        code, exception = (cgutils.gep_inbounds(builder, slot, 0, field) for field in (0, 1))
        swap = builder.cmpxchg(code, callconv.RETCODE_OK, status.code, "monotonic")
        with builder.if_then(builder.extract_value(swap, 1)):
            builder.store(status.excinfoptr, exception)
    return status.code, status.is_error


def _launch(lowerer: Any, compiled: Any, *arguments: Any) -> None:
    """Runs a loop with a slot for that status as its ``data``, and raises what is left there."""
    if not _calls_softpg(compiled):
        _numbas_launch(lowerer, compiled, *arguments)
        return
    builder, convention = lowerer.builder, lowerer.context.call_conv
    slot = cgutils.alloca_once_value(builder, _STATUS(None))
    data = builder.bitcast(slot, cgutils.voidptr_t)
    _numbas_launch(lowerer, compiled, *arguments)
    call = next(
        each
        for each in reversed(builder.block.instructions)
        if isinstance(each, ir.CallInstr) and "__gufunc__" in each.callee.name
    )
    call.replace_usage(call.args[3], data)
    status = convention._get_return_status(
        builder, *cgutils.unpack_tuple(builder, builder.load(slot))
    )
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)


_GufuncWrapper.gen_loop_body = _body
parfor_lowering.call_parallel_gufunc = _launch
