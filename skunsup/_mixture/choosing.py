"""The number of components, by the cluster index.

BIC would choose a good density, in which a skewed group or a uniform cloud takes several
components. The index asks instead whether the components' rows are groups.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.index import Index
from skunsup._core.selection.neighbourhood import Neighbourhood, neighbourhood
from skunsup._core.selection.result import Selection
from skunsup._core.selection.sample import draw_sample
from skunsup._core.selection.search import LADDER, Search
from skunsup._mixture.columns import Columns, measure_columns
from skunsup._mixture.copula import has_two_components
from skunsup._mixture.driver import begin, em
from skunsup._mixture.expectation import per_row
from skunsup._mixture.merging import merged
from skunsup._mixture.model import Mixture, has_matrices
from skunsup._mixture.problem import Problem, check_room_for_components
from skunsup._mixture.start import random_cells, ward_start

_MOST, _MOST_IN_DOUBT = 128, 8
_FARTHEST = 1e15  # Its square fits in float32.
_MOST_WEIGHT = 4
_CHARGE = 0.02  # A component on a few rows of a tail would otherwise win by a hair.
_STEPS, _TOL = 4, 1e-2  # Of EM, for each candidate.
_EUCLIDEAN = Metric("euclidean", {})


def choose(
    problem: Problem, rng: np.random.RandomState, advance: Advance
) -> tuple[Selection, Mixture]:
    """The record of the choice, and the chosen mixture as a start for EM on all the rows."""
    single = problem.around(np.zeros((1, problem.rows.shape[1])))
    sample = _sample_of(problem)
    index = _index_of(sample)
    search, most = Search(index, _CHARGE), _most_components(index.n_rows, sample)
    search.rate_one_cluster()
    if most > 1:
        most = most if index.has_groups else min(most, _MOST_IN_DOUBT)
        check_room_for_components(most, sample.rows.shape[1], sample.covariance_type)
        candidates = _Candidates(sample, index, most, rng, advance)
        if not (index.has_groups or candidates.show_groups()):
            # Groups that overlap leave no valley. This test vouches for two.
            distinct = np.unique(index.sample.indices, return_index=True)[1]
            index.has_groups, most = has_two_components(index.sample.table[distinct], rng), 2
        search.rate_sizes(candidates.labels_of_size, most)
    selection = search.selection()
    sizes = [params["n_clusters"] for params in selection.params]
    selection = replace(selection, params=[{"n_components": size} for size in sizes])
    if (size := sizes[selection.best_index]) == 1:
        return selection, single
    chosen = candidates.best_of_size(size).mixture
    return selection, _restandardised(chosen, sample.columns, problem.columns)


def _index_of(problem: Problem) -> Index:
    # Filled gaps line rows up as if they were groups, so complete rows serve if they can.
    X, (centre, spread, _) = problem.rows.table, problem.columns
    is_complete = ~np.isnan(X).any(axis=1)
    weights = problem.weights * is_complete if is_complete.mean() > 1 / 3 else problem.weights
    standardised = np.nan_to_num((X - centre) / spread).clip(-_FARTHEST, _FARTHEST)
    sample = draw_sample(LocalRows(standardised.astype(X.dtype)), _EUCLIDEAN, weights)
    if len(sample.counts) > 1:
        standardised *= _column_weights(neighbourhood(sample, _EUCLIDEAN))
    return Index(LocalRows(standardised.astype(X.dtype)), _EUCLIDEAN, weights)


def _column_weights(found: Neighbourhood) -> NDArray:
    """A column's variance over that between neighbours, which is high if it carries groups.

    Standardising alone would give a column of noise as much say.
    """
    X, neighbours = found.table.astype(np.float64), found.neighbours.indices
    local = np.mean([((X - X[others]) ** 2).mean(axis=0) for others in neighbours.T], axis=0)
    if not local.any():
        return np.ones(len(local))
    typical = np.median(local[local > 0])
    return (typical / np.where(local > 0, local, typical)).clip(1 / _MOST_WEIGHT, _MOST_WEIGHT)


class _Candidate(NamedTuple):
    mixture: Mixture
    labels: NDArray  # Of the index's sample.

    @property
    def is_whole(self) -> bool:
        """Whether every component has rows. The index would not see one that has none."""
        return len(np.unique(self.labels)) == len(self.mixture.weights)


class _Candidates:
    """Two mixtures of each size, each after a few steps of EM. Both come from the same small
    cells: one as k-means would join them, and the other by merging the next larger mixture."""

    def __init__(
        self,
        problem: Problem,
        index: Index,
        most: int,
        rng: np.random.RandomState,
        advance: Advance,
    ) -> None:
        self._problem, self._index, self._advance = problem, index, advance
        self._cells = random_cells(problem, most, rng)
        self._best: dict[int, _Candidate] = {}
        self._path = {len(self._cells.weights): problem.around(self._cells.means)}
        for size in reversed([*(size for size in LADDER if size < most), most]):
            self.best_of_size(size)

    def best_of_size(self, size: int) -> _Candidate:
        if size not in self._best:
            parent = self._path[min(known for known in self._path if known > size)]
            on_path = self._refined(merged(parent, size, self._problem.covariance_type))
            fresh = self._refined(ward_start(self._problem, self._cells, size))
            self._path[size] = on_path.mixture
            self._best[size] = max(
                on_path, fresh, key=lambda each: (each.is_whole, self._index.score(each.labels))
            )
        return self._best[size]

    def labels_of_size(self, size: int) -> NDArray | None:
        best = self.best_of_size(size)
        return best.labels if best.is_whole else None

    def show_groups(self) -> bool:
        return any(self._index.score(each.labels) > 0 for each in self._best.values())

    def _refined(self, start: Mixture) -> _Candidate:
        problem = self._problem
        run = em(problem, begin(problem, start), _STEPS, _TOL, self._advance)
        gaussians = problem.densities(run.mixture, run.collapsed)
        assert gaussians is not None
        labels = per_row(problem.rows, gaussians, "labels")
        return _Candidate(run.mixture, labels[self._index.sample.indices])


def _sample_of(problem: Problem) -> Problem:
    """Nothing in it depends on the order of the rows, not even by rounding."""
    sample = draw_sample(problem.rows, _EUCLIDEAN, problem.weights)
    rows, kind = LocalRows(sample.table), problem.covariance_type
    columns = measure_columns(rows, sample.counts, share_unit=kind == "spherical")
    columns = Columns(*np.where(np.isnan(columns.spread), problem.columns, columns))
    return Problem(rows, sample.counts, columns, kind, problem.reg_covar)


def _most_components(n_rows: int, problem: Problem) -> int:
    """Each needs four rows, and with a covariance matrix a row for every five columns."""
    least = problem.rows.shape[1] / 5 if has_matrices(problem.covariance_type) else 0
    return min(_MOST, int(n_rows / max(4, least)))


def _restandardised(mixture: Mixture, old: Columns, new: Columns) -> Mixture:
    ratio = old.spread / new.spread
    means = (old.centre - new.centre) / new.spread + ratio * mixture.means
    squares = np.outer(ratio, ratio) if mixture.covariances.ndim == 3 else ratio**2
    return Mixture(mixture.weights, means, mixture.covariances * squares)
