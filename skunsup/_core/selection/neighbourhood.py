"""The sample's nearest neighbours, without the patterns that come from how it was recorded.

Replicates, rounding and uneven weights all make the density lumpy where there are no groups.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.hierarchy.neighbour_graph import n_neighbours
from skunsup._core.metrics.library import Metric
from skunsup._core.metrics.pairs import Given, Pairs, pairs_of
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import nearest_others_in
from skunsup._core.selection.levels import coarse_columns, dequantised
from skunsup._core.selection.sample import MOST_ROWS, Sample

SMALLEST_GROUP = 5
_MOST_COPIES = 4 * SMALLEST_GROUP
_N_NEAREST = 4
_REPLICATE = 0.45  # Of the distance to the next row.
_MOST_ORIGINALS = 0.6  # Of the rows. Chance leaves 0.66 along a line, and more in a plane.


class Neighbourhood(NamedTuple):
    sample: Sample
    table: Table  # Its rows as they are measured.
    pairs: Pairs
    neighbours: Neighbours
    masses: NDArray  # The counts, as far as they show the density. Their mean is 1.


def neighbourhood(sample: Sample, metric: Metric) -> Neighbourhood:
    """Of two or more rows. The `sample` that comes back may have fewer, or repeat some."""
    if len(sample.counts) < 2 * SMALLEST_GROUP:  # They make no graph, so their copies stay apart.
        sample = sample.with_copies(sample.counts.clip(1, _MOST_COPIES).astype(np.intp))
        return _search(sample, sample.table, metric)
    found = _search(sample, sample.table, metric)
    originals = _originals(found.neighbours)
    if 2 * SMALLEST_GROUP <= len(np.unique(originals)) < _MOST_ORIGINALS * len(originals):
        sample = sample.merged(originals)
        found = _search(sample, sample.table, metric)
    if (is_pile := _is_pile(sample.counts, found.neighbours)).any():
        sample = sample.with_copies(np.where(is_pile, _MOST_COPIES, 1))
        found = _search(sample, sample.table, metric)
    return _unrounded(found, metric)


def _search(sample: Sample, table: Table, metric: Metric) -> Neighbourhood:
    pairs = _pairs_in(table, metric)
    neighbours = nearest_others_in(pairs, n_neighbours(pairs.n_rows))
    return Neighbourhood(sample, table, pairs, neighbours, _masses(sample.counts, neighbours))


def _pairs_in(table: Table, metric: Metric) -> Pairs:
    """Precomputed distances are to the training rows, so each row's nearest one stands in for it.

    For the training rows themselves, that is exact.
    """
    if metric.name != "precomputed":
        return pairs_of(table, metric)
    D = table[:, table.argmin(axis=1)]
    return Given((D + D.T) / 2)


def _masses(counts: NDArray, neighbours: Neighbours) -> NDArray:
    """Counts that a row's neighbours do not share are noise. Moran's I says how far they do."""
    logs = np.log(counts) - np.log(counts).mean()
    around = logs[neighbours.indices[:, :_N_NEAREST]].mean(axis=1)
    moran = logs @ around / (logs @ logs + 1e-9)
    masses = (counts / counts.max()) ** np.clip(1.5 * moran, 0, 1)
    return masses / masses.mean()


def _originals(neighbours: Neighbours) -> NDArray:
    """For each row, the densest of itself and its replicates, of which it may have two."""
    indices, distances = neighbours
    is_apart = distances[:, :2] < _REPLICATE * distances[:, 1:3]
    is_replicate = is_apart | is_apart[:, 1:]
    rows, densest_first = np.arange(len(indices)), distances.sum(axis=1).argsort(kind="stable")
    groups = np.column_stack([rows, np.where(is_replicate, indices[:, :2], rows[:, None])])
    return densest_first[densest_first.argsort()[groups].min(axis=1)]


def _is_pile(counts: NDArray, neighbours: Neighbours) -> NDArray:
    """Many copies far from all other rows are a group, which one row of the graph cannot show."""
    indices, distances = neighbours
    is_heavy = counts >= max(SMALLEST_GROUP * np.median(counts), counts.sum() / 100)
    return is_heavy & (distances[:, 0] > 2 * distances[indices[:, 0]].mean(axis=1))


def _unrounded(found: Neighbourhood, metric: Metric) -> Neighbourhood:
    sample, _, _, (indices, distances), masses = found
    columns, is_lattice = coarse_columns(sample.table, metric, indices[:, 0], masses)
    if not len(columns):
        return found
    tie_breaker = distances.sum(axis=1)
    if is_lattice:  # Rounding has made rows equal, so they part again.
        one_row = max(masses.min(), masses.sum() / MOST_ROWS)
        n_copies = np.round(masses / one_row).astype(np.intp).clip(min=1)
        sample, tie_breaker = sample.with_copies(n_copies), tie_breaker.repeat(n_copies)
    return _search(sample, dequantised(sample.table, columns, tie_breaker), metric)
