"""The best codes of rows for fixed components. Each row is solved alone, to its own optimum."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block, as_block, as_dense, as_table
from skunsup._core.jit import kernel
from skunsup._core.products import multiply, pack
from skunsup._nmf.active_set import Workspace, make_workspace, solve
from skunsup._nmf.descent import Factor
from skunsup._nmf.divergence import padded
from skunsup._nmf.hals import sweep
from skunsup._nmf.newton import Model, newton_codes
from skunsup._nmf.objective import FROBENIUS, Penalty


class Coder:
    """Called on a block, it returns the codes. `penalty` is per column."""

    def __init__(self, H: NDArray, *, beta: float, penalty: Penalty, dtype: np.dtype) -> None:
        (l1, l2), H = penalty.times(H.shape[1]), H.astype(np.float64)
        # Where several codes fit equally well, the one found must not hang on the order of H.
        order = np.argsort((H * np.sqrt(np.arange(1, H.shape[1] + 1))).sum(axis=1), kind="stable")
        H = H[order]
        norms = np.sqrt(np.einsum("ij,ij->i", H, H) + (l2 if beta == FROBENIUS else 0))
        norms[norms == 0] = 1
        H /= norms[:, np.newaxis]

        self.beta, self.dtype, self.order, self.norms = beta, dtype, order, norms
        self.H, self.l1, self.l2 = H, l1 / norms, l2 / norms / norms
        if beta == FROBENIUS:
            self.panels, self.gram = pack(H.T, dtype), H @ H.T + np.diag(self.l2)

    def __call__(self, block: Block) -> NDArray:
        codes = np.empty((block.shape[0], len(self.H)), self.dtype)
        self.write(block, codes)
        return codes

    def write(self, block: Block, out: NDArray) -> None:
        codes = self._least_squares(block) if self.beta == FROBENIUS else self._newton(block)
        out[:, self.order] = codes / self.norms

    def _newton(self, block: Block) -> NDArray:
        H = self.H
        model = Model(H.T.copy(), H.sum(axis=1), H.any(axis=0), self.l1, self.l2, self.beta)
        return newton_codes(block, model)

    def _least_squares(self, block: Block) -> NDArray:
        """Coordinate descent finds most of the zeros, and the active-set method ends exactly."""
        n_rows, k = block.shape[0], len(self.H)
        products = np.empty((n_rows, k), self.dtype)
        multiply(block, self.panels, products)
        rough = Factor(*np.zeros((2, n_rows, k), self.dtype))
        sweep(products.copy(), self.gram.astype(self.dtype), self.l1, rough, 12 + k // 4, 0.0)
        codes, tolerance = rough.last.astype(np.float64), 8 * float(np.finfo(self.dtype).eps)
        targets = padded(products - self.l1)
        _solve_rows(padded(self.gram), targets, codes, tolerance, make_workspace(k))

        incomplete = np.flatnonzero(np.isnan(products[:, 0]))  # Each has its own Gram matrix.
        n_at_once = max(2**28 // (block.shape[1] * k * max(k, 256)), 1)
        for start in range(0, len(incomplete), n_at_once):
            some = incomplete[start : start + n_at_once]
            codes[some] = self._newton(as_block(as_dense(as_block(as_table(block)[some]))))
        return codes


@kernel
def _solve_rows(
    gram: NDArray, targets: NDArray, codes: NDArray, tolerance: float, space: Workspace
) -> None:
    for i in range(len(codes)):
        solve(gram, targets[i], codes[i], tolerance, space)
