"""The best codes of rows for fixed components. Each row is solved alone, to its own optimum."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.data.blocks import Block, as_block, as_dense, as_table
from skunsup._core.linalg.products import multiply, pack, padded_zeros
from skunsup._core.simd.jit import kernel
from skunsup._nmf.active_set import Workspace, make_workspace, solve
from skunsup._nmf.descent import Factor
from skunsup._nmf.divergence import padded
from skunsup._nmf.hals import sweep
from skunsup._nmf.narrow import is_narrow, narrow_codes
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER, Penalty
from skunsup._nmf.row_codes import Model, newton_codes

_TOLERANCES = {4: 5e-7, 8: 1e-12}  # On the gradient, by the bytes of a float.
_LEAST_EIGENVALUE = 1e-4


class Coder:
    """Called on a block, it returns the codes.

    `penalty` is per column. The column `means`, in any unit, guide rows with missing entries.
    """

    def __init__(
        self, H: NDArray, means: NDArray, *, beta: float, penalty: Penalty, dtype: np.dtype
    ) -> None:
        self.means, self.beta, self.dtype = means, beta, dtype
        (l1, l2), H = penalty.times(H.shape[1]), np.asarray(H, np.float64, order="C")
        # Where several codes fit equally well, the one found must not hang on the order of H.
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
            self.panels = pack(shrunk.T, np.float32 if in_single else np.float64)

    def __call__(self, block: Block) -> NDArray:
        codes = np.empty((block.shape[0], len(self.H)), self.dtype)
        self.write(block, codes)
        return codes

    def write(self, block: Block, out: NDArray) -> None:
        if self.beta == FROBENIUS:
            self._least_squares(block, out)
        elif self.beta == KULLBACK_LEIBLER and is_narrow(*self.H.shape):
            out[:] = self._restored(narrow_codes(as_block(as_dense(block)), self._model))
        else:
            out[:] = self._restored(newton_codes(block, self._model))

    @functools.cached_property
    def _model(self) -> Model:
        sums, reached = self.H.sum(axis=1), self.H.any(axis=0)
        typical = self.means / (self.means.sum() or 1.0)
        return Model(self.H.T.copy(), sums, reached, typical, self.l1, self.l2, self.beta)

    def _restored(self, codes: NDArray) -> NDArray:
        """Codes for `self.H`, as codes for the components that were given."""
        return (codes * self.scales).take(self.order.argsort(), axis=1)

    def _least_squares(self, block: Block, out: NDArray) -> None:
        """Coordinate descent finds most of the zeros, and the active-set method ends exactly."""
        k, dtype = len(self.H), self.panels.dtype
        products = np.empty(out.shape, dtype)
        l1, scales = self.l1 * self.shrink, self.scales / self.shrink
        multiply(block, self.panels, products)
        rough = Factor(*np.zeros((2, *out.shape), dtype))
        targets = (products - l1).astype(dtype) if l1.any() else products.copy()
        sweep(targets, self.gram.astype(dtype), 0.0, rough, min(10 + k // 2, 40), 0.0)
        problem = padded(self.gram), products, l1, _TOLERANCES[dtype.itemsize]
        scratch = padded_zeros(2, k, np.float64), make_workspace(k)
        _solve_rows(*problem, rough.last, self.order, scales, out, *scratch)

        incomplete = np.isnan(products[:, 0]).nonzero()[0]  # Each has its own Gram matrix.
        n_at_once = max(2**28 // (block.shape[1] * k * max(k, 256)), 1)
        for start in range(0, len(incomplete), n_at_once):
            some = incomplete[start : start + n_at_once]
            rows = as_block(as_dense(as_block(as_table(block)[some])))
            out[some] = self._restored(newton_codes(rows, self._model))


def _are_distinct(gram: NDArray) -> bool:
    """Whether unit components differ by enough for products in float32 to tell them apart."""
    return lapack.dpotrf(gram - _LEAST_EIGENVALUE * np.eye(len(gram)))[1] == 0


@kernel
def _solve_rows(
    gram: NDArray,
    products: NDArray,
    l1: NDArray,
    tolerance: float,
    starts: NDArray,
    order: NDArray,
    scales: NDArray,
    out: NDArray,
    scratch: NDArray,
    space: Workspace,
) -> None:
    k = len(gram)
    target, w = scratch[0], scratch[1][:k]
    for i in range(len(out)):
        for j in range(k):
            target[j], w[j] = products[i, j] - l1[j], starts[i, j]
        solve(gram, target, w, tolerance, space)
        for j in range(k):
            out[i, order[j]] = w[j] * scales[j]
