"""The best codes of rows for fixed components. Each row is solved alone, to its own optimum."""

import functools

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block, as_block, as_dense, as_table
from skunsup._core.jit import kernel
from skunsup._core.products import multiply, pack, padded_zeros
from skunsup._nmf.active_set import Workspace, make_workspace, solve
from skunsup._nmf.descent import Factor
from skunsup._nmf.divergence import padded
from skunsup._nmf.hals import sweep
from skunsup._nmf.newton import Model, newton_codes
from skunsup._nmf.objective import FROBENIUS, Penalty

_TOLERANCES = {4: 5e-7, 8: 1e-12}  # On the gradient, by the bytes of a float.


class Coder:
    """Called on a block, it returns the codes. `penalty` is per column."""

    def __init__(self, H: NDArray, *, beta: float, penalty: Penalty, dtype: np.dtype) -> None:
        self.beta, self.dtype = beta, dtype
        (l1, l2), H = penalty.times(H.shape[1]), np.asarray(H, np.float64, order="C")
        # Where several codes fit equally well, the one found must not hang on the order of H.
        self.order = (H * np.sqrt(np.arange(1, H.shape[1] + 1))).sum(axis=1).argsort(kind="stable")
        self.H = H[self.order]
        norms = np.sqrt(np.einsum("ij,ij->i", self.H, self.H) + (l2 if beta == FROBENIUS else 0))
        self.scales = 1 / np.where(norms > 0, norms, 1)
        self.H *= self.scales[:, np.newaxis]
        self.l1, self.l2 = l1 * self.scales, l2 * self.scales * self.scales
        if beta == FROBENIUS:
            # Near the largest float32, a row's product with a unit vector would overflow.
            self.shrink = 2.0**-40 if norms.max() > 2.0**40 else 1.0
            self.panels = pack(self.H.T, dtype)
            self.panels *= self.shrink
            self.gram = self.H @ self.H.T + np.diag(self.l2)

    def __call__(self, block: Block) -> NDArray:
        codes = np.empty((block.shape[0], len(self.H)), self.dtype)
        self.write(block, codes)
        return codes

    def write(self, block: Block, out: NDArray) -> None:
        if self.beta == FROBENIUS:
            self._least_squares(block, out)
        else:
            out[:] = self._newton(block)

    @functools.cached_property
    def _model(self) -> Model:
        sums, reached = self.H.sum(axis=1), self.H.any(axis=0)
        return Model(self.H.T.copy(), sums, reached, self.l1, self.l2, self.beta)

    def _newton(self, block: Block) -> NDArray:
        return (newton_codes(block, self._model) * self.scales).take(self.order.argsort(), axis=1)

    def _least_squares(self, block: Block, out: NDArray) -> None:
        """Coordinate descent finds most of the zeros, and the active-set method ends exactly."""
        k, products = len(self.H), np.empty_like(out)
        l1, scales = self.l1 * self.shrink, self.scales / self.shrink
        multiply(block, self.panels, products)
        rough = Factor(*np.zeros((2, *out.shape), self.dtype))
        targets = (products - l1).astype(self.dtype) if l1.any() else products.copy()
        sweep(targets, self.gram.astype(self.dtype), 0.0, rough, min(10 + k // 2, 40), 0.0)
        problem = padded(self.gram), products, l1, _TOLERANCES[self.dtype.itemsize]
        scratch = padded_zeros(2, k, np.float64), make_workspace(k)
        _solve_rows(*problem, rough.last, self.order, scales, out, *scratch)

        incomplete = np.isnan(products[:, 0]).nonzero()[0]  # Each has its own Gram matrix.
        n_at_once = max(2**28 // (block.shape[1] * k * max(k, 256)), 1)
        for start in range(0, len(incomplete), n_at_once):
            some = incomplete[start : start + n_at_once]
            out[some] = self._newton(as_block(as_dense(as_block(as_table(block)[some]))))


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
