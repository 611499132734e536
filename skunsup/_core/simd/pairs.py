"""Vectors whose int32 lanes each hold a pair of 16-bit integers.

x86 multiplies such pairs and adds the two products in one instruction, at twice the rate of
float32. Other processors get the same results from ordinary instructions, but gain nothing.
"""

from llvmlite import ir
from numba import types

from skunsup._core.simd.emitter import HAS_PAIR_PRODUCTS, REGISTER_BYTES, Emitter, Vector, returns

_INSTRUCTIONS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float32's lowest bits.


@returns(lambda x: Vector(types.int32, x.lanes // 2))
def round_to_pairs(e: Emitter) -> ir.Value:
    """round_to_pairs(x): float32 lanes, each rounded to 16 bits. They must be below 2**15."""
    x, builder = e.values[0], e.builder
    shifted = builder.fadd(x, x.type(_ROUNDER))
    integers = builder.bitcast(shifted, e.llvm(Vector(types.int32, x.type.count)))
    halves = builder.trunc(integers, e.llvm(Vector(types.int16, x.type.count)))
    return builder.bitcast(halves, e.llvm(e.result))


@returns(lambda x, y, sums: sums)
def add_pair_products(e: Emitter) -> ir.Value:
    """add_pair_products(x, y, sums): sums + x0 * y0 + x1 * y1 in each lane. x may be a scalar."""
    x, y, sums = (e.cast(position, e.result) for position in range(3))
    n_lanes, step = e.result.lanes, REGISTER_BYTES // 4
    parts = [
        e.add(e.shuffle(sums, lanes), _pair_products(e, e.shuffle(x, lanes), e.shuffle(y, lanes)))
        for lanes in (range(first, first + step) for first in range(0, n_lanes, step))
    ]
    return parts[0] if len(parts) == 1 else e.shuffle(parts[0], range(n_lanes), parts[1])


def _pair_products(e: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    builder, n_lanes = e.builder, x.type.count
    a, b = (builder.bitcast(z, e.llvm(Vector(types.int16, 2 * n_lanes))) for z in (x, y))
    if HAS_PAIR_PRODUCTS:
        return e.call(f"x86.{_INSTRUCTIONS[REGISTER_BYTES]}", x.type, a, b)
    widened = e.llvm(Vector(types.int32, 2 * n_lanes))
    products = builder.mul(builder.sext(a, widened), builder.sext(b, widened))
    return builder.add(*(e.shuffle(products, range(first, 2 * n_lanes, 2)) for first in (0, 1)))
