"""SIMD vectors for kernels. LLVM lowers them to AVX-512, AVX2, SSE or NEON.

Vectors take `+ - * /`, `abs` and comparisons, with each other or with scalars. Comparisons give
masks, which take `& | ~`. Where a function asks for `like`, it takes a vector, or else an array, a
scalar or a type such as `np.float32`, which stand for one register of that type. An `index` is an
integer or a tuple, into an array whose last axis is contiguous. It does not wrap around.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import models, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _like(like: Any) -> Vector:
    if isinstance(like, Vector):
        return like
    dtype = getattr(like, "dtype", like)
    return Vector(dtype, 8 * REGISTER_BYTES // dtype.bitwidth)


def _first_vector(*operands: Any) -> Vector:
    return next(operand for operand in operands if isinstance(operand, Vector))


class _Emitter:
    """Writes the instructions of one call, whose arguments have `types` and `values`."""

    def __init__(self, context: Any, builder: Any, call: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = call.args, values, call.return_type

    def llvm(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def cast(self, position: int, target: Any) -> Any:
        """An argument as `target`: scalars are broadcast, and lanes are converted."""
        value, source = self.values[position], self.types[position]
        if not isinstance(target, Vector):
            return self.context.cast(self.builder, value, source, target)
        if isinstance(source, Vector):
            return self.convert(value, source.dtype, target)
        return self.broadcast(self.cast(position, target.dtype), target.lanes)

    def operands(self) -> list[Any]:
        vector = _first_vector(*self.types)
        return [self.cast(position, vector) for position in range(len(self.values))]

    def convert(self, value: Any, old: Any, target: Vector) -> Any:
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

    def shuffle(self, value: Any, order: Any, second: Any = None) -> Any:
        positions = ir.VectorType(_INT32, len(order))([*order])
        return self.builder.shuffle_vector(value, second or value, positions)

    def broadcast(self, scalar: Any, lanes: int) -> Any:
        single = ir.VectorType(scalar.type, 1)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(single, scalar, _INT32(0)), [0] * lanes)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def math(self, name: str) -> Any:
        return self.call(f"{name}.{_suffix(self.result)}", self.llvm(self.result), *self.operands())

    def compare(self, symbol: str, x: Any, y: Any) -> Any:
        if isinstance(x.type.element, ir.IntType):
            return self.builder.icmp_signed(symbol, x, y)
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return compare(symbol, x, y)

    def pick(self, symbol: str, x: Any, y: Any) -> Any:
        return self.builder.select(self.compare(symbol, x, y), x, y)

    def add(self, x: Any, y: Any) -> Any:
        integers = isinstance(x.type.element, ir.IntType)
        return self.builder.add(x, y) if integers else self.builder.fadd(x, y)

    def address(self, stored: Vector, count: Any, down: int = 0) -> Any:
        """Where `count` lanes start, for a call whose first arguments are an array and an index."""
        context, builder, index_type = self.context, self.builder, self.types[1]
        if isinstance(index_type, types.BaseTuple):
            parts = zip(cgutils.unpack_tuple(builder, self.values[1]), index_type, strict=True)
            index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
        else:
            index = [self.cast(1, types.intp)]
        index[0] = builder.add(index[0], _INT64(down))
        return builder.bitcast(self.pointer(index, count), self.llvm(stored).as_pointer())

    @functools.cached_property
    def array(self) -> tuple[Any, list[Any], list[Any]]:
        """The first argument's data, shape and strides, read straight from its value."""
        model = self.context.data_model_manager[self.types[0]]
        data, *sizes = (
            model.get(self.builder, self.values[0], f) for f in ("data", "shape", "strides")
        )
        return data, *(cgutils.unpack_tuple(self.builder, size) for size in sizes)

    def pointer(self, index: list[Any], count: Any) -> Any:
        context, builder, (data, shape, strides) = self.context, self.builder, self.array
        if context.enable_boundscheck:
            last = [*index[:-1], builder.add(index[-1], builder.sub(count, _INT64(1)))]
            with builder.if_then(builder.icmp_signed(">", count, _INT64(0))):
                for position, size in zip(index + last, shape * 2, strict=True):
                    cgutils.do_boundscheck(context, builder, position, size)
        layout = self.types[0].layout
        return cgutils.get_item_pointer2(context, builder, data, shape, strides, layout, index)

    def partial_access(self, stored: Vector, whole: Any, masked: Any) -> list[tuple[Any, Any]]:
        """Emit `whole(address)` or `masked(address, mask)`, by the call's count of lanes.

        A mask would serve for both, but AMD's processors prefetch nothing for a masked access, and
        NEON takes it lane by lane. Return each branch's result and block.
        """
        builder, count, lanes = self.builder, self.cast(2, types.intp), _INT64(stored.lanes)
        is_whole, results = builder.icmp_signed(">=", count, lanes), []
        address = self.address(stored, builder.select(is_whole, lanes, count))
        with builder.if_else(is_whole) as (then, otherwise):
            with then:
                results.append((whole(address), builder.block))
            with otherwise:
                limit = self.broadcast(builder.trunc(count, _INT32), stored.lanes)
                mask = builder.icmp_signed("<", limit.type([*range(stored.lanes)]), limit)
                results.append((masked(address, mask), builder.block))
        return results


def _suffix(vector: Vector) -> str:
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"v{vector.lanes}{kind}{vector.dtype.bitwidth}"


def _register(function: Any, result: Any, emit: Any, *patterns: tuple[Any, ...]) -> None:
    """Teach numba `function`. This compiles many times faster than an `overload` would."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            args = [types.unliteral(arg) for arg in args]
            if not patterns or any(isinstance(arg, Vector) for arg in args):
                return signature(result(*args), *args)
            return None

    infer_global(function, types.Function(Template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lambda *call: emit(_Emitter(*call)))


def _returns(result: Callable[..., Any]) -> Callable[[Callable[[_Emitter], Any]], Any]:
    """Define a function for kernels from the type of its result and the code to emit."""

    def define(emit: Callable[[_Emitter], Any]) -> Any:
        _register(emit, result, emit)
        return emit

    return define


@_returns(lambda like: types.intp)
def lanes(e: _Emitter) -> Any:
    """lanes(like): how many lanes it has, as a compile-time constant."""
    return _INT64(_like(e.types[0]).lanes)


@_returns(lambda like: types.boolean)
def is_single(e: _Emitter) -> Any:
    """is_single(like): whether its lanes have 32 bits, as a compile-time constant."""
    return ir.IntType(1)(_like(e.types[0]).dtype.bitwidth == 32)


@_returns(lambda like: Vector(_like(like).dtype, 2 * _like(like).lanes))
def wide(e: _Emitter) -> Any:
    """wide(like): zeros in twice the lanes. Two registers a value unroll a loop for free."""
    return e.llvm(e.result)(None)


@_returns(lambda like, value: _like(like))
def splat(e: _Emitter) -> Any:
    """splat(like, value): a scalar in every lane."""
    return e.cast(1, e.result)


@_returns(_like)
def iota(e: _Emitter) -> Any:
    """iota(like): 0, 1, 2, ..."""
    return e.llvm(e.result)([*range(e.result.lanes)])


@_returns(lambda x, dtype: Vector(getattr(dtype, "dtype", dtype), x.lanes))
def convert(e: _Emitter) -> Any:
    """convert(x, like): the same lanes in another type."""
    return e.cast(0, e.result)


@_returns(lambda array, index, like=None: _like(like or array))
def load(e: _Emitter) -> Any:
    """load(array, index[, like]): consecutive entries, converted to `like`."""
    stored = Vector(e.types[0].dtype, e.result.lanes)
    value = e.builder.load(e.address(stored, _INT64(stored.lanes)), align=1)
    return e.convert(value, stored.dtype, e.result)


@_returns(lambda array, index, count, like=None: _like(like or array))
def load_first(e: _Emitter) -> Any:
    """load_first(array, index, count[, like]): at most `count` entries, then zeros."""
    stored = Vector(e.types[0].dtype, e.result.lanes)
    kind, name = e.llvm(stored), f"masked.load.{_suffix(stored)}.p0"
    branches = e.partial_access(
        stored,
        lambda address: e.builder.load(address, align=1),
        lambda address, mask: e.call(name, kind, address, _INT32(1), mask, kind(None)),
    )
    value = e.builder.phi(kind)
    for branch in branches:
        value.add_incoming(*branch)
    return e.convert(value, stored.dtype, e.result)


@_returns(lambda array, index, x: types.none)
def store(e: _Emitter) -> Any:
    """store(array, index, x): all lanes, converted to the array's type."""
    stored = Vector(e.types[0].dtype, e.types[2].lanes)
    e.builder.store(e.cast(2, stored), e.address(stored, _INT64(stored.lanes)), align=1)
    return e.context.get_dummy_value()


@_returns(lambda array, index, count, x: types.none)
def store_first(e: _Emitter) -> Any:
    """store_first(array, index, count, x): at most `count` lanes."""
    stored = Vector(e.types[0].dtype, e.types[3].lanes)
    x, name = e.cast(3, stored), f"masked.store.{_suffix(stored)}.p0"
    e.partial_access(
        stored,
        lambda address: e.builder.store(x, address, align=1),
        lambda address, mask: e.call(name, ir.VoidType(), x, address, _INT32(1), mask),
    )
    return e.context.get_dummy_value()


@_returns(lambda array, index: types.UniTuple(_like(array), _like(array).lanes))
def load_transposed(e: _Emitter) -> Any:
    """load_transposed(array, (i, j)): the columns of the square of one register's side there."""
    vector, n = e.result.dtype, e.result.count
    rows = [e.builder.load(e.address(vector, _INT64(n), down), align=1) for down in range(n)]
    # Shuffles within 16 bytes, and of whole 16 bytes, are the cheap ones on every processor.
    m = 128 // vector.dtype.bitwidth
    zips = [[i - i % m + h + i % m // 2 + n * (i % 2) for i in range(n)] for h in (0, m // 2)]
    unzips = [[2 * i - i % m + h for i in range(n)] for h in (0, m)]
    for first in range(0, n, m):
        for _ in range(m.bit_length() - 1):
            pairs = [(rows[i], rows[i + m // 2]) for i in range(first, first + m // 2)]
            rows[first : first + m] = [e.shuffle(x, order, y) for x, y in pairs for order in zips]
    for first in range(m):
        for _ in range((n // m).bit_length() - 1):
            pairs = [(rows[i], rows[i + m]) for i in range(first, n, 2 * m)]
            rows[first::m] = [e.shuffle(x, order, y) for order in unzips for x, y in pairs]
    return e.context.make_tuple(e.builder, e.result, rows)


@_returns(lambda array, index, vectors: types.none)
def store_rows(e: _Emitter) -> Any:
    """store_rows(array, (i, j), vectors): a tuple of vectors of the array's type, one to a row."""
    vector = e.types[2].dtype
    for down, row in enumerate(cgutils.unpack_tuple(e.builder, e.values[2])):
        e.builder.store(row, e.address(vector, _INT64(vector.lanes), down), align=1)
    return e.context.get_dummy_value()


@_returns(lambda array, indices: Vector(array.dtype, indices.lanes))
def gather(e: _Emitter) -> Any:
    """gather(array, indices): the entries of a 1-D array at a vector of integers."""
    result, indices = e.llvm(e.result)(ir.Undefined), e.cast(1, Vector(types.intp, e.result.lanes))
    for position in map(_INT32, range(e.result.lanes)):
        index = [e.builder.extract_element(indices, position)]
        value = e.builder.load(e.pointer(index, _INT64(1)))
        result = e.builder.insert_element(result, value, position)
    return result


@_returns(lambda indices, start, table: types.UniTuple(_like(table.dtype.underlying_float), 2))
def gather_pairs(e: _Emitter) -> Any:
    """gather_pairs(indices, start, table): the real and imaginary parts of complex64 entries.

    It reads one index for each lane. One load for two floats beats the processor's own gathers.
    """
    context, builder, vector, table_type = e.context, e.builder, e.result.dtype, e.types[2]
    listed = e.address(Vector(e.types[0].dtype, 1), _INT64(vector.lanes))
    table = context.make_array(table_type)(context, builder, e.values[2])
    pairs = e.llvm(Vector(types.float64, vector.lanes))(ir.Undefined)
    for i in map(_INT32, range(vector.lanes)):
        index = builder.load(builder.gep(listed, [i]), align=1)
        index = builder.zext(builder.extract_element(index, _INT32(0)), _INT64)
        pointer = cgutils.get_item_pointer(
            context, builder, table_type, table, [index], boundscheck=context.enable_boundscheck
        )
        pair = builder.load(builder.bitcast(pointer, pairs.type.element.as_pointer()), align=1)
        pairs = builder.insert_element(pairs, pair, i)
    both = builder.bitcast(pairs, e.llvm(Vector(vector.dtype, 2 * vector.lanes)))
    parts = [e.shuffle(both, range(part, 2 * vector.lanes, 2)) for part in (0, 1)]
    return context.make_tuple(builder, e.result, parts)


@_returns(lambda array, index: types.none)
def prefetch(e: _Emitter) -> Any:
    """prefetch(array, index): start to bring an entry into the cache. Any index is safe."""
    address = e.address(_like(e.types[0]), _INT64(0))
    address = e.builder.bitcast(address, cgutils.voidptr_t)
    e.call("prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))
    return e.context.get_dummy_value()


@_returns(lambda array, index: array.dtype)
def peek(e: _Emitter) -> Any:
    """peek(array, index): an integer that another thread may write, read afresh each time."""
    return e.builder.load_atomic(e.pointer([e.cast(1, types.intp)], _INT64(1)), "monotonic", 8)


@_returns(_first_vector)
def fma(e: _Emitter) -> Any:
    """fma(x, y, z): x * y + z."""
    return e.math("fmuladd")


@_returns(_first_vector)
def sqrt(e: _Emitter) -> Any:
    return e.math("sqrt")


@_returns(_first_vector)
def rough_reciprocal(e: _Emitter) -> Any:
    """rough_reciprocal(x): 1 / x to 14 bits or more, for a `wide` float32 vector."""
    x = e.values[0]
    if REGISTER_BYTES < 64:
        return e.builder.fdiv(x.type(1.0), x)
    halves = [e.shuffle(x, range(first, first + 16)) for first in (0, 16)]
    kind, every_lane = halves[0].type, ir.IntType(16)(-1)
    low, high = (e.call("x86.avx512.rcp14.ps.512", kind, h, kind(None), every_lane) for h in halves)
    return e.shuffle(low, range(32), high)


@_returns(_first_vector)
def floor(e: _Emitter) -> Any:
    return e.math("floor")


@_returns(_first_vector)
def minimum(e: _Emitter) -> Any:
    """minimum(x, y): y where either is NaN."""
    return e.pick("<", *e.operands())


@_returns(_first_vector)
def maximum(e: _Emitter) -> Any:
    """maximum(x, y): y where either is NaN."""
    return e.pick(">", *e.operands())


@_returns(lambda mask, x, y: _first_vector(x, y))
def where(e: _Emitter) -> Any:
    """where(mask, x, y): one of x and y may be a scalar."""
    return e.builder.select(e.values[0], e.cast(1, e.result), e.cast(2, e.result))


def _reduction(combine: Callable[[_Emitter, Any, Any], Any]) -> Any:
    @_returns(lambda x: x.dtype)
    def reduce(e: _Emitter) -> Any:
        x = e.values[0]
        while half := x.type.count // 2:
            x = combine(e, e.shuffle(x, range(half)), e.shuffle(x, range(half, 2 * half)))
        return e.builder.extract_element(x, _INT32(0))

    return reduce


total = _reduction(_Emitter.add)
smallest = _reduction(lambda e, x, y: e.pick("<", x, y))
largest = _reduction(lambda e, x, y: e.pick(">", x, y))


@_returns(lambda mask: types.int64)
def bits(e: _Emitter) -> Any:
    """bits(mask): an integer whose bit i is lane i. It is zero where no lane is set."""
    return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(e.types[0].lanes)), _INT64)


@_returns(lambda integer: types.int64)
def lowest_bit(e: _Emitter) -> Any:
    """lowest_bit(integer): its position. `integer &= integer - 1` then clears it."""
    return e.builder.cttz(e.cast(0, types.int64), cgutils.false_bit)


def _float_format(x: Vector) -> tuple[Vector, int, int]:
    """The integer vector of the same size, the bits of the mantissa and the exponent's bias."""
    if x.dtype == types.float32:
        return Vector(types.int32, x.lanes), 23, 127
    return Vector(types.int64, x.lanes), 52, 1023


@_returns(_first_vector)
def power_of_two(e: _Emitter) -> Any:
    """power_of_two(n): 2 ** n, for whole floats n in the range of normal numbers."""
    integers, mantissa, bias = _float_format(e.result)
    biased = e.builder.add(e.cast(0, integers), e.llvm(integers)(bias))
    return e.builder.bitcast(e.builder.shl(biased, biased.type(mantissa)), e.llvm(e.result))


@_returns(_first_vector)
def exponent(e: _Emitter) -> Any:
    """exponent(x): floor(log2(x)), for positive normal x."""
    integers, mantissa, bias = _float_format(e.result)
    raw = e.builder.bitcast(e.values[0], e.llvm(integers))
    unbiased = e.builder.sub(e.builder.lshr(raw, raw.type(mantissa)), raw.type(bias))
    return e.convert(unbiased, integers.dtype, e.result)


def _define_operators() -> None:
    pairs = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)

    def arithmetic(name: str, on_floats: str, on_integers: str) -> None:
        def emit(e: _Emitter) -> Any:
            floats = isinstance(e.result.dtype, types.Float)
            return getattr(e.builder, on_floats if floats else on_integers)(*e.operands())

        for spelling in name, "i" + name.rstrip("_"):
            _register(getattr(operator, spelling), _first_vector, emit, *pairs)

    def comparison(name: str, symbol: str) -> None:
        def mask(*operands: Any) -> Vector:
            return Vector(types.boolean, _first_vector(*operands).lanes)

        _register(getattr(operator, name), mask, lambda e: e.compare(symbol, *e.operands()), *pairs)

    for name in "add", "sub", "mul":
        arithmetic(name, "f" + name, name)
    for name in "and_", "or_":
        arithmetic(name, name, name)
    arithmetic("truediv", "fdiv", "sdiv")
    for name, symbol in {
        "lt": "<",
        "le": "<=",
        "gt": ">",
        "ge": ">=",
        "eq": "==",
        "ne": "!=",
    }.items():
        comparison(name, symbol)
    _register(operator.neg, _first_vector, lambda e: e.builder.fneg(*e.values), (Vector,))
    _register(operator.invert, _first_vector, lambda e: e.builder.not_(*e.values), (Vector,))
    _register(abs, _first_vector, lambda e: e.math("fabs"), (Vector,))


_define_operators()
