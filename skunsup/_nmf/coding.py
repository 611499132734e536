"""The best codes of rows for fixed components. Each row is solved alone, to its own optimum."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.data.blocks import Block, as_block, as_dense, as_table
from skunsup._core.linalg.nnls import nonnegative_least_squares
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER, Penalty
from skunsup._nmf.products import row_products
from skunsup._nmf.row_problems import Components, write_newton_codes
from skunsup._nmf.short_rows import are_short, write_short_codes
from skunsup._nmf.working_rows import dense_if_needed

_LEAST_EIGENVALUE = 1e-4
_DENSE_ENTRIES = 2**21  # Of unsolved rows that are copied at a time.


class Coder:
    """Called on a block, it returns the codes.

    `penalty` is per column. The column `means`, in any unit, guide rows with missing entries.
    """

    def __init__(
        self, H: NDArray, means: NDArray, *, beta: float, penalty: Penalty, dtype: np.dtype
    ) -> None:
        self.means, self.beta, self.dtype = means, beta, dtype
        (l1, l2), H = penalty.times(H.shape[1]), np.asarray(H, np.float64, order="C")
        # Where several codes fit equally well, the one found must not depend on the order of H.
        keys = np.einsum("ij,j->i", H, np.sqrt(np.arange(1.0, H.shape[1] + 1)))
        self.order = keys.argsort(kind="stable")
        self.H = H[self.order]
        norms = np.sqrt(np.einsum("ij,ij->i", self.H, self.H) + (l2 if beta == FROBENIUS else 0))
        self.scales = 1 / np.where(norms > 0, norms, 1)
        self.H *= self.scales[:, np.newaxis]
        self.l1, self.l2 = l1 * self.scales, l2 * self.scales * self.scales
        if beta == FROBENIUS:
            # Near the largest float32, a row's product with a unit vector would overflow.
            self.shrink = 2.0**-40 if norms.max() > 2.0**40 else 1.0
            self.gram = self.H @ self.H.T + np.diag(self.l2)
            in_single = dtype == np.float32 and _are_distinct(self.gram)
            shrunk = self.H if self.shrink == 1 else self.H * self.shrink
            self.factor = shrunk.astype(np.float32 if in_single else np.float64, copy=False)

    def __call__(self, block: Block) -> NDArray:
        codes = np.empty((block.shape[0], len(self.H)), self.dtype)
        self.write(block, codes)
        return codes

    def write(self, block: Block, out: NDArray) -> None:
        if self.beta == FROBENIUS:
            self._write_least_squares(block, out)
        elif self.beta == KULLBACK_LEIBLER and are_short(*self.H.shape):
            self._write_one_by_one(block, write_short_codes(block, self._components, out), out)
        else:
            write_newton_codes(dense_if_needed(block, self.beta), self._components, out)

    @functools.cached_property
    def _components(self) -> Components:
        sums, is_reached = self.H.sum(axis=1), self.H.any(axis=0)
        shares = self.means / (self.means.sum() or 1.0)
        penalties, places = (self.l1, self.l2), (self.order, self.scales)
        return Components(self.H.T.copy(), sums, is_reached, shares, *penalties, *places, self.beta)

    def _write_least_squares(self, block: Block, out: NDArray) -> None:
        """The normal equations are `H @ H.T @ w = H @ x - l1`."""
        targets, scales = row_products(self.factor, block), self.scales / self.shrink
        if self.l1.any():
            targets -= self.shrink * self.l1[:, np.newaxis]
        nonnegative_least_squares(self.gram, targets, self.factor.dtype, out, self.order, scales)
        incomplete = np.flatnonzero(np.isnan(targets[0]))  # Each has its own Gram matrix.
        self._write_one_by_one(block, incomplete, out)

    def _write_one_by_one(self, block: Block, indices: NDArray, out: NDArray) -> None:
        n_at_once = max(_DENSE_ENTRIES // block.shape[1], 1)
        for start in range(0, len(indices), n_at_once):
            some = indices[start : start + n_at_once]
            rows, codes = as_dense(as_block(as_table(block)[some])), out[some]
            write_newton_codes(as_block(rows), self._components, codes)
            out[some] = codes


def _are_distinct(gram: NDArray) -> bool:
    """Whether unit components differ by enough for products in float32 to tell them apart."""
    return lapack.dpotrf(gram - _LEAST_EIGENVALUE * np.eye(len(gram)))[1] == 0
