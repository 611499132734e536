"""t-SNE from end to end (van der Maaten, 2014), and the placing of new rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import progress_bar
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.pairwise import Metric
from skunsup._tsne import placement
from skunsup._tsne.affinities import conditional_affinities, joint_affinities, neighbours_for
from skunsup._tsne.descent import Map, automatic_rate, descend
from skunsup._tsne.neighbours import n_available, query_neighbours, training_neighbours
from skunsup._tsne.starts import choose_start
from skunsup._tsne.training import Training, find_groups, group_rows
from skunsup._tsne.tree import SMALLEST_LEAF, kd_order

_BYTES_PER_NEIGHBOUR = 26  # At the peak, when the affinities are made symmetric.


class Fit(NamedTuple):
    training: Training
    map: Map  # With one place for each group of equal rows.
    tree_order: NDArray
    perplexity: float
    learning_rate: float
    n_steps: int


def tsne(
    rows: LocalRows,
    metric: Metric,
    n_components: int,
    *,
    perplexity: float,
    early_exaggeration: float,
    learning_rate: float | None,
    init: str | NDArray,
    n_steps: int,
    rng: np.random.RandomState,
    verbose: int,
) -> Fit:
    """A `learning_rate` of None is the automatic one."""
    training = group_rows(rows, metric)
    perplexity = float(min(perplexity, max(1, n_available(rows.table, training) / 3)))
    if len(training.distinct) == 1:
        result, n_steps = Map(np.zeros((1, n_components), np.float32), 0.0, True), 1
    else:
        P = _affinities(rows, training, metric, perplexity, rng, verbose)
        start = choose_start(init, rows, training, metric, P, n_components, rng)
        with progress_bar(verbose, "t-SNE steps", n_steps) as advance:
            result = descend(P, start, early_exaggeration, learning_rate, n_steps, advance)
    order = kd_order(result.embedding, SMALLEST_LEAF)
    rate = learning_rate or automatic_rate(len(training.distinct), 1.0)
    return Fit(training, result, order, perplexity, rate, n_steps)


def _affinities(
    rows: LocalRows,
    training: Training,
    metric: Metric,
    perplexity: float,
    rng: np.random.RandomState,
    verbose: int,
) -> sparse.csr_array:
    """The matrix P among the groups."""
    n = len(training.distinct)
    k, job = min(neighbours_for(perplexity), n - 1), f"t-SNE of {n:,} rows at {perplexity=:g}"
    check_room(_BYTES_PER_NEIGHBOUR * n * k, job, "Lower the perplexity, or map a sample.")
    with progress_bar(verbose, "t-SNE neighbours", n) as advance:
        indices, distances = training_neighbours(rows.table, training, metric, k, rng, advance)
    conditional = conditional_affinities(distances, perplexity)
    del distances  # They would add a third to the peak memory.
    return joint_affinities(indices, conditional)


def place_rows(
    rows: LocalRows,
    training: Training,
    metric: Metric,
    embedding: NDArray,
    tree_order: NDArray,
    perplexity: float,
    verbose: int,
) -> NDArray:
    """Rows equal to training rows take their group's place, and the others find their own."""
    places, groups = embedding.take(training.distinct, axis=0), find_groups(rows, training)
    out, new = places.take(groups, axis=0).astype(rows.dtype), np.flatnonzero(groups < 0)
    if len(new):
        perplexity = min(perplexity, placement.PERPLEXITY)
        k = min(neighbours_for(perplexity), len(places))
        with progress_bar(verbose, "t-SNE neighbours", len(new)) as advance:
            found = query_neighbours(rows.table, new, training, metric, k, advance)
        with progress_bar(verbose, "t-SNE places", len(new)) as advance:
            out[new] = placement.place(places, tree_order, found, perplexity, advance)
    return out
