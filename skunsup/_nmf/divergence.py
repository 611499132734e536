"""The beta-divergence and its slopes, at the entries that a block stores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.held_out import half_squared_error
from skunsup._core.data.blocks import Block, Csr, entry, read_only, stored_values, with_values
from skunsup._core.linalg.products import (
    TILE_ROWS,
    multiply,
    pack,
    padded_zeros,
    product_tile,
    tile_rows,
)
from skunsup._core.simd.elementary import exp, log
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    Vector,
    convert,
    iota,
    is_single,
    lanes,
    load,
    load_first,
    maximum,
    prefetch,
    splat,
    store_first,
    total,
    where,
    wide,
)
from skunsup._nmf.objective import FROBENIUS, ITAKURA_SAITO, KULLBACK_LEIBLER

LEAST_PREDICTION = 1e-100  # In the working unit. It stands in for zero, so that ratios are finite.


class Packed(NamedTuple):
    """The components, laid out for products."""

    Ht: NDArray  # For X @ H.T
    H: NDArray  # For W @ H at the stored entries, with `predict`.
    sums: NDArray  # Of each component.


class Slopes(NamedTuple):
    """The gradient of the loss in Y = W @ H is `push - pull`."""

    loss: float
    pull: Block  # X * Y ** (beta - 2)
    push: Block  # Y ** (beta - 1). It is empty for Kullback-Leibler, where it would be all ones.


def pack_components(Ht: NDArray, dtype: DTypeLike, is_sparse: bool) -> Packed:
    panels = pack(Ht, dtype)
    return Packed(panels, panels if is_sparse else pack(Ht.T, dtype), np.ones(len(Ht), dtype) @ Ht)


def padded(W: NDArray) -> NDArray:
    result = padded_zeros(len(W), W.shape[1], W.dtype)
    result[:, : W.shape[1]] = W
    return result


def predict(block: Block, W: NDArray, components: Packed) -> NDArray:
    """W @ H, in the shape of the block's stored values."""
    if isinstance(block, Csr):
        predicted = np.zeros(len(block.data), W.dtype)
        _add_sparse_predictions(block, padded(W), components.H, predicted)
    else:
        predicted = np.empty(block.shape, W.dtype)
        multiply(read_only(W), components.H, predicted)
    return predicted


def slopes(
    block: Block, W: NDArray, components: Packed, beta: float, *, measure: bool = True
) -> Slopes:
    """Without `measure`, the loss is left at zero."""
    values = stored_values(block)
    push = np.empty((0, 0) if beta == KULLBACK_LEIBLER else values.shape, W.dtype)
    if isinstance(block, Csr):  # So the loss is Kullback-Leibler, and a zero costs its prediction.
        pull = predict(block, W, components)
        loss = -pull.sum(dtype=np.float64) + (W @ components.sums).sum() if measure else 0.0
        loss += _weigh_predictions(values, pull, measure)
    else:
        pull = np.empty(block.shape, W.dtype)
        loss = _predict_and_weigh(block, read_only(W), components.H, beta, measure, pull, push)
    return Slopes(loss, with_values(block, pull), read_only(push))


def divergence(block: Block, W: NDArray, H: NDArray, beta: float) -> float:
    """The loss of a block, without its missing entries, in float64."""
    W, is_sparse = W.astype(np.float64), isinstance(block, Csr)
    if beta != FROBENIUS:
        return max(slopes(block, W, pack_components(H.T, W.dtype, is_sparse), beta).loss, 0.0)
    if is_sparse and np.isnan(block.data).any():
        block = imputed(block, W, pack_components(H.T, W.dtype, is_sparse))
    return half_squared_error(block, W, H)


def imputed(block: Block, W: NDArray, components: Packed) -> Block:
    """The block with each missing entry replaced by its prediction."""
    filled = predict(block, W, components)
    _overlay(stored_values(block).ravel(), filled.ravel())
    return with_values(block, filled)


@inline
def entry_power(y: Vector, beta: float) -> Any:
    """`y ** (beta - 1)`, for positive y."""
    if beta == KULLBACK_LEIBLER:
        return splat(y, 1.0)
    if beta == FROBENIUS:
        return y
    return 1.0 / y if beta == ITAKURA_SAITO else exp(log(y) * (beta - 1))


@inline
def entry_loss(x: Vector, y: Vector, ratio: Vector, power: Vector, beta: float) -> Vector:
    """The divergence of y from x, given `x / y` and the `entry_power`."""
    if beta == FROBENIUS:
        return (x - y) * (x - y) * 0.5
    logarithm = log(ratio)
    if beta == KULLBACK_LEIBLER:
        return x * logarithm + (y - x)
    if beta == ITAKURA_SAITO:
        return (ratio - 1.0) - logarithm
    x_power = where(x > 0.0, exp(log(x) * beta), 0.0)
    return (x_power + power * ((y - x) * beta - y)) * (1 / (beta * (beta - 1)))


@inline
def _weigh(x: Vector, y: Vector, count: int, beta: float, measure: bool) -> Any:
    """The pull, the push and, in float64, the loss of the first `count` entries."""
    y = maximum(y, 1e-30 if is_single(y) else LEAST_PREDICTION)
    ratio, power, seen, loss = x / y, entry_power(y, beta), x == x, splat(y, 0.0)
    if measure:
        loss = where(seen & (iota(y) < count), entry_loss(x, y, ratio, power, beta), 0.0)
    # Under Kullback-Leibler, the pull of a missing entry cancels the push that all entries get.
    pull = where(seen, ratio * power, 1.0 if beta == KULLBACK_LEIBLER else 0.0)
    return pull, where(seen, power, 0.0), convert(loss, np.float64)


@kernel
def _predict_and_weigh(
    X: NDArray,
    W: NDArray,
    panels: NDArray,
    beta: float,
    measure: bool,
    pull: NDArray,
    push: NDArray,
) -> float:
    like, n_rows = wide(W), len(X)
    loss = convert(like, np.float64)
    for start in range(0, n_rows, TILE_ROWS):
        for panel in range(len(panels)):
            predicted = product_tile(W, tile_rows(start, n_rows), panels[panel], 0)
            column = panel * lanes(like)
            count = X.shape[1] - column
            for r in range(min(TILE_ROWS, n_rows - start)):
                at = start + r, column
                prefetch(X, (start + r + TILE_ROWS, column))
                prefetch(X, (start + r + TILE_ROWS, column + lanes(W)))
                x = load_first(X, at, count, like)
                pulled, pushed, terms = _weigh(x, predicted[r], count, beta, measure)
                loss += terms
                store_first(pull, at, count, pulled)
                if beta != KULLBACK_LEIBLER:
                    store_first(push, at, count, pushed)
    return total(loss)


@kernel
def _weigh_predictions(values: NDArray, pull: NDArray, measure: bool) -> float:
    """Turn the predictions in `pull` into Kullback-Leibler's pull."""
    like = wide(pull)
    loss = convert(like, np.float64)
    for start in range(0, len(values), lanes(like)):
        count = len(values) - start
        x, y = load_first(values, start, count, like), load_first(pull, start, count, like)
        pulled, _, terms = _weigh(x, y, count, KULLBACK_LEIBLER, measure)
        loss += terms
        store_first(pull, start, count, pulled)
    return total(loss)


@kernel
def _add_sparse_predictions(X: Block, W: NDArray, panels: NDArray, out: NDArray) -> None:
    like = wide(W)
    for panel in range(len(panels)):
        for i in range(X.shape[0]):
            w = load(W, (i, panel * lanes(like)), like)
            for position in range(X.indptr[i], X.indptr[i + 1]):
                j, _ = entry(X, i, position)
                out[np.uint64(position)] += total(w * load(panels, (panel, j, 0), like))


@kernel
def _overlay(values: NDArray, out: NDArray) -> None:
    for position in range(len(values)):
        value, predicted = values[position], out[position]
        out[position] = value if value == value else predicted
