"""The largest eigenvalue that a table's correlation matrix has once each column is shuffled.

Ordinary entries give Tracy and Widom's law, so they need not be moved. Only the extreme ones, which
may meet in a row by chance, are really shuffled. Nothing depends on the order of the rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, Csr
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR
from skunsup._pca.columns import Columns
from skunsup._pca.driver import principal_axes
from skunsup._pca.kernels import standardised
from skunsup._pca.weights import Counts, by_block, count_zeros, of_entries

_TRACY_WIDOM = 2.02  # Its 99% point.
# An extreme entry is so many standard deviations out, and has this share of its column's squares.
_DEVIATIONS, _SHARE = 4, 1 / 200
_SHUFFLED_ENTRIES, _FEWEST_SHUFFLES, _MOST_SHUFFLES = 2**18, 3, 20
_MOST_ROWS = 2**22


class _Tails(NamedTuple):
    """Of the standardised entries z. Those of several blocks add up."""

    n_observed: float
    fourth_powers: NDArray  # By column. An extreme z counts as z^2 times the least extreme square.
    extreme: list[NDArray]  # Each has a row of columns, a row of z, and a row of counts.


class Shuffled:
    """A table's columns, each in a random order."""

    def __init__(self, rows: Rows, columns: Columns, counts: Counts) -> None:
        self.n = n = columns.n_rows
        spreads = columns.spreads * (columns.spreads > columns.rounding)
        self._squares, self._least = spreads**2, max(_DEVIATIONS, (_SHARE * n) ** 0.5)
        factors = n**0.5 / np.where(spreads > 0, spreads * columns.scale, np.inf)
        overhead = 2 * PYTHON_CALL + 10 * SCALAR * rows.shape[1]
        blocks = rows.planned(2 * SCALAR * rows.entries_per_row, block_cost=overhead)
        frame = columns.moments.mean, factors, self._least
        tails = blocks.sum(_tails, by_block(blocks, counts), *frame)

        self._n_pairs = n * (tails.n_observed / (n * rows.shape[1])) ** 2  # Rows with two columns.
        self._excess_kurtosis = tails.fourth_powers / n - 3
        extreme = np.hstack(tails.extreme)
        indices, z, copies = extreme[:, np.lexsort(extreme[1::-1])]
        copies = np.diff(copies.cumsum().round(), prepend=0).astype(int)
        self._indices, self._z = indices.astype(int).repeat(copies), z.repeat(copies)
        self._edges: dict[int, float] = {}

    def edges(self, squares: NDArray) -> NDArray:
        """What that eigenvalue rarely exceeds, for axes along which the columns have these squares.

        Fainter columns, such as rare words, can add little to an axis, so they count in proportion.
        """
        largest = self._squares.max()
        ratios = np.maximum(largest / np.where(squares > 0, squares, np.inf), 1)
        levels = np.ceil(np.log2(ratios) - 0.01).astype(int).tolist()  # Axes share their shuffles.
        for level in set(levels) - set(self._edges):
            self._edges[level] = self._edge(
                np.minimum(self._squares / (largest or 1) * 2.0**level, 1)
            )
        return np.array([self._edges[level] for level in levels])

    def _edge(self, variances: NDArray) -> float:
        """For columns of these variances, which are at most 1."""
        p = max(variances.sum(), 1)
        kurtosis = max(variances**2 @ self._excess_kurtosis / p, 0)
        edge = _ordinary_edge(max(self._n_pairs - 1, 1), p, kurtosis)
        z = self._z * np.sqrt(variances)[self._indices]
        if (is_extreme := np.abs(z) > self._least).any():
            return max(edge, _extreme_edge(self._indices[is_extreme], z[is_extreme], self.n, p))
        return edge


def falling_eigenvalues(n: float, p: int, count: int) -> NDArray:
    """The leading ones over the largest, by Marchenko and Pastur's law for n rows and p columns."""
    angles = np.linspace(0, np.pi, 1000, endpoint=False)
    values = 1 + p / n + 2 * (p / n) ** 0.5 * np.cos(angles)
    ranks = np.cumsum(np.sin(angles) ** 2 / values)
    return np.interp(np.arange(count), ranks / ranks[-1] * min(n, p), values / values[0])


def _ordinary_edge(n: float, p: float, excess_kurtosis: float) -> float:
    """Johnstone's (2001) centre and scale, and the shift that rows of unequal length add."""
    a, b = (n - 0.5) ** 0.5, (p - 0.5) ** 0.5
    centre, scale = (a + b) ** 2, (a + b) * (1 / a + 1 / b) ** (1 / 3)
    return (centre + _TRACY_WIDOM * scale + excess_kurtosis * (2 + b / a)) / n


def _extreme_edge(columns: NDArray, z: NDArray, n: float, p: float) -> float:
    """The largest eigenvalue of the extreme entries in a few shuffles, as the others raise it."""
    columns, z = np.unique(columns, return_inverse=True)[1], z / n**0.5
    shape, rng, tops = (min(int(n), _MOST_ROWS), columns[-1] + 1), np.random.default_rng(0), []
    for _ in range(np.clip(_SHUFFLED_ENTRIES // len(z), _FEWEST_SHUFFLES, _MOST_SHUFFLES)):
        table = sparse.csr_array((z, (rng.integers(shape[0], size=len(z)), columns)), shape)
        tops.append(principal_axes(LocalRows(table), 1, rng=0, tol=1e-2).singular_values[0] ** 2)
    top, noise = float(np.quantile(tops, 0.95)), max(1 - z @ z / p, 0)
    root = (p / n) ** 0.5
    if top <= noise * root:  # It is lost in the noise.
        return 0.0
    # Noise raises a lone eigenvalue least, and the edge of a whole bulk most.
    as_bulk = min((1 - noise) * (1 + root) ** 2 / top, 1)
    return top + noise * (1 + root**2 + root * max(noise * root / top, 2 * as_bulk))


def _tails(block: Block, counts: Counts, mean: NDArray, factors: NDArray, least: float) -> _Tails:
    counts = np.ones(block.shape[0]) if counts is None else counts
    n_entries = counts.sum() * block.shape[1]
    if isinstance(block, Csr):  # A column's zeros are one more entry.
        columns = np.append(block.indices, np.arange(len(mean)))
        counts = np.append(of_entries(block, counts), count_zeros(block, counts))
        z = (np.append(block.data, np.zeros(len(mean))) - mean[columns]) * factors[columns]
        extreme = np.stack([values[np.abs(z) > least] for values in (columns, z, counts)])
        fourth_powers = counts * z * z * np.minimum(z * z, least**2)
        return _Tails(n_entries, np.bincount(columns, fourth_powers), [extreme])
    z = standardised(block, mean, factors, np.float64)
    squares, missing = z * z, np.isnan(block)
    if missing.any():
        squares[missing], n_entries = 0, n_entries - counts @ missing.sum(axis=1)
    i, j = np.divmod(np.flatnonzero(squares > least**2), z.shape[1])
    fourth_powers = counts @ np.multiply(squares, np.minimum(squares, least**2), out=squares)
    return _Tails(n_entries, fourth_powers, [np.stack([j, z[i, j], counts[i]])])
