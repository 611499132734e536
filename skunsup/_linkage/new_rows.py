"""Distances from new rows to the members of the fitted clusters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.blocks import Block, as_dense, as_table, read_only
from skunsup._core.cluster_score import separation
from skunsup._core.jit import kernel
from skunsup._core.metrics import Points, from_squared, prepare
from skunsup._core.precomputed import check_distances
from skunsup._core.rows import Rows
from skunsup._core.vectors import lanes, load_first, minimum, sqrt, store_first
from skunsup._linkage.kdtree import Tree, arrange, make_tree, search
from skunsup._linkage.linkages import first_traits
from skunsup._linkage.pairs import Measured

_SCAN_ROWS, _TREE_ROWS = 192, 8192  # New rows in a block.
_BLOCK_PAIRS = 2**17


class Clustering(NamedTuple):
    members: Points | None  # None where new rows come as their distances to the members.
    labels: NDArray
    sizes: NDArray


def nearest_members(rows: Rows, clustering: Clustering) -> NDArray:
    """Each row's distance to the nearest member of each cluster."""
    rows, trees = _plan(rows, clustering)
    tail = (len(clustering.sizes),)
    return rows.fill(_fill_distances, clustering, trees, tail=tail, dtype=rows.dtype)


def nearest_cluster(rows: Rows, clustering: Clustering) -> NDArray:
    """The first, where several are as near."""
    rows, trees = _plan(rows, clustering)
    return rows.fill(_fill_labels, clustering, trees, tail=(), dtype=np.int64)


def mean_separation(rows: Rows, clustering: Clustering) -> float:
    return float(rows.recut(_SCAN_ROWS).sum(_separation, clustering) / rows.shape[0])


def _plan(rows: Rows, clustering: Clustering) -> tuple[Rows, list[Tree]]:
    """One k-d tree for each cluster, if there are enough rows on both sides to repay them."""
    members, labels, sizes = clustering
    n, m = rows.shape[0], len(labels)
    is_dense = members and members.is_euclidean and not sparse.issparse(members.rows)
    if not (members and is_dense) or rows.is_sparse or members.blank.any():
        return rows.recut(_SCAN_ROWS), []
    if min(n, m / len(sizes) * 4) < 64 * (8 + rows.shape[1]):
        return rows.recut(_SCAN_ROWS), []
    trees = []
    for own in np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1]):
        X = members.rows[own].astype(np.float64, copy=False)
        order, layout = arrange(X)
        trees.append(make_tree(X[order], first_traits(np.zeros(len(X))), layout))
    return rows.recut(min(_TREE_ROWS, n // 2 + 1)), trees


def _fill_distances(block: Block, out: NDArray, clustering: Clustering, trees: list[Tree]) -> None:
    if trees and clustering.members:
        costs = _search_trees(block, clustering.members, trees, only_nearest=False)
        out[:] = from_squared(costs, clustering.members.metric).T
    else:
        costs, _, is_squared = _scan(block, clustering, with_sums=False)
        out[:] = (np.sqrt(costs) if is_squared else costs).T


def _fill_labels(block: Block, out: NDArray, clustering: Clustering, trees: list[Tree]) -> None:
    if trees and clustering.members:
        out[:] = _search_trees(block, clustering.members, trees, only_nearest=True).argmin(axis=0)
    else:
        out[:] = _scan(block, clustering, with_sums=False)[0].argmin(axis=0)


def _separation(block: Block, clustering: Clustering) -> float:
    (costs, sums, _), sizes = _scan(block, clustering, with_sums=True), clustering.sizes
    return separation(sums.T / sizes, sizes, costs.argmin(axis=0)).sum()


def _search_trees(block: Block, members: Points, trees: list[Tree], only_nearest: bool) -> NDArray:
    """Squared distances, cluster by row. `only_nearest` caps each at those before it."""
    points = prepare(block, members.metric)
    X = np.array(points.rows, np.float64)
    order, traits = arrange(X)[0], first_traits(np.ones(len(X)))
    costs, limits = np.empty((len(trees), len(X))), None
    for k, tree in enumerate(trees):
        costs[k, order] = found = search(tree, X, traits, order, limits)[1]
        limits = found if only_nearest else None
    costs[:, points.blank] = 2
    return costs


def _scan(block: Block, clustering: Clustering, with_sums: bool) -> tuple[NDArray, NDArray, bool]:
    """Cluster by row: the least cost and the sum of the distances. And if costs are squares."""
    members, labels, sizes = clustering
    shape = len(sizes), block.shape[0]
    least, sums = np.full(shape, np.inf), np.zeros(shape if with_sums else (0, 0))
    if members is None:
        check_distances(block)
        is_squared = False

        def measure(part: slice) -> Any:
            return np.maximum(as_dense(block)[:, part].T, 0, dtype=np.float64, order="C")
    else:
        pairs, points = Measured(members), prepare(as_table(block), members.metric).packed()
        is_squared = pairs.is_squared

        def measure(part: slice) -> Any:
            return pairs.block(members.take(part), points)

    step = _BLOCK_PAIRS // max(16, block.shape[0])
    for start in range(0, len(labels), step):
        part = slice(start, start + step)
        _fold(measure(part), read_only(labels[part]), is_squared, least, sums)
    return least, sums, is_squared


@kernel
def _fold(block: NDArray, labels: NDArray, root: bool, least: NDArray, sums: NDArray) -> None:
    n = block.shape[1]
    for i in range(len(labels)):
        k = labels[i]
        for j in range(0, n, lanes(block)):
            x = load_first(block, (i, j), n - j)
            store_first(least, (k, j), n - j, minimum(x, load_first(least, (k, j), n - j)))
            if len(sums):
                distance = sqrt(x) if root else x
                store_first(sums, (k, j), n - j, distance + load_first(sums, (k, j), n - j))
