"""Block Gram-Schmidt on all the allowed threads. Vectors are columns, in float64."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.transposed_matmul import transposed_product

# Limits on the factor by which normalising magnifies a block's rounding errors.
_HARMLESS_GROWTH, _MOST_FOR_CHOLESKY = 16, 1e6


def orthonormalise(block: NDArray, basis: NDArray | None = None) -> NDArray:
    """Orthonormal columns, outside the basis, that span what the block's do and in their order.

    Where the block has too few directions, arbitrary ones make up the number.
    """
    block = np.array(block, np.float64, order="C")
    basis = np.empty((len(block), 0)) if basis is None else basis
    return normalise(block, basis, project_out(block, basis))


def project_out(block: NDArray, basis: NDArray) -> NDArray:
    """block -= Q C, where Q is the orthonormal basis and C = Q.T @ block. Return C."""
    if not basis.size:
        return np.empty((0, block.shape[1]))
    coordinates = transposed_product(basis, block)
    product(basis, -coordinates, offset=block, out=block)
    return coordinates


def project_out_fully(block: NDArray, basis: NDArray) -> None:
    """Repeat `project_out` for as long as that leaves much less behind.

    A basis vector that lies almost within one coordinate can be removed to far below eps.
    """
    last = np.inf
    while (removed := np.abs(project_out(block, basis)).max(initial=0)) < 1e-3 * last and removed:
        last = removed


def normalise(block: NDArray, basis: NDArray, removed: NDArray) -> NDArray:
    """Finish `orthonormalise`, for a block that has just lost the coordinates `removed`.

    Cholesky QR, block @ inv(R) where R.T @ R = block.T @ block, is repeated until it is accurate.
    """
    while True:
        gram = transposed_product(block, block)
        # What was removed counts for more, since the basis's own errors come with it.
        lengths = np.sqrt(gram.diagonal() + _HARMLESS_GROWTH**2 * (removed**2).sum(axis=0))
        factor, is_singular = lapack.dpotrf(gram)
        inverse = factor if is_singular else lapack.dtrtri(factor)[0]
        growth = np.inf if is_singular else np.abs(lengths[:, None] * inverse).max()
        if growth < _MOST_FOR_CHOLESKY:
            block = product(block, inverse)
        else:
            # Without the noise, QR could fill the gaps with directions that the basis has.
            noise = np.random.default_rng(basis.shape[1]).uniform(-1, 1, block.shape)
            noise *= np.where(lengths > 0, lengths, 1) * 4e-16 / np.sqrt(len(block))
            block = np.ascontiguousarray(np.linalg.qr(block + noise)[0])
        if growth < _HARMLESS_GROWTH:
            return block
        removed = project_out(block, basis)
