"""SIMD vectors for kernels. LLVM lowers them to AVX-512, AVX2, SSE or NEON.

Vectors take `+ - * /`, `abs` and comparisons, with each other or with scalars. Comparisons give
masks, which take `& | ~`. Where a function asks for `like`, it takes a vector, or else an array, a
scalar or a type such as `np.float32`, which stand for one register of that type. An `index` is an
integer or a tuple, into an array whose last axis is contiguous. It does not wrap around.
"""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skunsup._core.simd.emitter import (
    INT32,
    INT64,
    REGISTER_BYTES,
    Emitter,
    Vector,
    first_vector,
    llvm_suffix,
    register,
    returns,
    vector_like,
)
from skunsup._core.simd.jit import Compiled


@returns(lambda like: types.intp)
def lanes(e: Emitter) -> ir.Value:
    """lanes(like): how many lanes it has, as a compile-time constant."""
    return INT64(vector_like(e.types[0]).lanes)


@returns(lambda like: types.boolean)
def is_single(e: Emitter) -> ir.Value:
    """is_single(like): whether its lanes have 32 bits, as a compile-time constant."""
    return ir.IntType(1)(vector_like(e.types[0]).dtype.bitwidth == 32)


@returns(lambda like: Vector(vector_like(like).dtype, 2 * vector_like(like).lanes))
def wide(e: Emitter) -> ir.Value:
    """wide(like): zeros in twice the lanes. Two registers a value unroll a loop for free."""
    return e.llvm(e.result)(None)


@returns(lambda like, value: vector_like(like))
def splat(e: Emitter) -> ir.Value:
    """splat(like, value): a scalar in every lane."""
    return e.cast(1, e.result)


@returns(vector_like)
def iota(e: Emitter) -> ir.Value:
    """iota(like): 0, 1, 2, ..."""
    return e.llvm(e.result)([*range(e.result.lanes)])


@returns(lambda x, position: x.dtype)
def lane(e: Emitter) -> ir.Value:
    """lane(x, position): one lane, as a scalar."""
    return e.builder.extract_element(e.values[0], e.cast(1, types.int32))


@returns(lambda x, dtype: Vector(getattr(dtype, "dtype", dtype), x.lanes))
def convert(e: Emitter) -> ir.Value:
    """convert(x, like): the same lanes in another type."""
    return e.cast(0, e.result)


@returns(lambda array, index, like=None: vector_like(like or array))
def load(e: Emitter) -> ir.Value:
    """load(array, index[, like]): consecutive entries, converted to `like`."""
    stored = Vector(e.types[0].dtype, e.result.lanes)
    value = e.builder.load(e.address(stored, INT64(stored.lanes)), align=1)
    return e.convert(value, stored.dtype, e.result)


@returns(lambda array, index, count, like=None: vector_like(like or array))
def load_first(e: Emitter) -> ir.Value:
    """load_first(array, index, count[, like]): at most `count` entries, then zeros."""
    stored = Vector(e.types[0].dtype, e.result.lanes)
    kind, name = e.llvm(stored), f"masked.load.{llvm_suffix(stored)}.p0"
    branches = e.partial_access(
        stored,
        lambda address: e.builder.load(address, align=1),
        lambda address, mask: e.call(name, kind, address, INT32(1), mask, kind(None)),
    )
    value = e.builder.phi(kind)
    for branch in branches:
        value.add_incoming(*branch)
    return e.convert(value, stored.dtype, e.result)


@returns(lambda array, index, x: types.none)
def store(e: Emitter) -> ir.Value:
    """store(array, index, x): all lanes, converted to the array's type."""
    stored = Vector(e.types[0].dtype, e.types[2].lanes)
    e.builder.store(e.cast(2, stored), e.address(stored, INT64(stored.lanes)), align=1)
    return e.context.get_dummy_value()


@returns(lambda array, index, count, x: types.none)
def store_first(e: Emitter) -> ir.Value:
    """store_first(array, index, count, x): at most `count` lanes."""
    stored = Vector(e.types[0].dtype, e.types[3].lanes)
    x, name = e.cast(3, stored), f"masked.store.{llvm_suffix(stored)}.p0"
    e.partial_access(
        stored,
        lambda address: e.builder.store(x, address, align=1),
        lambda address, mask: e.call(name, ir.VoidType(), x, address, INT32(1), mask),
    )
    return e.context.get_dummy_value()


@returns(lambda array, index: types.UniTuple(vector_like(array), vector_like(array).lanes))
def load_transposed(e: Emitter) -> ir.Value:
    """load_transposed(array, (i, j)): the columns of the square of one register's side there."""
    vector, n = e.result.dtype, e.result.count
    rows = [e.builder.load(e.address(vector, INT64(n), down), align=1) for down in range(n)]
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


@returns(lambda array, index, vectors: types.none)
def store_rows(e: Emitter) -> ir.Value:
    """store_rows(array, (i, j), vectors): a tuple of vectors of the array's type, one to a row."""
    vector = e.types[2].dtype
    for down, row in enumerate(cgutils.unpack_tuple(e.builder, e.values[2])):
        e.builder.store(row, e.address(vector, INT64(vector.lanes), down), align=1)
    return e.context.get_dummy_value()


@returns(lambda array, indices: Vector(array.dtype, indices.lanes))
def gather(e: Emitter) -> ir.Value:
    """gather(array, indices): the entries of a 1-D array at a vector of integers."""
    result, indices = e.llvm(e.result)(ir.Undefined), e.cast(1, Vector(types.intp, e.result.lanes))
    for position in map(INT32, range(e.result.lanes)):
        index = [e.builder.extract_element(indices, position)]
        value = e.builder.load(e.pointer(index, INT64(1)))
        result = e.builder.insert_element(result, value, position)
    return result


@returns(lambda indices, start, table: types.UniTuple(vector_like(table.dtype.underlying_float), 2))
def gather_pairs(e: Emitter) -> ir.Value:
    """gather_pairs(indices, start, table): the real and imaginary parts of complex64 entries.

    It reads one index for each lane. One load for two floats beats the processor's own gathers.
    """
    context, builder, vector, table_type = e.context, e.builder, e.result.dtype, e.types[2]
    listed = e.address(Vector(e.types[0].dtype, 1), INT64(vector.lanes))
    table = context.make_array(table_type)(context, builder, e.values[2])
    pairs = e.llvm(Vector(types.float64, vector.lanes))(ir.Undefined)
    for i in map(INT32, range(vector.lanes)):
        index = builder.load(builder.gep(listed, [i]), align=1)
        index = builder.zext(builder.extract_element(index, INT32(0)), INT64)
        pointer = cgutils.get_item_pointer(
            context, builder, table_type, table, [index], boundscheck=context.enable_boundscheck
        )
        pair = builder.load(builder.bitcast(pointer, pairs.type.element.as_pointer()), align=1)
        pairs = builder.insert_element(pairs, pair, i)
    both = builder.bitcast(pairs, e.llvm(Vector(vector.dtype, 2 * vector.lanes)))
    parts = [e.shuffle(both, range(part, 2 * vector.lanes, 2)) for part in (0, 1)]
    return context.make_tuple(builder, e.result, parts)


@returns(lambda array, index: types.none)
def prefetch(e: Emitter) -> ir.Value:
    """prefetch(array, index): start to bring an entry into the cache. Any index is safe."""
    address = e.address(vector_like(e.types[0]), INT64(0))
    address = e.builder.bitcast(address, cgutils.voidptr_t)
    e.call("prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))
    return e.context.get_dummy_value()


@returns(first_vector)
def fma(e: Emitter) -> ir.Value:
    """fma(x, y, z): x * y + z."""
    return e.math("fmuladd")


@returns(first_vector)
def sqrt(e: Emitter) -> ir.Value:
    return e.math("sqrt")


@returns(first_vector)
def rough_reciprocal(e: Emitter) -> ir.Value:
    """rough_reciprocal(x): 1 / x to 14 bits or more, for a `wide` float32 vector."""
    x = e.values[0]
    if REGISTER_BYTES < 64:
        return e.builder.fdiv(x.type(1.0), x)
    halves = [e.shuffle(x, range(first, first + 16)) for first in (0, 16)]
    kind, every_lane = halves[0].type, ir.IntType(16)(-1)
    low, high = (e.call("x86.avx512.rcp14.ps.512", kind, h, kind(None), every_lane) for h in halves)
    return e.shuffle(low, range(32), high)


@returns(first_vector)
def floor(e: Emitter) -> ir.Value:
    return e.math("floor")


@returns(first_vector)
def minimum(e: Emitter) -> ir.Value:
    """minimum(x, y): y where either is NaN."""
    return e.pick("<", *e.operands())


@returns(first_vector)
def maximum(e: Emitter) -> ir.Value:
    """maximum(x, y): y where either is NaN."""
    return e.pick(">", *e.operands())


@returns(lambda mask, x, y: first_vector(x, y))
def where(e: Emitter) -> ir.Value:
    """where(mask, x, y): one of x and y may be a scalar."""
    return e.builder.select(e.values[0], e.cast(1, e.result), e.cast(2, e.result))


def _reduction(combine: Callable[[Emitter, ir.Value, ir.Value], ir.Value]) -> Compiled:
    @returns(lambda x: x.dtype)
    def reduce(e: Emitter) -> ir.Value:
        x = e.values[0]
        while half := x.type.count // 2:
            x = combine(e, e.shuffle(x, range(half)), e.shuffle(x, range(half, 2 * half)))
        return e.builder.extract_element(x, INT32(0))

    return reduce


total = _reduction(Emitter.add)
smallest = _reduction(lambda e, x, y: e.pick("<", x, y))
largest = _reduction(lambda e, x, y: e.pick(">", x, y))


@returns(lambda mask: types.int64)
def bits(e: Emitter) -> ir.Value:
    """bits(mask): an integer whose bit i is lane i. It is zero where no lane is set."""
    return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(e.types[0].lanes)), INT64)


@returns(lambda integer: types.int64)
def lowest_bit(e: Emitter) -> ir.Value:
    """lowest_bit(integer): its position. `integer &= integer - 1` then clears it."""
    return e.builder.cttz(e.cast(0, types.int64), cgutils.false_bit)


def _float_format(x: Vector) -> tuple[Vector, int, int]:
    """The integer vector of the same size, the bits of the mantissa and the exponent's bias."""
    if x.dtype == types.float32:
        return Vector(types.int32, x.lanes), 23, 127
    return Vector(types.int64, x.lanes), 52, 1023


@returns(first_vector)
def power_of_two(e: Emitter) -> ir.Value:
    """power_of_two(n): 2 ** n, for whole floats n in the range of normal numbers."""
    integers, mantissa, bias = _float_format(e.result)
    biased = e.builder.add(e.cast(0, integers), e.llvm(integers)(bias))
    return e.builder.bitcast(e.builder.shl(biased, biased.type(mantissa)), e.llvm(e.result))


@returns(first_vector)
def exponent(e: Emitter) -> ir.Value:
    """exponent(x): floor(log2(x)), for positive normal x."""
    integers, mantissa, bias = _float_format(e.result)
    raw = e.builder.bitcast(e.values[0], e.llvm(integers))
    unbiased = e.builder.sub(e.builder.lshr(raw, raw.type(mantissa)), raw.type(bias))
    return e.convert(unbiased, integers.dtype, e.result)


def _define_operators() -> None:
    pairs = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)

    def arithmetic(name: str, on_floats: str, on_integers: str) -> None:
        def emit(e: Emitter) -> ir.Value:
            floats = isinstance(e.result.dtype, types.Float)
            return getattr(e.builder, on_floats if floats else on_integers)(*e.operands())

        for spelling in name, "i" + name.rstrip("_"):
            register(getattr(operator, spelling), first_vector, emit, *pairs)

    def comparison(name: str, symbol: str) -> None:
        def mask(*operands: types.Type) -> Vector:
            return Vector(types.boolean, first_vector(*operands).lanes)

        register(getattr(operator, name), mask, lambda e: e.compare(symbol, *e.operands()), *pairs)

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
    register(operator.neg, first_vector, lambda e: e.builder.fneg(*e.values), (Vector,))
    register(operator.invert, first_vector, lambda e: e.builder.not_(*e.values), (Vector,))
    register(abs, first_vector, lambda e: e.math("fabs"), (Vector,))


_define_operators()
