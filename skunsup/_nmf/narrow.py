"""Kullback-Leibler codes of short rows, by Newton's method with one row in each lane.

A short row cannot fill a vector. These steps have no line search, so each row comes with a verdict,
and those that miss their optimum, or have missing entries, are left to `newton_codes`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import panel_width
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    Vector,
    bits,
    fma,
    lanes,
    load,
    maximum,
    splat,
    store,
    where,
    wide,
)
from skunsup._nmf.divergence import LEAST_PREDICTION
from skunsup._nmf.newton import TOLERANCE
from skunsup._nmf.row_codes import Model, newton_codes

_N_WARM_UPS, _MOST_STEPS = 4, 20
_DEEPEST_FALL = 0.1  # Of a code that carries much of its entries. Any other may drop to zero.
_LEAST_PIVOT = 1e-8  # Of its diagonal entry. Below it, the components are too near to dependence.
_LEVEL = 1e-3  # Of the pull. Next to a faint entry, a steep gradient can promise little gain.


class _Tile(NamedTuple):
    """Some rows' problems. The last axis runs over the rows."""

    x: NDArray
    ratio: NDArray  # x / y
    curvature: NDArray  # x / y**2
    w: NDArray
    pull: NDArray
    step: NDArray
    inverse: NDArray  # Of each pivot, or zero for a code that is held at zero.
    hessian: NDArray


def is_narrow(k: int, n_features: int) -> bool:
    return k <= min(n_features, 12) and n_features <= 128


def narrow_codes(X: NDArray, model: Model) -> NDArray:
    (d, k), width = model.Ht.shape, panel_width(np.float64)
    shapes = (3, d, width), (4, k, width), (1, k, k, width)
    tile = _Tile._make(part for shape in shapes for part in aligned_zeros(shape, np.float64))
    codes, is_optimal = np.empty((len(X), k)), np.empty(len(X), bool)
    _code_tiles(X, model, tile, codes, is_optimal)
    if not is_optimal.all():
        codes[~is_optimal] = newton_codes(read_only(X[~is_optimal]), model)
    return codes


@kernel
def _code_tiles(X: NDArray, model: Model, tile: _Tile, codes: NDArray, is_optimal: NDArray) -> None:
    (d, k), like = model.Ht.shape, wide(tile.x)
    for first in range(0, len(X), lanes(like)):
        for r in range(lanes(like)):
            row = X[min(first + r, len(X) - 1)]
            for j in range(d):
                tile.x[j, r] = row[j] if model.reached[j] else 0.0
        mass = like
        for j in range(d):
            mass += load(tile.x, (j, 0), like)
        # Each row is solved in the unit of its sum.
        scale = where(mass > 0.0, 1.0 / mass, 0.0)
        for j in range(d):
            store(tile.x, (j, 0), load(tile.x, (j, 0), like) * scale)
        for a in range(k):
            store(tile.w, (a, 0), where(mass > 0.0, splat(like, 1.0), 0.0))

        is_done = mass == 0.0
        for step in range(_N_WARM_UPS + _MOST_STEPS):
            _find_pull(model.Ht, tile)
            if step < _N_WARM_UPS:
                for a in range(k):
                    w = load(tile.w, (a, 0), like) * load(tile.pull, (a, 0), like)
                    store(tile.w, (a, 0), w * (1 / (model.sums[a] + model.l1[a] + 1e-100)))
                continue
            is_done = is_done | _newton_step(model, tile, mass, is_done)
            if not bits(~is_done & (mass > 0.0)):
                break

        for a in range(k):
            store(tile.w, (a, 0), load(tile.w, (a, 0), like) * mass)
        for r in range(min(lanes(like), len(X) - first)):
            is_optimal[first + r] = bits(is_done) >> r & 1
            for a in range(k):
                codes[first + r, a] = tile.w[a, r]


@inline
def _find_pull(Ht: NDArray, tile: _Tile) -> None:
    (d, k), like = Ht.shape, wide(tile.x)
    for j in range(d):
        y = like
        for a in range(k):
            y = fma(Ht[j, a], load(tile.w, (a, 0), like), y)
        inverse = 1.0 / maximum(y, LEAST_PREDICTION)
        ratio = load(tile.x, (j, 0), like) * inverse
        store(tile.ratio, (j, 0), ratio)
        store(tile.curvature, (j, 0), ratio * inverse)
    for a in range(k):
        pull = like
        for j in range(d):
            pull = fma(Ht[j, a], load(tile.ratio, (j, 0), like), pull)
        store(tile.pull, (a, 0), pull)


@inline
def _newton_step(model: Model, tile: _Tile, mass: Vector, is_done: Vector) -> Any:
    """Move the codes of the rows that are not done. Return which rows this has solved."""
    Ht, w, step, hessian = model.Ht, tile.w, tile.step, tile.hessian
    (d, k), like = Ht.shape, wide(w)
    gain, is_sound = like, mass > 0.0
    # The Hessian's factors L D L.T, a row at a time: L goes below the diagonal, and L D above it.
    for a in range(k):
        ridge, old = mass * model.l2[a], load(w, (a, 0), like)
        descent = load(tile.pull, (a, 0), like) - fma(ridge, old, model.sums[a] + model.l1[a])
        is_free = (old > 0.0) | (descent > 0.0)
        is_level = abs(descent) < load(tile.pull, (a, 0), like) * _LEVEL
        for b in range(a + 1):
            entry = ridge if a == b else like
            for j in range(d):
                entry = fma(Ht[j, a] * Ht[j, b], load(tile.curvature, (j, 0), like), entry)
            store(hessian, (a, a, 0), entry)
            for c in range(b):
                entry -= load(hessian, (b, c, 0), like) * load(hessian, (c, a, 0), like)
            if b < a:
                lower = entry * load(tile.inverse, (b, 0), like)
                store(hessian, (a, b, 0), lower)
                store(hessian, (b, a, 0), entry)
                descent -= lower * load(step, (b, 0), like)
        least = load(hessian, (a, a, 0), like) * _LEAST_PIVOT + LEAST_PREDICTION
        inverse = where(is_free, 1.0 / maximum(entry, least), 0.0)
        store(tile.inverse, (a, 0), inverse)
        store(step, (a, 0), descent)
        gain = fma(descent * inverse, descent, gain)
        is_sound = is_sound & (~is_free | ((entry > least) & is_level))

    for a in range(k - 1, -1, -1):
        change = load(step, (a, 0), like) * load(tile.inverse, (a, 0), like)
        for b in range(a + 1, k):
            change -= load(hessian, (b, a, 0), like) * load(step, (b, 0), like)
        store(step, (a, 0), change)
        old, pull = load(w, (a, 0), like), load(tile.pull, (a, 0), like)
        is_needed = load(hessian, (a, a, 0), like) * old > pull * 0.5
        least = where(is_needed, old * _DEEPEST_FALL, 0.0)
        store(w, (a, 0), where(is_done, old, maximum(old + change, least)))
        is_sound = is_sound & (old + change >= least)
    return is_sound & (gain <= TOLERANCE)
