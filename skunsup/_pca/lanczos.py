"""Block Lanczos (Golub and Underwood 1977), with the thick restarts of Wu and Simon (2000)."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.linalg.householder import tridiagonalise
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.orthogonal import (
    normalise,
    orthonormalise,
    project_out,
    project_out_fully,
)
from skunsup._core.linalg.products import panel_width
from skunsup._core.linalg.transposed_matmul import transposed_product
from skunsup._core.linalg.tridiagonal import largest_eigenvalues
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.aligned import aligned_empty
from skunsup._pca.rounding import EPS
from skunsup._pca.spectrum import Budget, Goal, Pairs, SlowConvergence, Spectrum, leading_pairs

_CHECK_WORK = 20  # The work to do between checks for convergence, over the basis's size cubed.


class Operator(Protocol):
    """A Gram matrix, known by its products."""

    size: int
    is_sparse: bool
    dtype: np.dtype  # The least precision that suits its products.
    work: float  # The cost of a product with one vector, in float64 operations at full speed.
    floor: float  # Eigenvalues below this are rounding errors of the data.

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray: ...


class Ritz(NamedTuple):
    """Approximate eigenpairs, and the arguments for their `rounding_errors`."""

    pairs: Pairs
    sizes: NDArray
    dtype: np.dtype


def block_width(is_sparse: bool, dtype: DTypeLike, count: int) -> int:
    """Dense products take a whole panel for the price of one vector. Sparse ones gain less."""
    if is_sparse:
        return 4 if count < 16 else 8 if count < 64 else 16
    return max(panel_width(dtype), 16)  # Narrower products would wait for memory.


def basis_capacity(count: int, width: int) -> int:
    return 3 * count + 12 * width


class Lanczos:
    """An orthonormal basis Q of a Krylov space of G, outside the `locked` pairs, and Q.T G Q."""

    def __init__(
        self, operator: Operator, dtype: np.dtype, width: int, locked: Pairs, budget: Budget
    ) -> None:
        self.operator, self.dtype, self.width, self.budget = operator, dtype, width, budget
        self.n_locked, self.largest_locked = len(locked.values), locked.values.max(initial=0)
        self.locked_values = locked.values
        self.dimension = operator.size - self.n_locked
        self.columns = locked.vectors.T  # And after them Q, of which `size` columns are in use.
        self.size = self.recent = 0  # The next product has parts along the columns from `recent`.
        self.projected, self.sizes, self.n_steps = np.empty((0, 0)), np.empty(0), 0
        self.asymmetry = 0.0  # The most seen in Q.T G Q. It measures the products' errors.
        start = budget.rng.uniform(-1, 1, (operator.size, min(width, self.dimension)))
        self.block = orthonormalise(start, self.columns)

    def converge(self, goal: Goal) -> Ritz:
        """The pairs that the goal asks for."""
        wanted = least = goal.size(np.empty(0))
        self._reserve(wanted)
        n_steps, excess = 1, np.inf
        while True:
            image, n_steps = self._extend_until_check(least, n_steps)
            ritz, spectrum = leading_pairs(self.projected[: self.size, : self.size], goal)
            wanted = goal.size(ritz.values)
            # G Q s - theta Q s = (what is left of the last image) @ (the last entries of s)
            coupling = transposed_product(self.block, image)
            residuals = np.linalg.norm(ritz.vectors[:, -image.shape[1] :] @ coupling.T, axis=1)
            before, excess = excess, (residuals / self._allowed_residuals(ritz.values)).max()
            converged = self.size == self.dimension or not excess > 1
            if wanted <= self.size and (converged or self.budget.at_max_iter):
                self.budget.ran_out |= not converged
                self.budget.spectrum = self._with_locked(spectrum)
                return self._result(ritz)
            self._give_up_if_slow(wanted)
            n_steps = self._steps_to_next_check(before, excess, n_steps)
            if self._is_full and not self._reserve(wanted):
                self._restart(wanted + (self.size - wanted) // 4)

    @property
    def _locked(self) -> NDArray:
        return self.columns[:, : self.n_locked]

    @property
    def _basis(self) -> NDArray:
        return self.columns[:, self.n_locked :]

    @property
    def _is_full(self) -> bool:
        return self.size + max(self.block.shape[1], 1) > len(self.sizes)

    def _allowed_residuals(self, values: NDArray) -> NDArray:
        """`tol` of each value, or else what rounding leaves.

        The locked directions may add errors up to a bound. They add far less if they lie in columns
        of their own, as a timestamp does, so only the errors that were measured count.
        """
        top = abs(values[0])
        from_locked = 4 * min(EPS * np.sqrt(top * self.largest_locked), self.asymmetry)
        return (
            self.budget.tol * np.abs(values)
            + EPS * top
            + from_locked
            + max(self.operator.floor, 1e-300)
        )

    def _give_up_if_slow(self, wanted: int) -> None:
        """Each step divides the error by about exp(acosh(2 r - 1)), as Chebyshev's polynomials do.

        r is the last wanted eigenvalue over the one a block further on. Ritz values overstate it.
        """
        size, width, most = self.size, self.width, self.budget.most_passes
        if size < wanted + 2 * width or not 2 * self.n_steps <= most < math.inf:
            return
        values = largest_eigenvalues(tridiagonalise(self.projected[:size, :size]), wanted + width)
        last, beyond = values[wanted - 1], values[-1]
        if beyond > self.operator.floor + 1e3 * EPS * values[0]:
            rate = math.acosh(2 * last / beyond - 1)
            if -math.log(self.budget.tol) > rate * most:
                raise SlowConvergence

    def _steps_to_next_check(self, before: float, excess: float, n_steps: int) -> int:
        """Half of those needed at the last rate, since convergence speeds up."""
        most = 1 + self.n_steps // 4
        if not 1 < excess < before:
            return most if excess > 1 else 1
        return min(int(n_steps * math.log(excess) / math.log(before / excess) / 2) + 1, most)

    def _extend_until_check(self, least_size: int, least_steps: int) -> tuple[NDArray, int]:
        """Take steps until they cost more than a check. Return the last image, and their number."""
        work, first = 0.0, self.n_steps
        while True:
            image = self._extend()
            work += self.width * (self.operator.work + 8 * self.operator.size * self.size)
            is_due = self.n_steps - first >= least_steps and work > _CHECK_WORK * self.size**3
            if self.size >= least_size and (is_due or self._is_full or self.budget.at_max_iter):
                return image, self.n_steps - first

    def _extend(self) -> NDArray:
        """Add the block to the basis. Return the part of G @ block that lies outside it."""
        new = slice(self.size, self.size + self.block.shape[1])
        project_out_fully(self.block, self._locked)
        product(self.block, np.eye(self.block.shape[1]), out=self._basis[:, new])  # A copy.
        image, self.size = self.operator.times(self.block, self.dtype), new.stop
        self.budget.count_pass()
        self.n_steps += 1

        # In exact arithmetic `far` would be zero.
        known = self.columns[:, : self.n_locked + self.size]
        project_out_fully(image, self._locked)
        near = project_out(image, self._basis[:, self.recent : self.size])
        far = project_out(image, known)
        self.projected[: self.size, new] = far[self.n_locked :]
        self.projected[self.recent : self.size, new] += near
        corner = self.projected[new, new]
        self.asymmetry = max(self.asymmetry, float(np.linalg.norm(corner - corner.T)))
        self.sizes[new], self.recent = corner.diagonal(), new.start

        left = self.dimension - self.size
        self.block = np.ascontiguousarray(image[:, :left])
        if left:
            self.block = normalise(self.block, known, far[:, :left])
        return image

    def _reserve(self, wanted: int) -> bool:
        """Make room for a search for so many pairs. Return False if there was enough."""
        if 2 * wanted + 8 * self.width <= len(self.sizes) or len(self.sizes) == self.dimension:
            return False
        capacity = basis_capacity(wanted, self.width)
        capacity = self.dimension if capacity + self.width > self.dimension else capacity
        shape, n_used = (self.operator.size, self.n_locked + capacity), self.n_locked + self.size
        n_bytes = 8 * (shape[0] * (shape[1] + n_used) + 3 * capacity**2)
        check_room(n_bytes, f"Finding {wanted:,} principal components", "Ask for fewer.")
        columns = aligned_empty(shape, float)
        columns[:, :n_used] = self.columns[:, :n_used]
        projected, sizes = np.zeros((capacity, capacity)), np.zeros(capacity)
        projected[: len(self.sizes), : len(self.sizes)] = self.projected
        sizes[: len(self.sizes)] = self.sizes
        self.columns, self.projected, self.sizes = columns, projected, sizes
        return True

    def _restart(self, count: int) -> None:
        """Replace the basis by so many leading Ritz vectors."""
        values, rotation = leading_pairs(self.projected[: self.size, : self.size], Goal(count))[0]

        def rotate(a: int, b: int) -> None:
            self._basis[a:b, :count] = self._basis[a:b, : self.size] @ rotation.T

        self._over_rows(rotate, count)
        self.sizes[:count] = rotation**2 @ self.sizes[: self.size]
        self.projected[:count, :count] = np.diag(values)
        self.size, self.recent = count, 0

    def _with_locked(self, spectrum: Spectrum) -> Spectrum:
        diagonal, off = spectrum
        return np.append(self.locked_values, diagonal), np.append(np.zeros(self.n_locked), off)

    def _result(self, ritz: Pairs) -> Ritz:
        values, rotation = ritz
        vectors = np.empty((len(values), self.operator.size))

        def rotate(a: int, b: int) -> None:
            np.matmul(rotation, self._basis[a:b, : self.size].T, out=vectors[:, a:b])

        self._over_rows(rotate, len(values))
        return Ritz(Pairs(values, vectors), rotation**2 @ self.sizes[: self.size], self.dtype)

    def _over_rows(self, rotate: Callable[[int, int], None], count: int) -> None:
        tasks = plan(self.operator.size, MULTIPLY_ADD * count * self.size, overhead=2 * PYTHON_CALL)
        parallel_ranges(rotate, tasks.n_items, tasks.size)
