"""The deflation solver: block Lanczos on what the directions found so far leave unexplained.

The recurrence is Golub and Underwood's (1977), with the thick restarts of Wu and Simon (2000).
"""

from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.parallel.threads import parallel_map
from skunsup._pca.orthogonal import inner, normalise, orthonormalise, pieces, project_out
from skunsup._pca.spectrum import (
    EPS,
    Effort,
    Goal,
    Pairs,
    leading_pairs,
    n_leading,
    resolved,
    rounding_errors,
)

_LOOK_WORK = 20  # What the Ritz pairs cost, over the cube of the basis's size.


class Operator(Protocol):
    """A Gram matrix, known by its products."""

    size: int
    is_sparse: bool
    dtype: np.dtype  # The least precision that suits its products.
    work: float  # The cost of a product with one vector, in float64 operations at full speed.
    floor: float  # Eigenvalues below this are rounding errors of the data.

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray: ...


def block_width(is_sparse: bool, dtype: DTypeLike, count: int) -> int:
    """Dense products take a whole panel for the price of one vector. Sparse ones gain less."""
    if is_sparse:
        return 4 if count < 16 else 8 if count < 256 else 16
    return 128 // np.dtype(dtype).itemsize


def deflate(operator: Operator, goal: Goal, effort: Effort, found: Pairs | None = None) -> Pairs:
    """The leading eigenpairs, going on from those already `found`.

    One run of Lanczos usually finds all. It cannot see eigenvalues that its rounding errors hide,
    nor more equal ones than its block has vectors: those need a run without the larger ones.
    """
    found, dtype = found or Pairs(np.empty(0), np.empty((0, operator.size))), operator.dtype
    while len(found.values) < goal.size(found.values):
        width = block_width(operator.is_sparse, dtype, goal.count - len(found.values))
        lanczos = Lanczos(operator, dtype, width, found.vectors, effort)
        largest = found.values.max(initial=0)
        run, sizes = lanczos.converge(goal.after(found.values), largest)
        if not effort.ran_out and run.values[0] > operator.floor:
            errors = rounding_errors(run.values, sizes, dtype)
            # Locked directions leak rounding errors into the products, less so in a later run.
            leak = min(1e3 * EPS * np.sqrt(largest * run.values[0]), 1e-6 * run.values[0])
            clear = n_leading(resolved(run.values, errors, effort.tol) & (run.values > leak))
            if clear < len(run.values) and dtype == np.float32:
                dtype = np.dtype(np.float64)
                continue
            certain = min(max(clear, 1), _n_complete(run.values, width, effort.tol))
            if certain < len(run.values):
                # A power step leaves less of these directions behind, to be taken for small ones.
                sharper = operator.times(run.vectors[:certain].T, dtype)
                effort.count_pass()
                run = Pairs(run.values[:certain], orthonormalise(sharper, found.vectors).T)
        found = found.then(run)
    return found.first(goal.size(found.values))


def _n_complete(values: NDArray, width: int, tol: float) -> int:
    """How many come before the first place where a copy of an eigenvalue could be missing."""
    equal = values[width - 1 :] >= (1 - min(10 * tol, 1e-4)) * values[: 1 - width]
    first = n_leading(~equal)
    if first == len(equal):
        return len(values)
    return first + n_leading(equal[first:]) + width - 1


class Lanczos:
    """An orthonormal basis of a Krylov space outside the `locked` rows, and the operator in it."""

    def __init__(
        self, operator: Operator, dtype: np.dtype, width: int, locked: NDArray, effort: Effort
    ) -> None:
        self.operator, self.dtype, self.width, self.effort = operator, dtype, width, effort
        self.n_locked, self.room = len(locked), operator.size - len(locked)
        self.rows = locked  # And after them the basis, of which `size` rows are in use.
        self.size = self.recent = 0
        self.projected, self.sizes = np.empty((0, 0)), np.empty(0)
        start = effort.rng.uniform(-1, 1, (operator.size, min(self.width, self.room)))
        self.block = orthonormalise(start, locked)

    def converge(self, goal: Goal, largest: float) -> tuple[Pairs, NDArray]:
        """The pairs that the goal asks for, and the `sizes` of `rounding_errors`.

        The `largest` locked eigenvalue bounds the accuracy of the products.
        """
        wanted = least = goal.size(np.empty(0))
        self._reserve(wanted)
        work, patience = 0.0, _LOOK_WORK
        while True:
            coupling = self._extend()
            full = self.size + max(self.block.shape[1], 1) > len(self.sizes)
            tired = self.effort.n_iter >= self.effort.max_iter
            work += self.width * (self.operator.work + 8 * self.operator.size * self.size)
            if self.size < least or not (full or tired or work > patience * self.size**3):
                continue  # A look at the Ritz pairs would cost more than the steps since the last.
            work = 0.0
            projected = self.projected[: self.size, : self.size]
            ritz = leading_pairs(projected, goal)
            wanted = goal.size(ritz.values)
            residuals = np.linalg.norm(ritz.vectors[:, -coupling.shape[1] :] @ coupling.T, axis=1)
            top = abs(ritz.values[0])
            rounding = EPS * (top + 4 * np.sqrt(top * largest)) + self.operator.floor
            allowed = self.effort.tol * np.abs(ritz.values) + rounding
            is_near = (residuals <= 1e4 * allowed).all()
            patience = _LOOK_WORK * (1 if is_near else 4)
            converged = self.size == self.room or (residuals <= allowed).all()
            if wanted <= self.size and (converged or tired):
                self.effort.ran_out |= not converged
                self._shrink(ritz)
                return Pairs(ritz.values, self._basis[:wanted].copy()), self.sizes[:wanted]
            if full and not self._reserve(wanted):
                self._shrink(leading_pairs(projected, Goal(wanted + (self.size - wanted) // 4)))

    @property
    def _basis(self) -> NDArray:
        return self.rows[self.n_locked :]

    def _extend(self) -> NDArray:
        """Add the block to the basis. Return its product's coordinates in the next block."""
        new = slice(self.size, self.size + self.block.shape[1])
        self._basis[new], self.size = self.block.T, new.stop
        product = self.operator.times(self.block, self.dtype)
        self.effort.count_pass()

        # In exact arithmetic the recent rows would be enough. The rest lose only rounding errors.
        known = self.rows[: self.n_locked + self.size]
        near = project_out(product, self._basis[self.recent : self.size])
        far = project_out(product, known)
        self.projected[: self.size, new] = far[self.n_locked :]
        self.projected[self.recent : self.size, new] += near
        self.sizes[new], self.recent = self.projected.diagonal()[new], new.start

        left = self.room - self.size
        self.block = product[:, :left]
        if left:
            self.block = normalise(self.block, known, far[:, :left])
        return inner(self.block.T, product)

    def _reserve(self, wanted: int) -> bool:
        """Make room for a search for so many pairs, unless there is enough."""
        if 2 * wanted + 8 * self.width <= len(self.sizes) or len(self.sizes) == self.room:
            return False
        capacity = 3 * wanted + 12 * self.width
        capacity = self.room if capacity + self.width > self.room else capacity
        rows = np.empty((self.n_locked + capacity, self.operator.size))
        rows[: self.n_locked + self.size] = self.rows[: self.n_locked + self.size]
        projected, sizes = np.zeros((capacity, capacity)), np.zeros(capacity)
        projected[: len(self.sizes), : len(self.sizes)] = self.projected
        sizes[: len(self.sizes)] = self.sizes
        self.rows, self.projected, self.sizes = rows, projected, sizes
        return True

    def _shrink(self, ritz: Pairs) -> None:
        """Replace the basis by these Ritz vectors."""
        count, rotation = len(ritz.values), np.ascontiguousarray(ritz.vectors)

        def rotate(cut: slice) -> None:
            self._basis[:count, cut] = rotation @ self._basis[: self.size, cut]

        parallel_map(rotate, pieces(self.operator.size, self.size))
        self.sizes[:count] = rotation**2 @ self.sizes[: self.size]
        self.projected[:count, :count] = np.diag(ritz.values)
        self.size, self.recent = count, 0
