"""The Frobenius loss, by hierarchical alternating least squares (Gillis and Glineur 2012)."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.linalg.products import (
    add_transposed_product,
    multiply,
    pack,
    padded_zeros,
    panel_width,
)
from skunsup._core.parallel.threads import sum_over_ranges
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import Vector, fma, lanes, load, maximum, store, wide
from skunsup._nmf.descent import Factor, Solver, half_powers
from skunsup._nmf.divergence import Packed, imputed, pack_components
from skunsup._nmf.layout import MOST_WORK, n_pieces_for
from skunsup._nmf.objective import FROBENIUS, Penalty

_N_SWEEPS = 5  # For each product with X, which is the dearer part.


class Hals(Solver):
    """Missing entries are replaced by their predictions in each pass, which is EM."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._piece_size = _piece_size(*self.components.ahead.shape)
        self.gram = _gram(self.components.ahead)

    def widen(self) -> None:
        super().widen()
        self.gram = _gram(self.components.ahead)

    def step(self, momentum: float, *, measure: bool) -> float:
        rows, (_, on_codes, on_components) = self.rows, self.objective
        Ht = self.components.ahead
        (n_features, k), has_missing = Ht.shape, rows.value_range.has_missing

        packed = pack_components(Ht, Ht.dtype, rows.is_sparse) if has_missing else None
        panels = packed.Ht if packed else pack(Ht, Ht.dtype)
        problem = _ridged(self.gram, on_codes).astype(Ht.dtype), on_codes
        XtW, WtW, loss = rows.update(_update_codes, self.codes, panels, packed, *problem, momentum)

        evidence = _ridged(WtW, on_components)
        if self.past is not None:
            XtW[:, :k] += self.past.Ht @ self.past.evidence
            evidence = evidence + self.past.evidence
        update = functools.partial(self._update_components, XtW, evidence, momentum)
        self.gram, linear = sum_over_ranges(update, n_features, self._piece_size)
        loss += 0.5 * np.vdot(evidence, self.gram) + linear
        self.evidence = evidence
        return loss if has_missing else loss + self.size

    def _update_components(
        self, XtW: NDArray, gram: NDArray, momentum: float, start: int, stop: int
    ) -> tuple[NDArray, float]:
        """Update some rows of Ht. Return their Gram matrix and the linear part of the loss."""
        Ht = Factor(*(part[start:stop] for part in self.components))
        dtype, l1 = Ht.ahead.dtype, self.objective.on_components.l1
        products = XtW[start:stop].astype(dtype, copy=False)
        linear = sweep(products, gram.astype(dtype), l1, Ht, _N_SWEEPS, momentum)
        return _gram(Ht.ahead), linear


def _update_codes(
    block: Block,
    W: Factor,
    panels: NDArray,
    packed: Packed | None,
    gram: NDArray,
    penalty: Penalty,
    momentum: float,
) -> tuple[NDArray, NDArray, float]:
    """Update a block's codes. Return X.T @ W, W.T @ W and the loss that does not depend on H."""
    loss = 0.0
    if packed is not None:
        block = imputed(block, W.ahead, packed)
        loss = half_powers(block, FROBENIUS)
    products = padded_zeros(len(W.ahead), len(gram), gram.dtype)
    multiply(block, panels, products)
    sweep(products, gram, penalty.l1, W, _N_SWEEPS, momentum)
    XtW = aligned_zeros((block.shape[1], products.shape[1]), np.float64)
    add_transposed_product(block, products, XtW)
    return XtW, _gram(W.ahead), loss + penalty.of(W.ahead)


def sweep(
    products: NDArray, gram: NDArray, l1: float, F: Factor, n_sweeps: int, momentum: float
) -> float:
    """Coordinate descent on `0.5 * f @ gram @ f + (l1 - p) @ f`, for each row f of F.

    The rows p of `products` are overwritten by the new `F.ahead`, which so comes padded for the
    next product. Returns the sum of the linear terms there.
    """
    tiles = aligned_zeros((2, len(gram), 2 * panel_width(gram.dtype)), gram.dtype)
    return _sweep(products, gram, l1, F.ahead, F.last, n_sweeps, momentum, tiles)


@kernel
def _sweep(
    products: NDArray,
    gram: NDArray,
    l1: float,
    ahead: NDArray,
    last: NDArray,
    n_sweeps: int,
    momentum: float,
    tiles: NDArray,
) -> float:
    # Each coordinate waits for the one before it, so the lanes hold rows: tiles are transposed.
    (n_rows, k), like = ahead.shape, wide(wide(ahead))
    linear, tile, result = tiles[0], tiles[1], 0.0
    for first in range(0, n_rows, lanes(like)):
        height = min(lanes(like), n_rows - first)
        for r in range(height):
            for j in range(k):
                linear[j, r], tile[j, r] = l1 - products[first + r, j], ahead[first + r, j]
        for _ in range(n_sweeps):
            for a in range(0, k, 2):  # Two coordinates share the loads. An odd last one goes twice.
                b = min(a + 1, k - 1)
                slope_a, slope_b = load(linear, (a, 0), like), load(linear, (b, 0), like)
                for j in range(k):
                    f = load(tile, (j, 0), like)
                    slope_a, slope_b = fma(gram[a, j], f, slope_a), fma(gram[b, j], f, slope_b)
                change = _descend_along(tile, a, slope_a, gram[a, a])
                _descend_along(tile, b, fma(gram[a, b], change, slope_b), gram[b, b])
        for r in range(height):
            i, row_result = first + r, 0.0
            for j in range(k):
                new = tile[j, r]
                carried = max(new + momentum * (new - last[i, j]), 0.0)
                last[i, j], ahead[i, j], products[i, j] = new, carried, carried
                row_result += carried * linear[j, r]
            result += row_result
    return result


@inline
def _descend_along(tile: NDArray, j: int, slope: Vector, curvature: float) -> Vector:
    # With no partner in the other factor, an entry has no slope. It stays, and may revive that one.
    old = load(tile, (j, 0), slope)
    new = maximum(fma(slope, -1 / max(curvature, 1e-30), old), 0.0)
    store(tile, (j, 0), new)
    return new - old


def _piece_size(n_features: int, k: int) -> int:
    """The rows of Ht that one thread updates at a time."""
    n_pieces = n_pieces_for(n_features * k * max(k, 32))
    return min(math.ceil(n_features / n_pieces), math.ceil(MOST_WORK / (_N_SWEEPS * k * k)))


def _ridged(gram: NDArray, penalty: Penalty) -> NDArray:
    return gram + penalty.l2 * np.eye(len(gram)) if penalty.l2 else gram


def _gram(F: NDArray) -> NDArray:
    return (F.T @ F).astype(np.float64, copy=False)
