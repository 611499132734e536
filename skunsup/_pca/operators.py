"""The centred and scaled table A, which is never formed, as the solvers see it.

`Tall` stands for A.T @ A, whose eigenvectors are the axes. `Wide` and `SparseWide` stand for
A @ A.T, which has the same eigenvalues and is smaller where columns outnumber rows.
"""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from scipy.linalg import blas

from skunsup._core.data.blocks import Block, Csr, as_table, read_only
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import LocalRows, Rows, even_share
from skunsup._core.linalg.products import add_transposed_product, multiply, pack, padded_zeros
from skunsup._core.parallel.threads import parallel_map, parallel_sum
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._pca.kernels import add_sparse_product, standardise
from skunsup._pca.scatter import Gram, in_large_blocks, n_stored, scatter, sparse_gram

_CACHED_ROWS = 384  # Still in the cache when the second product reads them.


def product_work(rows: Rows) -> float:
    """The cost of A.T @ A @ v, in float64 operations at full speed."""
    return n_stored(rows) * (30 if rows.is_sparse else 0.7 * rows.dtype.itemsize)


def standardised(block: NDArray, mean: NDArray, weights: NDArray, dtype: DTypeLike) -> NDArray:
    out = np.empty(block.shape, dtype)
    standardise(read_only(block), read_only(mean, float), read_only(weights, float), out)
    return read_only(out)


class Tall:
    """A = (rows - mean) * weights."""

    def __init__(self, rows: Rows, moments: Moments, weights: NDArray, floor: float) -> None:
        self.rows, self.mean, self.weights, self._moments = rows, moments.mean, weights, moments
        self.size, self.floor, self.work = rows.shape[1], floor, product_work(rows)
        self.dtype = np.dtype(np.float64) if rows.is_sparse else rows.dtype
        self.is_sparse = rows.is_sparse

    def gram(self, dtype: DTypeLike) -> Gram:
        return scatter(self.rows, bool(self.mean.any()), dtype)[1].weighted(self.weights)

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        """A.T @ A @ vectors."""
        count = vectors.shape[1]
        if self._centres_blocks:
            panels = pack(vectors, dtype)
            return self._blocks.sum(_centred_times, self.mean, self.weights, panels)[:-1, :count]
        weighted = aligned_zeros((self.size, count + -count % 8), np.float64)
        np.einsum("ij,i->ij", vectors, self.weights, out=weighted[:, :count])
        if self.is_sparse:
            product = self._blocks.sum(_sparse_times, weighted, self.mean @ weighted)
        else:
            product = self._blocks.sum(_dense_times, pack(weighted, dtype), self.mean @ weighted)
        # product -= outer(mean, sums of the scores), in place.
        blas.dger(-1.0, product[-1], self.mean, a=product[:-1].T, overwrite_a=True)
        return np.einsum("ij,i->ij", product[:-1, :count], self.weights)

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        """A.T @ Y and Y.T @ Y in float64, for Y = A @ vectors."""
        rows = self.rows
        if rows.is_sparse:
            rows = rows.recut(max(self.size, 2**20 // vectors.shape[1]))
        return rows.sum(_products, self.mean, self.weights, vectors)

    @cached_property
    def _blocks(self) -> Rows:
        return in_large_blocks(self.rows, self.size * (32 if self.is_sparse else 1024)).held()

    @cached_property
    def _centres_blocks(self) -> bool:
        """Whether centring and scaling the products instead would lose digits or their range."""
        variances = self._moments.squares / self.rows.shape[0]
        far = self.mean**2 > 16 * variances
        extreme = np.abs(np.log10(self.weights[self.weights > 0])) > 15
        return not self.is_sparse and bool(far.any() or extreme.any())


def _sparse_times(block: Csr, vectors: NDArray, offsets: NDArray) -> NDArray:
    """block.T @ Y, and under it the sums of Y = block @ vectors - offsets."""
    product = aligned_zeros((len(vectors) + 1, len(offsets)), np.float64)
    add_sparse_product(block, read_only(vectors), read_only(offsets), product)
    return product


def _dense_times(block: NDArray, panels: NDArray, offsets: NDArray) -> NDArray:
    """Like `_sparse_times`, in the precision of the packed vectors."""
    scores = padded_zeros(len(block), len(panels) * panels.shape[2], panels.dtype)
    product = padded_zeros(block.shape[1] + 1, scores.shape[1], np.float64)
    for start in range(0, len(block), _CACHED_ROWS):
        rows, part = block[start : start + _CACHED_ROWS], scores[start : start + _CACHED_ROWS]
        multiply(rows, panels, part)
        part[:, : len(offsets)] -= offsets
        add_transposed_product(rows, part, product)
    np.einsum("ij->j", scores, dtype=np.float64, out=product[-1])
    return product


def _centred_times(block: NDArray, mean: NDArray, weights: NDArray, panels: NDArray) -> NDArray:
    return _dense_times(standardised(block, mean, weights, panels.dtype), panels, np.empty(0))


def _products(
    block: Block, mean: NDArray, weights: NDArray, vectors: NDArray
) -> tuple[NDArray, NDArray]:
    if isinstance(block, Csr):
        table, weighted = as_table(block), vectors * weights[:, None]
        scores = table @ weighted - mean @ weighted
        back = (table.T @ scores - np.outer(mean, scores.sum(axis=0))) * weights[:, None]
    else:
        table = standardised(block, mean, weights, np.float64)
        scores = table @ vectors
        back = table.T @ scores
    return back, scores.T @ scores


class Wide:
    """A dense `Tall` in memory, transposed. BLAS works on slabs of its columns."""

    def __init__(self, tall: Tall, table: NDArray) -> None:
        self.tall, self.table = tall, table
        (self.size, n_features), self.floor = table.shape, tall.floor
        self.dtype, self.work = np.dtype(np.float64), 4.0 * table.size
        self.is_sparse = False
        width = even_share(n_features, max(2**18 // self.size, 2 * self.size))
        self._slabs = [slice(start, start + width) for start in range(0, n_features, width)]

    def gram(self, dtype: DTypeLike) -> Gram:
        def of_slab(cut: slice) -> NDArray:
            slab = self._slab(cut, dtype)
            return (slab @ slab.T).astype(np.float64, copy=False)

        matrix = parallel_sum(of_slab, self._slabs)
        return Gram(matrix, matrix.diagonal(), np.dtype(dtype))

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        return self.products(vectors)[0]

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        def of_slab(cut: slice) -> tuple[NDArray, NDArray]:
            slab = self._slab(cut, np.float64)
            scores = slab.T @ vectors
            return slab @ scores, scores.T @ scores

        return parallel_sum(of_slab, self._slabs)

    def loadings(self, vectors: NDArray) -> NDArray:
        """A.T @ vectors."""
        vectors = np.ascontiguousarray(vectors)
        parts = parallel_map(lambda cut: self._slab(cut, np.float64).T @ vectors, self._slabs)
        return np.concatenate(parts)

    def _slab(self, cut: slice, dtype: DTypeLike) -> NDArray:
        return standardised(self.table[:, cut], self.tall.mean[cut], self.tall.weights[cut], dtype)


class SparseWide:
    """A sparse `Tall` in memory, transposed. To centre its columns is to centre the vectors."""

    def __init__(self, tall: Tall, table: sparse.csr_array) -> None:
        self.size, self.floor = table.shape[0], tall.floor
        self.dtype, self.work, self._centres = tall.dtype, tall.work, bool(tall.mean.any())
        self.is_sparse, transposed = True, sparse.csr_array(table.T)
        counts = np.diff(transposed.indptr)
        offsets = np.repeat(tall.mean * (counts == self.size), counts)  # Only these can be large.
        transposed.data = (transposed.data - offsets) * np.repeat(tall.weights, counts)
        no_mean = Moments(*np.zeros((3, self.size)))
        self._uncentred = Tall(LocalRows(transposed), no_mean, np.ones(self.size), tall.floor)

    def gram(self, dtype: DTypeLike) -> Gram:
        gram = sparse_gram(self._uncentred.rows)
        return gram._replace(upper=self._centred(self._centred(gram.whole()).T))

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        return self._centred(self._uncentred.times(self._centred(vectors), dtype))

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        back, square = self._uncentred.products(self._centred(vectors))
        return self._centred(back), square

    def loadings(self, vectors: NDArray) -> NDArray:
        panels = pack(self._centred(vectors), np.float64)
        return self._uncentred.rows.fill(_multiply, panels, tail=vectors.shape[1:], dtype=float)

    def _centred(self, vectors: NDArray) -> NDArray:
        return vectors - vectors.mean(axis=0) if self._centres else vectors


def _multiply(block: Block, out: NDArray, panels: NDArray) -> None:
    multiply(block, panels, out)


Table = Tall | Wide | SparseWide
