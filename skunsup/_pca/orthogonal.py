"""Block Gram-Schmidt on all cores. A basis has orthonormal rows, and a block has columns."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.parallel.threads import parallel_map, parallel_sum

_MOST_PIECES = 16
_PIECE_ENTRIES = 2**18


def pieces(length: int, width: int) -> list[slice]:
    """Cut a long axis for threads, in a way that does not depend on their number."""
    count = min(2 * (length * width // (2 * _PIECE_ENTRIES)), _MOST_PIECES) or 1
    size = -(-length // count)
    return [slice(start, start + size) for start in range(0, length, size)]


def inner(rows: NDArray, block: NDArray) -> NDArray:
    """rows @ block, where the axis that they share is long."""
    cuts = pieces(len(block), len(rows) + block.shape[1])
    return parallel_sum(lambda cut: rows[:, cut] @ block[cut], cuts)


def outer(block: NDArray, small: NDArray) -> NDArray:
    """block @ small."""
    out = np.empty((len(block), small.shape[1]))
    cuts = pieces(len(block), sum(small.shape))
    parallel_map(lambda cut: np.matmul(block[cut], small, out=out[cut]), cuts)
    return out


def project_out(block: NDArray, basis: NDArray) -> NDArray:
    """Subtract from the block, in place, its part in the basis. Return that part's coordinates."""
    coordinates = inner(basis, block)

    def subtract(cut: slice) -> None:
        block[cut] -= basis[:, cut].T @ coordinates

    if len(basis):
        parallel_map(subtract, pieces(len(block), len(basis) + block.shape[1]))
    return coordinates


def orthonormalise(block: NDArray, basis: NDArray | None = None) -> NDArray:
    """Orthonormal columns, outside the basis, that span what the block's do and in their order.

    Where the block has too few directions, arbitrary ones make up the number.
    """
    block = np.array(block, np.float64, order="C")
    basis = np.empty((0, len(block))) if basis is None else basis
    return normalise(block, basis, project_out(block, basis))


def normalise(block: NDArray, basis: NDArray, removed: NDArray) -> NDArray:
    """Finish `orthonormalise`, for a block that has just lost the coordinates `removed`."""
    while True:
        gram = inner(block.T, block)
        # What was removed counts for more, since the basis's own errors come with it.
        lengths = np.sqrt(gram.diagonal() + 256 * np.einsum("ij,ij->j", removed, removed))
        factor, singular = lapack.dpotrf(gram)
        inverse = factor if singular else lapack.dtrtri(factor)[0]
        growth = np.inf if singular else np.abs(lengths[:, None] * inverse).max()  # Of errors.
        if growth < 1e6:
            block = outer(block, inverse)
        else:
            # Without the noise, QR could fill the gaps with directions that the basis has.
            noise = np.random.default_rng(len(basis)).uniform(-1, 1, block.shape)
            noise *= np.where(lengths > 0, lengths, 1) * 4e-16 / np.sqrt(len(block))
            block = np.ascontiguousarray(np.linalg.qr(block + noise)[0])
        if growth < 16:
            return block
        removed = project_out(block, basis)
