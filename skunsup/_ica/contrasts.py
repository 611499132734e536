"""The one pass of an iteration: the moments of a contrast's derivative g over a block."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import read_only
from skunsup._core.elementary import exp, tanh
from skunsup._core.jit import inline, kernel
from skunsup._core.products import TILE_ROWS, padded_zeros, product_tile, tile_rows
from skunsup._core.vectors import fma, iota, lanes, load, store, total, where, wide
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


class _NamedContrast(NamedTuple):
    kind: int
    alpha: float

    def __call__(self, block: SignalBlock, W: NDArray) -> tuple[NDArray, NDArray]:
        Z, cross, slopes = block.padded, np.zeros(W.shape), np.zeros(len(W))
        scratch = padded_zeros(TILE_ROWS, min(_SPAN, Z.shape[1]), Z.dtype)
        W = read_only(W, Z.dtype)
        _add_moments(W, Z, block.n_samples, self.kind, self.alpha, scratch, cross, slopes)
        return cross, slopes


class _UserContrast(NamedTuple):
    function: Callable[..., Any]

    def __call__(self, block: SignalBlock, W: NDArray) -> tuple[NDArray, NDArray]:
        Z = block.padded[:, : block.n_samples]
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
        return (values @ Z.T).astype(np.float64), slopes * block.n_samples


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
        for start in range(0, len(W), TILE_ROWS):
            rows, n_rows = tile_rows(start, len(W)), min(TILE_ROWS, len(W) - start)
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
                slopes[start + r] += total(slope_sums)
            for j in range(len(Z)):
                sums = _dot_tile(scratch, Z, j, first, count)
                for r in range(n_rows):
                    cross[start + r, j] += sums[r]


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
def _dot_tile(G: NDArray, Z: NDArray, j: int, first: int, count: int) -> Any:
    """The six rows of G times `count` samples of Z[j], from `first`."""
    s0 = s1 = s2 = s3 = s4 = s5 = wide(Z)
    for t in range(0, count, lanes(s0)):
        z = load(Z, (j, first + t), s0)
        s0, s1 = fma(load(G, (0, t), z), z, s0), fma(load(G, (1, t), z), z, s1)
        s2, s3 = fma(load(G, (2, t), z), z, s2), fma(load(G, (3, t), z), z, s3)
        s4, s5 = fma(load(G, (4, t), z), z, s4), fma(load(G, (5, t), z), z, s5)
    return total(s0), total(s1), total(s2), total(s3), total(s4), total(s5)
