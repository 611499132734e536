"""The vector type, and the means to define a function for kernels by its LLVM instructions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global, signature
from numba.extending import models, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# See pairs.py. A target that names no features, such as "generic", counts as having none.
HAS_PAIR_PRODUCTS = {16: "+sse4.2", 32: "+avx2", 64: "+avx512bw"}[REGISTER_BYTES] in _FEATURES

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def vector_like(like: types.Type) -> Vector:
    if isinstance(like, Vector):
        return like
    dtype = getattr(like, "dtype", like)
    return Vector(dtype, 8 * REGISTER_BYTES // dtype.bitwidth)


def first_vector(*operands: types.Type) -> Vector:
    return next(operand for operand in operands if isinstance(operand, Vector))


class Emitter:
    """Writes the instructions of one call, whose arguments have `types` and `values`."""

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        call: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = call.args, values, call.return_type

    def llvm(self, numba_type: types.Type) -> ir.Type:
        return self.context.get_value_type(numba_type)

    def cast(self, position: int, target: types.Type) -> ir.Value:
        """An argument as `target`: scalars are broadcast, and lanes are converted."""
        value, source = self.values[position], self.types[position]
        if not isinstance(target, Vector):
            return self.context.cast(self.builder, value, source, target)
        if isinstance(source, Vector):
            return self.convert(value, source.dtype, target)
        return self.broadcast(self.cast(position, target.dtype), target.lanes)

    def operands(self) -> list[ir.Value]:
        vector = first_vector(*self.types)
        return [self.cast(position, vector) for position in range(len(self.values))]

    def convert(self, value: ir.Value, old: types.Type, target: Vector) -> ir.Value:
        new = target.dtype
        if old == new:
            return value
        if isinstance(old, types.Float) != isinstance(new, types.Float):
            instruction = "fptosi" if isinstance(old, types.Float) else "sitofp"
        elif isinstance(old, types.Float):
            instruction = "fpext" if new.bitwidth > old.bitwidth else "fptrunc"
        else:
            instruction = "sext" if new.bitwidth > old.bitwidth else "trunc"
        return getattr(self.builder, instruction)(value, self.llvm(target))

    def shuffle(self, value: ir.Value, order: Sequence[int], second: ir.Value = None) -> ir.Value:
        positions = ir.VectorType(INT32, len(order))([*order])
        return self.builder.shuffle_vector(value, second or value, positions)

    def broadcast(self, scalar: ir.Value, lanes: int) -> ir.Value:
        single = ir.VectorType(scalar.type, 1)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(single, scalar, INT32(0)), [0] * lanes)

    def call(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def math(self, name: str) -> ir.Value:
        return self.call(
            f"{name}.{llvm_suffix(self.result)}", self.llvm(self.result), *self.operands()
        )

    def compare(self, symbol: str, x: ir.Value, y: ir.Value) -> ir.Value:
        if isinstance(x.type.element, ir.IntType):
            return self.builder.icmp_signed(symbol, x, y)
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return compare(symbol, x, y)

    def pick(self, symbol: str, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.builder.select(self.compare(symbol, x, y), x, y)

    def add(self, x: ir.Value, y: ir.Value) -> ir.Value:
        integers = isinstance(x.type.element, ir.IntType)
        return self.builder.add(x, y) if integers else self.builder.fadd(x, y)

    def address(self, stored: Vector, count: ir.Value, down: int = 0) -> ir.Value:
        """Where `count` lanes start, for a call whose first arguments are an array and an index."""
        context, builder, index_type = self.context, self.builder, self.types[1]
        if isinstance(index_type, types.BaseTuple):
            parts = zip(cgutils.unpack_tuple(builder, self.values[1]), index_type, strict=True)
            index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
        else:
            index = [self.cast(1, types.intp)]
        index[0] = builder.add(index[0], INT64(down))
        return builder.bitcast(self.pointer(index, count), self.llvm(stored).as_pointer())

    @functools.cached_property
    def array(self) -> tuple[ir.Value, list[ir.Value], list[ir.Value]]:
        """The first argument's data, shape and strides, read straight from its value."""
        model = self.context.data_model_manager[self.types[0]]
        data, *sizes = (
            model.get(self.builder, self.values[0], f) for f in ("data", "shape", "strides")
        )
        return data, *(cgutils.unpack_tuple(self.builder, size) for size in sizes)

    def pointer(self, index: list[ir.Value], count: ir.Value) -> ir.Value:
        context, builder, (data, shape, strides) = self.context, self.builder, self.array
        if context.enable_boundscheck:
            last = [*index[:-1], builder.add(index[-1], builder.sub(count, INT64(1)))]
            with builder.if_then(builder.icmp_signed(">", count, INT64(0))):
                for position, size in zip(index + last, shape * 2, strict=True):
                    cgutils.do_boundscheck(context, builder, position, size)
        layout = self.types[0].layout
        return cgutils.get_item_pointer2(context, builder, data, shape, strides, layout, index)

    def partial_access(
        self, stored: Vector, whole: Callable[..., ir.Value], masked: Callable[..., ir.Value]
    ) -> list[tuple[ir.Value, ir.Block]]:
        """Emit `whole(address)` or `masked(address, mask)`, by the call's count of lanes.

        A mask would serve for both, but AMD's processors prefetch nothing for a masked access, and
        NEON takes it lane by lane. Return each branch's result and block.
        """
        builder, count, lanes = self.builder, self.cast(2, types.intp), INT64(stored.lanes)
        is_whole, results = builder.icmp_signed(">=", count, lanes), []
        address = self.address(stored, builder.select(is_whole, lanes, count))
        with builder.if_else(is_whole) as (then, otherwise):
            with then:
                results.append((whole(address), builder.block))
            with otherwise:
                limit = self.broadcast(builder.trunc(count, INT32), stored.lanes)
                mask = builder.icmp_signed("<", limit.type([*range(stored.lanes)]), limit)
                results.append((masked(address, mask), builder.block))
        return results


def llvm_suffix(vector: Vector) -> str:
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.lanes}{kind}{vector.dtype.bitwidth}"


def register(
    function: object,
    result: Callable[..., types.Type],
    emit: Callable[[Emitter], ir.Value],
    *patterns: tuple[type, ...],
) -> None:
    """Teach numba `function`. This compiles many times faster than an `overload` would."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Sequence[types.Type], kws: object) -> Signature | None:
            args = [types.unliteral(arg) for arg in args]
            if not patterns or any(isinstance(arg, Vector) for arg in args):
                return signature(result(*args), *args)
            return None

    infer_global(function, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lambda *call: emit(Emitter(*call)))


def returns(result: Callable[..., Any]) -> Callable[[Callable[[Emitter], Any]], Any]:
    """Define a function for kernels from the type of its result and the code to emit."""

    def define(emit: Callable[[Emitter], Any]) -> Any:
        register(emit, result, emit)
        return emit

    return define
