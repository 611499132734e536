"""The beta-divergence of Y = W @ H from X, and its gradient in Y."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, read_only, stored_values, with_values
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.products import (
    TILE_ROWS,
    padded_zeros,
    panel_width,
    product_tile,
    tile_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, log
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import Vector
from skunsup._nmf.objective import FROBENIUS, ITAKURA_SAITO, KULLBACK_LEIBLER
from skunsup._nmf.products import prefetch_lanes
from skunsup._nmf.sparse_products import first_row, padded_columns, plan_rows
from skunsup._nmf.working_rows import dense_if_needed

LEAST_PREDICTION = 1e-100  # In the working unit. It stands in for zero, so that ratios are finite.


class Gradient(NamedTuple):
    """The gradient of the loss in Y is `positive - negative`, and zero where X is missing.

    For beta = 2 and 1, products with `positive` follow from the factors, so it is left empty. There
    a missing entry of X counts as its prediction, which cancels the two parts.
    """

    negative: Block  # X * Y ** (beta - 2)
    positive: NDArray  # Y ** (beta - 1)
    loss: float  # For beta = 2, only its term 0.5 * |X|^2.


def split_gradient(
    block: Block, Wt: NDArray, H: NDArray, beta: float, *, measure: bool = True
) -> Gradient:
    """Without `measure`, the loss is left at zero."""
    block, k = dense_if_needed(block, beta), len(H)
    negative = np.empty(stored_values(block).shape, H.dtype)
    positive = np.empty((0, 0) if beta in (FROBENIUS, KULLBACK_LEIBLER) else block.shape, H.dtype)
    if isinstance(block, Csr):
        tasks = plan_rows(block, k)
        losses, width = np.empty(tasks.n_tasks), k + -k % panel_width(H.dtype)
        codes = zeros_per_thread((n_threads_for(tasks), width), H.dtype)
        model = Wt, padded_columns(H), beta, measure
        _split_sparse(tasks, block, *model, codes, negative, losses, tasks.size)
        if measure and beta == KULLBACK_LEIBLER:  # The sum of Y, over the zeros of X too.
            losses[0] += (H.sum(axis=1) @ Wt).sum(dtype=np.float64)
    else:
        cost = (block.shape[1] + panel_width(H.dtype)) * (k * MULTIPLY_ADD + SCALAR / 2)
        tasks = plan(len(block), cost, multiple=TILE_ROWS)
        losses, padded = np.empty(tasks.n_tasks), padded_zeros(k, H.shape[1], H.dtype)
        padded[:, : H.shape[1]] = H
        _split_dense(
            tasks, block, Wt, padded, beta, measure, negative, positive, losses, tasks.size
        )
    loss = float(losses.sum()) if measure else 0.0
    return Gradient(with_values(block, negative), read_only(positive), loss)


def imputed(block: Block, Wt: NDArray, H: NDArray) -> tuple[Block, float]:
    """The block with each missing entry replaced by its prediction, and half its squared norm."""
    filled, _, half_squares = split_gradient(block, Wt, H, FROBENIUS)
    return filled, half_squares


def divergence(block: Block, W: NDArray, H: NDArray, beta: float) -> float:
    """The loss of a block, without its missing entries. The factors are in float64."""
    if beta == FROBENIUS and not (isinstance(block, Csr) and np.isnan(block.data).any()):
        return _half_squared_error(block, W, H)
    Wt, H = np.ascontiguousarray(W.T), np.ascontiguousarray(H)
    if beta == FROBENIUS:
        return _half_squared_error(imputed(block, Wt, H)[0], W, H)
    return max(split_gradient(block, Wt, H, beta).loss, 0.0)


def _half_squared_error(block: Block, W: NDArray, H: NDArray) -> float:
    """`0.5 * |block - W @ H|^2`, without the NaN of a dense block."""
    if not isinstance(block, Csr):
        residual = W @ H
        residual -= block
        if np.isnan(squares := np.vdot(residual, residual)):
            residual[np.isnan(block)] = 0
            squares = np.vdot(residual, residual)
        return 0.5 * float(squares)
    # |X - W H|^2 = |X|^2 - 2 <X H.T, W> + <W.T W, H H.T>
    values = block.data.astype(np.float64, copy=False)
    cross, model = np.vdot(product(block, H.T), W), np.vdot(W.T @ W, H @ H.T)
    return 0.5 * max(float(values @ values - 2 * cross + model), 0.0)


@inline
def entry_power(y: Vector, beta: float) -> Vector:
    """`y ** (beta - 1)`, for positive y."""
    if beta == KULLBACK_LEIBLER:
        return v.splat(y, 1.0)
    if beta == FROBENIUS:
        return y
    return v.splat(y, 1.0) / y if beta == ITAKURA_SAITO else exp(log(y) * (beta - 1))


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
    x_power = v.where(x > 0.0, exp(log(x) * beta), 0.0)
    return (x_power + power * ((y - x) * beta - y)) * (1 / (beta * (beta - 1)))


@inline
def _split(x: Vector, y: Vector, beta: float, measure: bool) -> tuple[Vector, Vector, Vector]:
    """The fields of `Gradient`, for each lane."""
    is_seen = x == x
    if beta == FROBENIUS:
        x = v.where(is_seen, x, y)
        return x, y, x * x * 0.5
    y = v.maximum(y, 1e-30 if v.is_single(y) else LEAST_PREDICTION)
    ratio, power, loss = x / y, entry_power(y, beta), v.splat(y, 0.0)
    if measure:
        loss = v.where(is_seen, entry_loss(x, y, ratio, power, beta), 0.0)
    negative = v.where(is_seen, ratio * power, 1.0 if beta == KULLBACK_LEIBLER else 0.0)
    return negative, v.where(is_seen, power, 0.0), loss


@parallel_kernel
def _split_dense(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    Wt: NDArray,
    H: NDArray,
    beta: float,
    measure: bool,
    negative: NDArray,
    positive: NDArray,
    losses: NDArray,
    task_size: int,
) -> None:
    like = v.wide(H)
    loss = v.convert(like, np.float64)
    for first in range(start, stop, TILE_ROWS):
        for j in range(0, X.shape[1], v.lanes(like)):
            predictions, count = product_tile(Wt.T, tile_rows(first, stop), H, j), X.shape[1] - j
            for r in range(min(TILE_ROWS, stop - first)):
                at = first + r, j
                prefetch_lanes(X, first + r + TILE_ROWS, j, like)
                parts = _split(v.load_first(X, at, count, like), predictions[r], beta, measure)
                v.store_first(negative, at, count, parts[0])
                if len(positive):
                    v.store_first(positive, at, count, parts[1])
                if measure:
                    loss += v.convert(v.where(v.iota(like) < count, parts[2], 0.0), loss)
    losses[start // task_size] = v.total(loss)


@parallel_kernel
def _split_sparse(
    start: int,
    stop: int,
    thread: int,
    X: Csr,
    Wt: NDArray,
    Ht: NDArray,
    beta: float,
    measure: bool,
    codes: NDArray,
    negative: NDArray,
    losses: NDArray,
    task_size: int,
) -> None:
    """At the stored entries. Kullback-Leibler's loss is left without its term in Y alone."""
    top, bottom = first_row(X, start), first_row(X, stop)
    w, like = slot_of(codes, thread), v.wide(Ht)
    for i in range(top, bottom):
        for a in range(len(Wt)):
            w[a] = Wt[a, i]
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, terms = entry(X, i, position)[0], v.splat(Ht, 0.0)
            for a in range(0, len(Wt), v.lanes(Ht)):
                terms = v.fma(v.load(w, a), v.load(Ht, (j, a)), terms)
            negative[np.uint64(position)] = v.total(terms)
    loss = v.convert(like, np.float64)
    for position in range(X.indptr[top], X.indptr[bottom], v.lanes(like)):
        count = X.indptr[bottom] - position
        y = v.load_first(negative, position, count, like)
        parts = _split(v.load_first(X.data, position, count, like), y, beta, measure)
        v.store_first(negative, position, count, parts[0])
        loss += v.convert(parts[2], loss)
        if beta == KULLBACK_LEIBLER:
            loss -= v.convert(y, loss)
    losses[start // task_size] = v.total(loss)
