"""The one pass of an iteration: the moments of a contrast's derivative g over a block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, padded_zeros, product_tile, tile_rows
from skunsup._core.simd.elementary import exp, tanh
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import fma, iota, lanes, load, splat, store, total, where, wide
from skunsup._ica.signals import SignalBlock

NAMES = "logcosh", "exp", "cube"
_LOGCOSH, _EXP = NAMES.index("logcosh"), NAMES.index("exp")
_SPAN = 1024  # Samples whose g stays in the first-level cache between the two products.

# From a block z and directions W, with y = W z: the sums over samples of g(y) z.T and of g'(y).
Contrast: TypeAlias = Callable[[SignalBlock, NDArray], tuple[NDArray, NDArray]]


def make_contrast(fun: str | Callable[..., Any], fun_args: dict[str, Any]) -> Contrast:
    if callable(fun):
        return _UserContrast(partial(fun, **fun_args))
    if unknown := [name for name in fun_args if name != "alpha"]:
        raise ValueError(f"fun={fun!r} does not take {unknown}. Remove that from fun_args.")
    alpha = fun_args.get("alpha", 1.0)
    if not (isinstance(alpha, Real) and 1 <= float(alpha) <= 2):
        raise ValueError(f"alpha must be in [1,2], but fun_args has alpha={alpha!r}.")
    return _NamedContrast(NAMES.index(fun), float(alpha))


@dataclass
class _NamedContrast:
    kind: int
    alpha: float

    def __call__(self, block: SignalBlock, W: NDArray) -> tuple[NDArray, NDArray]:
        Z, cross, slopes = block.matrix, np.zeros(W.shape), np.zeros(len(W))
        scratch = padded_zeros(TILE_ROWS, min(_SPAN, block.n_samples), Z.dtype)
        W = read_only(W, Z.dtype)
        _add_moments(W, Z, block.n_samples, self.kind, self.alpha, scratch, cross, slopes)
        return cross, slopes


@dataclass
class _UserContrast:
    function: Callable[..., Any]

    def __call__(self, block: SignalBlock, W: NDArray) -> tuple[NDArray, NDArray]:
        Z = block.values
        sources = W.astype(Z.dtype) @ Z
        result = self.function(sources)
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else None
        if shapes not in ([sources.shape, (len(W),)], [sources.shape, sources.shape]):
            raise ValueError(
                "fun must return a pair: g(x), and the mean of g'(x) over the last axis. For x of "
                f"shape {sources.shape} it returned {shapes or 'one value'}."
            )
        values, slopes = result
        slopes = np.reshape(slopes, (len(W), -1)).mean(axis=1, dtype=np.float64)
        if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
            raise ValueError(
                "fun returned NaN or infinity. It must be finite for sources of unit variance, "
                f"which here reach {abs(W @ Z).max():.3g}."
            )
        return (values @ Z.T).astype(np.float64), slopes * Z.shape[1]


@kernel
def _add_moments(
    W: NDArray,
    Z: NDArray,
    n_samples: int,
    kind: int,
    alpha: float,
    scratch: NDArray,
    cross: NDArray,
    slopes: NDArray,
) -> None:
    """Lanes run along the samples, so that none is idle however few the sources are."""
    zeros = wide(Z)
    for first in range(0, n_samples, _SPAN):
        count = min(_SPAN, n_samples - first)
        for i in range(0, len(W), TILE_ROWS):
            rows, n_rows = tile_rows(i, len(W)), min(TILE_ROWS, len(W) - i)
            for t in range(0, count, lanes(zeros)):
                sources = product_tile(W, rows, Z, first + t)
                for r in range(TILE_ROWS):
                    store(scratch, (r, t), sources[r])
            for r in range(n_rows):
                slope_sums = zeros
                for t in range(0, count, lanes(zeros)):
                    value, slope = _derivatives(load(scratch, (r, t), zeros), kind, alpha)
                    store(scratch, (r, t), value)
                    slope_sums += where(iota(zeros) < count - t, slope, 0.0)
                slopes[i + r] += total(slope_sums)
            for j in range(0, len(Z), 2):
                pair = j, min(j + 1, len(Z) - 1)
                sums = _dot_tile(scratch, Z, pair, first, count)
                for c in range(min(2, len(Z) - j)):
                    for r in range(n_rows):
                        cross[i + r, j + c] += sums[c][r]


@inline
def _derivatives(y: Any, kind: int, alpha: float) -> Any:
    """g(y) and g'(y)."""
    if kind == _LOGCOSH:
        value = tanh(y * alpha)
        return value, fma(value * value, -alpha, alpha)
    square = y * y
    if kind == _EXP:
        bell = exp(square * -0.5)
        return y * bell, (1.0 - square) * bell
    return y * square, square * 3.0


@inline
def _dot_tile(G: NDArray, Z: NDArray, pair: Any, first: int, count: int) -> Any:
    """A pair of rows of Z, for `count` samples from `first`, times each of the six rows of G."""
    a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = splat(Z, 0.0)
    for t in range(0, count, lanes(Z)):
        a, b = load(Z, (pair[0], first + t)), load(Z, (pair[1], first + t))
        g0, g1, g2 = load(G, (0, t)), load(G, (1, t)), load(G, (2, t))
        a0, a1, a2 = fma(a, g0, a0), fma(a, g1, a1), fma(a, g2, a2)
        b0, b1, b2 = fma(b, g0, b0), fma(b, g1, b1), fma(b, g2, b2)
        g3, g4, g5 = load(G, (3, t)), load(G, (4, t)), load(G, (5, t))
        a3, a4, a5 = fma(a, g3, a3), fma(a, g4, a4), fma(a, g5, a5)
        b3, b4, b5 = fma(b, g3, b3), fma(b, g4, b4), fma(b, g5, b5)
    return (
        (total(a0), total(a1), total(a2), total(a3), total(a4), total(a5)),
        (total(b0), total(b1), total(b2), total(b3), total(b4), total(b5)),
    )
