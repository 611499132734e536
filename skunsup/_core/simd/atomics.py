"""What kernels need to hand work to other threads: atomic integers, and calls by address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skunsup._core.simd.emitter import INT64, Emitter, returns

_TASK = types.none(types.int64, types.int64, types.int64, types.int64)


def _entry(e: Emitter) -> Any:
    return e.pointer([e.cast(1, types.intp)], INT64(1))


@returns(lambda array, index: types.int64)
def atomic_load(e: Emitter) -> Any:
    """atomic_load(array, index), of an int64 array. Later reads and writes stay after it."""
    return e.builder.load_atomic(_entry(e), "seq_cst", 8)


@returns(lambda array, index, value: types.none)
def atomic_store(e: Emitter) -> Any:
    """atomic_store(array, index, value). Earlier reads and writes stay before it."""
    e.builder.store_atomic(e.cast(2, types.int64), _entry(e), "release", 8)
    return e.context.get_dummy_value()


@returns(lambda array, index, value: types.int64)
def atomic_add(e: Emitter) -> Any:
    """atomic_add(array, index, value): it returns the old value."""
    return e.builder.atomic_rmw("add", _entry(e), e.cast(2, types.int64), "seq_cst")


@returns(lambda array, index, old, new: types.boolean)
def compare_and_swap(e: Emitter) -> Any:
    """compare_and_swap(array, index, old, new): whether the entry was `old`, and is now `new`."""
    old, new = e.cast(2, types.int64), e.cast(3, types.int64)
    return e.builder.extract_value(e.builder.cmpxchg(_entry(e), old, new, "seq_cst"), 1)


@returns(lambda args: types.int64)
def address_of(e: Emitter) -> Any:
    """address_of(args): of a copy of a tuple, which lasts until the caller returns."""
    return e.builder.ptrtoint(cgutils.alloca_once_value(e.builder, e.values[0]), INT64)


@returns(lambda function, args: types.int64)
def task_address(e: Emitter) -> Any:
    """task_address(function, args): of `function(start, stop, thread, *args)`, for these types."""
    context, (function_type, args_type) = e.context, e.types
    call = function_type.get_call_type(context.typing_context, (*_TASK.args[1:], *args_type), {})
    task = ir.Function(e.builder.module, _task_type(e), e.builder.module.get_unique_name("task"))
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    address, *limits = context.call_conv.get_arguments(task)
    args = builder.load(builder.inttoptr(address, e.values[1].type.as_pointer()))
    context.get_function(function_type, call)(
        builder, [*limits, *cgutils.unpack_tuple(builder, args)]
    )
    builder.ret(task.ftype.return_type(0))
    return e.builder.ptrtoint(task, INT64)


@returns(lambda code, args, start, stop, thread: types.boolean)
def call_task(e: Emitter) -> Any:
    """call_task(code, args, start, stop, thread), by addresses: whether it raised an error."""
    code, *values = (e.cast(position, types.int64) for position in range(5))
    task = e.builder.inttoptr(code, _task_type(e).as_pointer())
    # numba's functions first take the places for their result and their error, and return a code.
    places = [cgutils.alloca_once(e.builder, kind.pointee) for kind in _task_type(e).args[:2]]
    status = e.builder.call(task, [*places, *values])
    return e.builder.icmp_signed("!=", status, status.type(0))


def _task_type(e: Emitter) -> Any:
    return e.context.call_conv.get_function_type(_TASK.return_type, _TASK.args)
