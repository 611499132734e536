"""Long rows, made ready for many products: in a frame, and as 16-bit integers where that is faster.

A row x is rounded to `step * q`, where `step = |x| / 32000`. By Cauchy and Schwarz, the product
of two such q fits in 32 bits, so it is exact. Rounding moves x by at most `step * sqrt(d) / 2`.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.linalg.products import product_tile
from skunsup._core.metrics.euclidean import Frame
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import HAS_PAIR_PRODUCTS, Vector
from skunsup._core.simd.jit import by_type, inline
from skunsup._core.simd.pairs import add_pair_products, round_to_pairs

# A word holds two rounded entries, or else one float32.
WORD = np.dtype(np.int32 if HAS_PAIR_PRODUCTS else np.float32)
SHORTEST = np.float32(1e-15)  # A shorter row is rounded as if it had this length.
_STEPS_PER_LENGTH = 32000.0


def n_words(n_features: int) -> int:
    return -(-n_features // 2) if WORD.kind == "i" else n_features


def displacement(n_features: int) -> float:
    """How far rounding can move a row, as a share of its rounded length (with a tenth to spare)."""
    return 0.55 * math.sqrt(n_features) / _STEPS_PER_LENGTH if WORD.kind == "i" else 0.0


@by_type
def quantise(
    X: NDArray, i: int, ahead: int, frame: Frame, spare: NDArray, words: NDArray
) -> Callable[..., tuple[float, float]]:
    """Write row i to `words`. Return their step, and the squared length that they stand for.

    `words` and the float32 `spare` are padded to whole `wide` vectors. Row `ahead` is prefetched.
    """

    def as_pairs(
        X: NDArray, i: int, ahead: int, frame: Frame, spare: NDArray, words: NDArray
    ) -> tuple:
        norm, like = _write_framed(X, i, ahead, frame, spare), v.wide(spare)
        step = np.float32(1 / _STEPS_PER_LENGTH) * (np.float32(math.sqrt(norm)) + SHORTEST)
        inverse, squares = np.float32(1) / step, v.splat(words, 0)
        for j in range(0, X.shape[1], v.lanes(like)):
            pairs = round_to_pairs(v.load(spare, j, like) * inverse)
            v.store(words, j >> 1, pairs)
            squares = add_pair_products(pairs, pairs, squares)
        return step, np.float32(v.total(squares)) * step * step

    def as_floats(
        X: NDArray, i: int, ahead: int, frame: Frame, spare: NDArray, words: NDArray
    ) -> tuple:
        return np.float32(1), _write_framed(X, i, ahead, frame, words)

    return as_pairs if isinstance(words.dtype, types.Integer) else as_floats


@inline
def _write_framed(X: NDArray, i: int, ahead: int, frame: Frame, out: NDArray) -> float:
    n, squares = X.shape[1], v.wide(out)
    like = v.convert(squares, frame.origin)
    for j in range(0, n, v.lanes(like)):
        for line in range(0, v.lanes(like), 16 if v.is_single(X) else 8):
            v.prefetch(X, (ahead, j + line))
        x = v.load_first(X, (i, j), n - j, like) - v.load_first(frame.origin, j, n - j, like)
        framed = v.convert(x * frame.scale, out)
        v.store(out, j, framed)
        squares = v.fma(framed, framed, squares)
    return v.total(squares)


@by_type
def word_products(
    words: NDArray, rows: tuple[int, ...], panel: NDArray
) -> Callable[..., tuple[Vector, ...]]:
    """Six rows of `words` times the points in a panel of shape (n_words, panel_width)."""

    def of_pairs(words: NDArray, rows: tuple[int, ...], panel: NDArray) -> tuple[Vector, ...]:
        i0, i1, i2, i3, i4, i5 = rows
        s0 = s1 = s2 = s3 = s4 = s5 = v.wide(panel)
        for j in range(len(panel)):
            y = v.load(panel, (j, 0), s0)
            s0, s1 = add_pair_products(words[i0, j], y, s0), add_pair_products(words[i1, j], y, s1)
            s2, s3 = add_pair_products(words[i2, j], y, s2), add_pair_products(words[i3, j], y, s3)
            s4, s5 = add_pair_products(words[i4, j], y, s4), add_pair_products(words[i5, j], y, s5)
        return s0, s1, s2, s3, s4, s5

    if isinstance(words.dtype, types.Integer):
        return of_pairs
    return lambda words, rows, panel: product_tile(words[:, : len(panel)], rows, panel, 0)
