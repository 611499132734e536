"""Where the centres start: each meaning of `init`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.tables import to_table
from skunsup._core.data.value_range import LARGEST
from skunsup._kmeans.sampling import Sampler, points_at, row_keys
from skunsup._kmeans.seeding import kmeans_plus_plus, sample_size
from skunsup._kmeans.sums import ClusterSums, anchors_at, tally
from skunsup._kmeans.weighted_rows import Spread, WeightedRows


def random_rows(
    data: WeightedRows, spread: Spread, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    """Different rows, drawn by weight."""
    sampler, n_draws = Sampler(data.rows, rng), sample_size(n_clusters)
    if data.n_copies <= 2 * n_draws:
        indices, weights = sampler.everything(data.weights)
    else:
        indices, weights = sampler.draw(data.weights, n_draws), np.ones(n_draws)
    keys = row_keys(data.rows.take(indices).whole(), sampler.direction)
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(copies, weights) / weights.sum()
    chosen = rng.choice(first, min(n_clusters, len(first)), replace=False, p=shares)
    return points_at(data.rows, indices[np.resize(chosen, n_clusters)])


def random_partition(
    data: WeightedRows, spread: Spread, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    """The means of a random labelling, in which equal rows share a label."""
    mean, variance = spread
    # So long a direction that the projections' last whole digits are random.
    direction = rng.uniform(-1e4, 1e4, len(mean)) * n_clusters / (math.sqrt(variance) or 1.0)
    points = np.tile(mean, (n_clusters, 1))
    sums = ClusterSums(data.rows.sum(_sum_at_random, data.weights, points, direction))
    return sums.means(anchors_at(points, data.rows.is_sparse), points)


def _sum_at_random(block: Block, weights: NDArray, points: NDArray, direction: NDArray) -> NDArray:
    keys = row_keys(block, direction) - points[0] @ direction
    return tally(block, (np.floor(keys) % len(points)).astype(np.int32), weights, points)


STARTS = {
    "k-means++": kmeans_plus_plus,
    "random": random_rows,
    "random-partition": random_partition,
}


def draw_start(
    init: str | ArrayLike | Callable[..., ArrayLike],
    rows: Rows,
    data: WeightedRows,
    n_clusters: int,
    rng: np.random.RandomState,
    spread: Spread,
) -> NDArray:
    """By a named method, or by the user's function, which sees the `rows` as they were given."""
    if not callable(init):
        return STARTS[str(init)](data, spread, n_clusters, rng)
    X = rows.table.astype(rows.dtype) if isinstance(rows, LocalRows) else rows.table
    return checked_start(init(X, n_clusters, random_state=rng), rows, n_clusters)


def checked_start(start: object, rows: Rows, n_clusters: int) -> NDArray:
    table = to_table(start)
    centres = np.array(table.toarray() if hasattr(table, "toarray") else table, np.float64)
    sizes = ("clusters", n_clusters), ("features of the data", rows.shape[1])
    for size, (name, expected) in zip(centres.shape, sizes, strict=True):
        if size != expected:
            raise ValueError(
                f"The shape of the initial centers {centres.shape} does not match the number "
                f"of {name} {expected}."
            )
    if not np.abs(centres).max() <= min(LARGEST, float(np.finfo(rows.dtype).max)):
        raise ValueError("The initial centers contain NaN, infinity or too large a value.")
    return centres
