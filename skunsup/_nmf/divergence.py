"""The beta-divergence and its slopes, at the entries that a block stores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block, Csr, entry, read_only, stored_values
from skunsup._core.elementary import exp, log
from skunsup._core.held_out import half_squared_error
from skunsup._core.jit import inline, kernel
from skunsup._core.products import multiply, pack, padded_zeros
from skunsup._core.vectors import (
    Vector,
    convert,
    iota,
    is_single,
    lanes,
    load,
    load_first,
    maximum,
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
    return Packed(panels, panels if is_sparse else pack(Ht.T, dtype), np.ones(len(Ht)) @ Ht)


def padded(W: NDArray) -> NDArray:
    result = padded_zeros(*W.shape, W.dtype)
    result[:, : W.shape[1]] = W
    return result


def with_values(block: Block, values: NDArray) -> Block:
    """A block with the same stored positions."""
    values = read_only(values)
    return block._replace(data=values) if isinstance(block, Csr) else values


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
    pull = predict(block, W, components)
    push = np.empty(0 if beta == KULLBACK_LEIBLER else pull.shape, pull.dtype)
    loss, predicted = _weigh(
        stored_values(block).ravel(), pull.ravel(), push.ravel(), beta, measure
    )
    if measure and isinstance(block, Csr):  # Under Kullback-Leibler, a zero costs its prediction.
        loss += (W @ components.sums).sum() - predicted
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
def entry_power(y: Vector, beta: float) -> Vector:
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


@kernel
def _weigh(
    values: NDArray, pull: NDArray, push: NDArray, beta: float, measure: bool
) -> tuple[float, float]:
    """Turn the predictions in `pull` into slopes. Return the loss and the predictions' sum."""
    like, n = wide(pull), len(values)
    loss = predicted = convert(like, np.float64)
    for start in range(0, n, lanes(like)):
        x, y = load_first(values, start, n - start, like), load_first(pull, start, n - start, like)
        y = maximum(y, 1e-30 if is_single(y) else LEAST_PREDICTION)
        ratio, power, seen = x / y, entry_power(y, beta), x == x
        if measure:
            terms = entry_loss(x, y, ratio, power, beta)
            loss += convert(where(seen & (iota(like) < n - start), terms, 0.0), np.float64)
            predicted += convert(y, np.float64)
        if beta == KULLBACK_LEIBLER:  # Here a missing entry cancels the push that all entries get.
            store_first(pull, start, n - start, where(seen, ratio, 1.0))
        else:
            store_first(pull, start, n - start, where(seen, ratio * power, 0.0))
            store_first(push, start, n - start, where(seen, power, 0.0))
    return total(loss), total(predicted)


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
