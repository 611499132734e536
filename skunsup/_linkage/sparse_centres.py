"""Clusters held as weighted means of sparse rows, which are formed only while they are in use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, as_block, entry
from skunsup._core.metrics.euclidean import CANCELLED
from skunsup._core.metrics.pairwise import Points
from skunsup._core.neighbors.costs import BETWEEN_CENTRES, OFFSET, WEIGHT, cost_to
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.simd.jit import inline, kernel
from skunsup._linkage.centres import exact_origin
from skunsup._linkage.clusters import cost_between, refresh
from skunsup._linkage.linkages import WARD, centre_terms, merge_terms, share


class DenseCentre(NamedTuple):
    """One centre, spread out over the columns."""

    values: NDArray
    is_used: NDArray
    used: NDArray  # The columns in use. Last, how many they are.


class SparseCentres(NamedTuple):
    linkage: int
    rows: Csr
    columns: Csr
    slots: NDArray  # The slot of each row,
    shares: NDArray  # how much it counts there,
    next_rows: NDArray  # and the next row of that slot, in a circular list.
    sizes: NDArray
    terms: NDArray
    means: NDArray  # Of each centre's entries, under correlation, where it counts less this.
    norms: NDArray  # Squared.
    own: DenseCentre
    other: DenseCentre
    products: NDArray  # Scratch: of `own` with each row, and with each centre (kept at zero).
    # One cluster often takes in the rows one by one, and to form it each time would be slow.
    largest: NDArray  # Its slot, or -1,
    largest_products: NDArray  # and the products of its centre with each row.

    def search_cost(self) -> float:
        return SCALAR * (len(self.rows.data) + 4 * len(self.sizes))

    def refresh(self, a: int) -> None:
        _form(self.rows, self.shares, self.next_rows, a, self.own)

    def cost_between(self, a: int, b: int) -> float:
        own, d2 = self.terms[a], _squared_distance(self, a, b)
        return cost_to(BETWEEN_CENTRES, d2, own[OFFSET], own[WEIGHT], self.terms[b])

    def nearest(self, a: int) -> tuple[int, float]:
        terms, largest, with_centres = self.terms, self.largest[0], self.products[1]
        if largest < 0 or self.sizes[a] > self.sizes[largest]:
            self.largest[0] = a
        with_rows = self.largest_products if self.largest[0] == a else self.products[0]
        is_formed = a != largest
        if is_formed:
            refresh(self, a)
            _blend_products(self, 1.0, with_rows)
        for k in range(len(with_rows)):
            with_centres[self.slots[k]] += self.shares[k] * with_rows[k]
        slot, best, mean = a, np.inf, self.rows.shape[1] * self.means[a]
        for b in range(len(with_centres)):
            if self.sizes[b] > 0 and b != a and best > 0:
                norms = self.norms[a] + self.norms[b]
                squared = norms - 2.0 * (with_centres[b] - mean * self.means[b])
                cost = cost_to(
                    BETWEEN_CENTRES, squared, terms[a, OFFSET], terms[a, WEIGHT], terms[b]
                )
                if squared < CANCELLED * norms:
                    if not is_formed:
                        refresh(self, a)
                        is_formed = True
                    cost = cost_between(self, a, b)
                if cost < best:
                    slot, best = b, cost
            with_centres[b] = 0.0
        return slot, best

    def merge(self, a: int, b: int, cost: float) -> None:
        refresh(self, a)
        squared = cost if self.linkage > WARD else _squared_distance(self, a, b)
        part = share(self.linkage, self.sizes[a], self.sizes[b])
        if self.largest[0] == b:
            _blend_products(self, part, self.largest_products)
        elif self.largest[0] == a:
            self.largest[0] = -1
        for slot, factor in ((a, part), (b, 1.0 - part)):
            i = slot
            while True:
                self.slots[i], self.shares[i], i = b, self.shares[i] * factor, self.next_rows[i]
                if i == slot:
                    break
        self.next_rows[a], self.next_rows[b] = self.next_rows[b], self.next_rows[a]
        self.means[b] += part * (self.means[a] - self.means[b])
        self.norms[b] += part * (self.norms[a] - self.norms[b] - (1.0 - part) * squared)
        merge_terms(self.linkage, self.terms, self.sizes, a, b, squared)


def hold_sparse_centres(linkage: int, points: Points, sizes: NDArray) -> SparseCentres:
    X, (n, d) = points.rows.astype(np.float64), points.rows.shape
    if not points.means.any():  # The shift moves only columns that have no zero.
        origin = exact_origin(X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel())
        X.data -= origin[X.indices]
    norms = (X * X).sum(axis=1) - d * points.means**2
    own, other = (
        DenseCentre(np.zeros(d), np.zeros(d, bool), np.zeros(d + 1, np.int64)) for _ in "ab"
    )
    return SparseCentres(
        linkage,
        as_block(X),
        as_block(X.T.tocsr()),
        np.arange(n),
        np.ones(n),
        np.arange(n),
        sizes,
        centre_terms(linkage, np.arange(n), sizes, points.blank),
        points.means.copy(),
        norms,
        own,
        other,
        np.zeros((2, n)),
        np.full(1, -1),
        np.zeros(n),
    )


@inline
def _blend_products(centres: SparseCentres, part: float, products: NDArray) -> None:
    """Replace this part of each product by that of the centre in `own` with the same row."""
    own, columns = centres.own, centres.columns
    for k in range(len(products)):
        products[k] *= 1.0 - part
    for j in own.used[: own.used[-1]]:
        value = part * own.values[j]
        for position in range(columns.indptr[j], columns.indptr[j + 1]):
            i, x = entry(columns, j, position)
            products[i] += value * x


@kernel
def _form(rows: Csr, shares: NDArray, next_rows: NDArray, slot: int, centre: DenseCentre) -> None:
    for j in centre.used[: centre.used[-1]]:
        centre.values[j], centre.is_used[j] = 0.0, False
    i, count = slot, 0
    while True:
        for position in range(rows.indptr[i], rows.indptr[i + 1]):
            column, x = entry(rows, i, position)
            centre.used[count] = column
            count += not centre.is_used[column]
            centre.values[column] += shares[i] * x
            centre.is_used[column] = True
        i = next_rows[i]
        if i == slot:
            break
    centre.used[-1] = count


@inline
def _squared_distance(centres: SparseCentres, a: int, b: int) -> float:
    """Entry by entry, from the centre in `own`."""
    own, other, shift = centres.own, centres.other, centres.means[a] - centres.means[b]
    _form(centres.rows, centres.shares, centres.next_rows, b, other)
    squared, n_unused = 0.0, len(own.values) - own.used[-1]
    for j in own.used[: own.used[-1]]:
        difference = own.values[j] - other.values[j] - shift
        squared += difference * difference
    for j in other.used[: other.used[-1]]:
        if not own.is_used[j]:
            squared += (other.values[j] + shift) * (other.values[j] + shift)
            n_unused -= 1
    return squared + n_unused * shift * shift
