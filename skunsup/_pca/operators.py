"""The centred and scaled table A, which is never formed, as the solvers see it.

`Tall` stands for A.T @ A, whose eigenvectors are the axes. `Wide` and `SparseWide` stand for
A @ A.T, which has the same eigenvalues and is smaller where columns outnumber rows.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Csr, as_dense, as_table, with_values
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.transpose import transpose
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.transposed_matmul import transposed_product, weighted_sum
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges, sum_over_ranges
from skunsup._pca.kernels import standardised
from skunsup._pca.scatter import Gram, n_stored, scatter, sparse_gram
from skunsup._pca.weights import Counts, by_block, weighed

Result = TypeVar("Result")

# With fewer entries in a column, a transposed copy is smaller than the threads' partial sums.
_SHORT_COLUMN = 256
_CACHED_ENTRIES = 2**18


def product_work(rows: Rows) -> float:
    """The cost of A.T @ A @ v, in float64 operations at full speed."""
    return n_stored(rows) * (30 if rows.is_sparse else 0.7 * rows.dtype.itemsize)


class SparseCopies(NamedTuple):
    """Without its counts, A = by_rows - mean, and `by_columns` is the transpose of `by_rows`."""

    by_rows: Csr
    by_columns: Csr
    mean: NDArray


class Tall:
    """A = sqrt(counts) * (rows - mean) * weights, with a count for each row."""

    def __init__(
        self, rows: Rows, moments: Moments, weights: NDArray, floor: float, counts: Counts = None
    ) -> None:
        self.rows, self.mean, self.weights, self.counts = rows, moments.mean, weights, counts
        self.size, self.floor, self.work = rows.shape[1], floor, product_work(rows)
        self.dtype = np.dtype(np.float64) if rows.is_sparse else rows.dtype
        self.is_sparse, self.moments = rows.is_sparse, moments

    @property
    def column_lengths(self) -> NDArray:
        return np.sqrt(self.moments.squares) * self.weights

    def gram(self, dtype: DTypeLike) -> Gram:
        _, gram = scatter(self.rows, bool(self.mean.any()), dtype, self.counts)
        return gram.weighted(self.weights)

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        """A.T @ A @ vectors."""
        rows, count = self.rows, vectors.shape[1]
        if rows.is_sparse and rows.in_memory and rows.n_entries < _SHORT_COLUMN * self.size:
            by_rows, by_columns, mean = self.sparse_copies
            scores = product(by_rows, vectors, offset=-weighted_sum(mean, vectors))
            if mean.any():  # Even a mean of mere rounding errors would be multiplied by `mean`.
                scores = self.centred(scores)
            return product(by_columns, weighed(scores, self.counts))
        if self._centres_blocks:
            return self._sum(self._planned(count), _centred_times, vectors.astype(dtype))
        weighted = np.multiply(vectors, self.weights[:, None], out=np.empty(vectors.shape, dtype))
        blocks, offset = self._blocks, -weighted_sum(self.mean * self.weights, vectors)
        back, sums = blocks.sum(_times, by_block(blocks, self.counts), weighted, offset)
        back = product(self.mean[:, None], -sums[None], offset=back)
        return np.multiply(back, self.weights[:, None], out=back)

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        """A.T @ Y and Y.T @ Y in float64, for Y = A @ vectors."""
        return self._sum(self._planned(vectors.shape[1]), _products, vectors)

    def residual_squares(self, onto: NDArray, back: NDArray) -> NDArray:
        """Each column's sum of squares in A - A @ onto @ back."""
        blocks = self.rows.planned(2 * MULTIPLY_ADD * onto.size, row_entries=2 * self.size)
        return self._sum(blocks, _residual_squares, onto, back)

    def centred(self, scores: NDArray) -> NDArray:
        """Each column less its mean."""
        return product(self.ones, -weighted_sum(self.shares, scores)[None], offset=scores)

    @cached_property
    def ones(self) -> NDArray:
        return np.ones((self.rows.shape[0], 1))

    @cached_property
    def shares(self) -> NDArray:
        """Each row's part in a mean."""
        counts = np.ones(self.rows.shape[0]) if self.counts is None else self.counts
        return counts / counts.sum()

    @cached_property
    def sparse_copies(self) -> SparseCopies:
        assert isinstance(self.rows, LocalRows)
        block, removed = self.rows.whole(), np.zeros(self.size)
        values = block.data
        if (is_far := self._is_far).any():  # Such a column may have no zeros. It is centred here.
            is_full = np.bincount(block.indices, minlength=self.size) == block.shape[0]
            removed = self.mean * (is_far & is_full)
            values = values - removed.take(block.indices)
        by_rows = with_values(block, values * self.weights.take(block.indices))
        return SparseCopies(by_rows, transpose(by_rows), (self.mean - removed) * self.weights)

    @property
    def _is_far(self) -> NDArray:
        """The columns whose mean is over four standard deviations from zero."""
        return self.mean**2 > 16 * self.moments.squares / self.moments.count

    @cached_property
    def _blocks(self) -> Rows:
        return self.rows.in_large_blocks(row_entries=32).held()

    @cached_property
    def _centres_blocks(self) -> bool:
        """Whether centring and scaling the products instead would lose digits or their range."""
        is_extreme = np.abs(np.log10(self.weights[self.weights > 0])) > 15
        return not self.is_sparse and bool(self._is_far.any() or is_extreme.any())

    def _sum(self, blocks: Rows, step: Callable[..., Result], *args: NDArray) -> Result:
        return blocks.sum(step, by_block(blocks, self.counts), self.mean, self.weights, *args)

    def _planned(self, count: int) -> Rows:
        """For threads that each copy a block, and take two products of it with so many vectors."""
        rows, n_results = self.rows, (self.size + count) * count
        entry_cost = STREAMED if rows.is_sparse else MULTIPLY_ADD
        row_cost = 2 * count * (entry_cost * rows.entries_per_row + MULTIPLY_ADD * count)
        most = max(n_results, 4 * _CACHED_ENTRIES) // (count if rows.is_sparse else self.size)
        overhead = 4 * PYTHON_CALL + STREAMED * n_results
        return rows.recut(plan(rows.shape[0], row_cost, overhead=overhead, most=most).size)


def _times(
    block: Block, counts: Counts, vectors: NDArray, offset: NDArray
) -> tuple[NDArray, NDArray]:
    """block.T @ Y and the sums of Y = counts * (block @ vectors + offset)."""
    scores = weighed(product(block, vectors, offset=offset), counts)
    return transposed_product(block, scores), weighted_sum(np.ones(len(scores)), scores)


def _centred_times(
    block: NDArray, counts: Counts, mean: NDArray, weights: NDArray, vectors: NDArray
) -> NDArray:
    table = standardised(block, mean, weights, vectors.dtype)
    return transposed_product(table, weighed(product(table, vectors), counts)).copy()


def _products(
    block: Block, counts: Counts, mean: NDArray, weights: NDArray, vectors: NDArray
) -> tuple[NDArray, NDArray]:
    if isinstance(block, Csr):
        table, weighted = as_table(block), vectors * weights[:, None]
        scores = table @ weighted - mean @ weighted
        counted = weighed(scores, counts)
        back = (table.T @ counted - np.outer(mean, counted.sum(axis=0))) * weights[:, None]
    else:
        table = standardised(block, mean, weights, np.float64)
        scores = table @ vectors
        counted = weighed(scores, counts)
        back = table.T @ counted
    return back, scores.T @ counted


def _residual_squares(
    block: Block, counts: Counts, mean: NDArray, weights: NDArray, onto: NDArray, back: NDArray
) -> NDArray:
    table = standardised(as_dense(block), mean, weights, np.float64)
    residuals = (table @ onto) @ back
    residuals -= table
    return np.einsum("ij,ij->j", residuals, weighed(residuals, counts))


class Wide:
    """A dense `Tall` in memory, transposed. BLAS works on strips of its columns."""

    def __init__(self, tall: Tall, table: NDArray) -> None:
        self.tall, self.table, self.size, self.floor = tall, table, len(table), tall.floor
        self.dtype, self.work, self.is_sparse = np.dtype(np.float64), 4.0 * table.size, False

    def gram(self, dtype: DTypeLike) -> Gram:
        def of_strip(strip: NDArray) -> NDArray:
            return (strip @ strip.T).astype(np.float64, copy=False)

        matrix = sum_over_ranges(*self._by_strips(of_strip, self.size, dtype))
        return Gram(matrix, matrix.diagonal(), np.dtype(dtype))

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        return self.products(vectors)[0]

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        def of_strip(strip: NDArray) -> tuple[NDArray, NDArray]:
            scores = strip.T @ vectors
            return strip @ scores, scores.T @ scores

        return sum_over_ranges(*self._by_strips(of_strip, vectors.shape[1], np.float64))

    def loadings(self, vectors: NDArray) -> NDArray:
        """A.T @ vectors."""
        vectors = np.ascontiguousarray(vectors)
        work = self._by_strips(lambda strip: strip.T @ vectors, vectors.shape[1], np.float64)
        return np.concatenate(parallel_ranges(*work))

    def _by_strips(
        self, function: Callable[[NDArray], Result], count: int, dtype: DTypeLike
    ) -> tuple[Callable[[int, int], Result], int, int]:
        """The arguments of `parallel_ranges`, for a product of each strip with `count` vectors."""
        mean, weights, n_features = self.tall.mean, self.tall.weights, self.tall.size

        def of_range(a: int, b: int) -> Result:
            strip = standardised(self.table[:, a:b], mean[a:b], weights[a:b], dtype)
            return function(weighed(strip, self.tall.counts, 0.5))

        cost, overhead = self.size * (SCALAR + MULTIPLY_ADD * count), SCALAR * self.size * count
        most = max(_CACHED_ENTRIES // self.size, 2 * self.size)
        tasks = plan(n_features, cost, overhead=2 * PYTHON_CALL + overhead, most=most)
        return of_range, n_features, tasks.size


class SparseWide:
    """A sparse `Tall` in memory, transposed. To centre its columns is to centre the vectors."""

    def __init__(self, tall: Tall) -> None:
        self.size, self.floor, self.is_sparse = tall.rows.shape[0], tall.floor, True
        self.dtype, self.work, self._centres = tall.dtype, tall.work, bool(tall.mean.any())
        self._by_rows, self._by_columns, _ = tall.sparse_copies
        self._tall, self._counts = tall, tall.counts
        self._transposed = LocalRows(as_table(self._by_columns))

    def gram(self, dtype: DTypeLike) -> Gram:
        gram = sparse_gram(self._transposed)
        sizes = weighed(gram.sizes[:, None], self._counts)[:, 0]
        return Gram(self._centred(self._centred(gram.whole()).T), sizes, gram.dtype)

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        return self._centred(product(self._by_rows, self.loadings(vectors)))

    def products(self, vectors: NDArray) -> tuple[NDArray, NDArray]:
        no_mean = Moments(np.ones(self.size), *np.zeros((2, self.size)))
        uncentred = Tall(self._transposed, no_mean, np.ones(self.size), self.floor)
        back, square = uncentred.products(self._adjoint(vectors))
        return self._centred(back), square

    def loadings(self, vectors: NDArray) -> NDArray:
        """A.T @ vectors."""
        return product(self._by_columns, self._adjoint(vectors))

    def _centred(self, vectors: NDArray) -> NDArray:
        """C @ vectors, where A = C @ by_rows."""
        return weighed(self._tall.centred(vectors) if self._centres else vectors, self._counts, 0.5)

    def _adjoint(self, vectors: NDArray) -> NDArray:
        """C.T @ vectors."""
        vectors = weighed(vectors, self._counts, 0.5)
        sums = weighted_sum(self._tall.ones[:, 0], vectors)[None] * self._centres
        return product(self._tall.shares[:, None], -sums, offset=vectors)


Table = Tall | Wide | SparseWide
