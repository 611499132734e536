"""Scratch space for each thread, far from that of the others.

A core's prefetcher runs tens of kilobytes past the end of what it works on. If another core is
writing there, each takes the lines from the other. That costs a third of the speed where they share
no cache. So unused slots, which are never touched, lie between the threads' own.
"""

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import DTypeLike, NDArray

from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.emitter import Emitter, returns
from skunsup._core.simd.jit import inline

_GAP = 2**16  # Bytes.


def empty_per_thread(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """The shape begins with the number of threads. A kernel takes its slot by `slot_of`."""
    n_threads, *slot = shape
    step = _step(math.prod(slot) * np.dtype(dtype).itemsize) if n_threads > 1 else 1
    return aligned_empty((n_threads * step, *slot), dtype)


def zeros_per_thread(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    used_slots(scratch := empty_per_thread(shape, dtype)).fill(0)
    return scratch


def used_slots(scratch: NDArray) -> NDArray:
    return scratch[:: _step(scratch.strides[0])]


def _step(n_bytes: int) -> int:
    """Small slots have short strides, and are prefetched less far. Large ones seldom end."""
    return 1 if n_bytes > 4 * _GAP else 2 + min(_GAP // (n_bytes + 1), 31)


_compiled_step = inline(_step)


def _slot_type(scratch: types.Type) -> types.Type:
    if isinstance(scratch, types.Array):
        return scratch.copy(ndim=scratch.ndim - 1)
    slots = [_slot_type(field) for field in scratch]
    return types.BaseTuple.from_types(slots, getattr(scratch, "instance_class", None))


# Without its runtime, numba lets no `@inline` function return a view.
@returns(lambda scratch, thread: _slot_type(scratch))
def slot_of(e: Emitter) -> Any:
    """slot_of(scratch, thread): of an array, or of each array in a tuple."""
    context, builder, thread = e.context, e.builder, e.cast(1, types.intp)

    def call(function: Any, kinds: tuple[types.Type, ...], *values: Any) -> Any:
        callee = context.typing_context.resolve_value_type(function)
        signature = callee.get_call_type(context.typing_context, kinds, {})
        return context.get_function(callee, signature)(builder, values)

    def take(kind: types.Type, scratch: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            fields = map(take, kind, cgutils.unpack_tuple(builder, scratch))
            return context.make_tuple(builder, _slot_type(kind), list(fields))
        strides = context.make_array(kind)(context, builder, scratch).strides
        step = call(_compiled_step, (types.intp,), builder.extract_value(strides, 0))
        return call(operator.getitem, (kind, types.intp), scratch, builder.mul(thread, step))

    return take(e.types[0], e.values[0])
