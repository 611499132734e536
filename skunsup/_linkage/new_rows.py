"""Distances from new rows to the members of the fitted clusters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.cluster_score import separation
from skunsup._core.data.blocks import Block, as_block, as_dense, as_table, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.metrics.library import takes_table
from skunsup._core.metrics.pairwise import Points, from_squared, prepare
from skunsup._core.metrics.precomputed import check_distances
from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import lanes, load_first, minimum, sqrt, store_first
from skunsup._linkage.kdtree import Tree, arrange, make_tree, search
from skunsup._linkage.linkages import GROUP, first_traits
from skunsup._linkage.pairs import Measured

_SCAN_ROWS, _TREE_ROWS = 192, 8192  # New rows in a block.
_BLOCK_PAIRS = 2**17


class Clustering(NamedTuple):
    members: Points | None  # None where new rows come as their distances to the members.
    labels: NDArray
    sizes: NDArray


class _Queries(NamedTuple):
    points: NDArray
    traits: NDArray
    order: NDArray


def nearest_members(rows: Rows, clustering: Clustering) -> NDArray:
    """Each row's distance to the nearest member of each cluster."""
    rows, trees = _plan(rows, clustering, one_tree=False)
    tail = (len(clustering.sizes),)
    return rows.fill(_fill_distances, clustering, trees, tail=tail, dtype=rows.dtype)


def nearest_cluster(rows: Rows, clustering: Clustering) -> NDArray:
    """The first, where several are as near."""
    # One tree takes a second search to settle ties, which is cheap only in few dimensions.
    rows, trees = _plan(rows, clustering, one_tree=len(clustering.labels) >> rows.shape[1] > 64)
    return rows.fill(_fill_labels, clustering, trees, tail=(), dtype=np.int64)


def mean_separation(rows: Rows, clustering: Clustering) -> float:
    return float(rows.recut(_SCAN_ROWS).sum(_separation, clustering) / rows.shape[0])


def _plan(rows: Rows, clustering: Clustering, one_tree: bool) -> tuple[Rows, list[Tree]]:
    """A k-d tree for each cluster or one for all, if enough rows on both sides repay them."""
    members, labels, sizes = clustering
    n_trees = 1 if one_tree else len(sizes)
    enough = min(rows.shape[0], 4 * len(labels) / n_trees) >= 64 * (8 + rows.shape[1])
    is_dense = members and members.is_euclidean and not sparse.issparse(members.rows)
    if not (enough and members and is_dense) or members.blank.any():
        return rows.recut(_SCAN_ROWS), []
    parts: Any = [slice(None)] if one_tree else np.split(np.argsort(labels), np.cumsum(sizes)[:-1])
    trees = []
    for own in parts:
        X = members.rows[own].astype(np.float64, copy=False)
        order, layout = arrange(X)
        trees.append(make_tree(X.take(order, axis=0), first_traits(labels[own][order]), layout))
    return rows.recut(min(_TREE_ROWS, rows.shape[0] // 2 + 1)), trees


def _fill_distances(block: Block, out: NDArray, clustering: Clustering, trees: list[Tree]) -> None:
    if not (trees and clustering.members):
        costs, _, is_squared = _scan(block, clustering, with_sums=False)
        out[:] = (np.sqrt(costs) if is_squared else costs).T
        return
    queries, blank = _queries(block, clustering.members)
    for k, tree in enumerate(trees):
        out[queries.order, k] = from_squared(search(tree, *queries)[1], clustering.members.metric)
    out[blank] = 1


def _fill_labels(block: Block, out: NDArray, clustering: Clustering, trees: list[Tree]) -> None:
    if not (trees and clustering.members):
        out[:] = _scan(block, clustering, with_sums=False)[0].argmin(axis=0)
        return
    queries, blank = _queries(block, clustering.members)
    least: Any = None
    for tree in trees:
        found, least = search(tree, *queries, least)
        out[queries.order[found >= 0]] = tree.traits[found[found >= 0], GROUP]
    if len(trees) < len(clustering.sizes):
        queries.traits[:, GROUP] = out  # A search skips its own group, so this one finds rivals.
        tied = queries.order[search(trees[0], *queries, np.nextafter(least, np.inf))[0] >= 0]
        for start in range(0, len(tied), _SCAN_ROWS):
            part = tied[start : start + _SCAN_ROWS]
            costs = _scan(as_block(as_table(block)[part]), clustering, with_sums=False)[0]
            out[part] = costs.argmin(axis=0)
    out[blank] = 0


def _separation(block: Block, clustering: Clustering) -> float:
    (costs, sums, _), sizes = _scan(block, clustering, with_sums=True), clustering.sizes
    return separation(sums.T / sizes, sizes, costs.argmin(axis=0)).sum()


def _like_members(block: Block, members: Points) -> Points:
    is_sparse = sparse.issparse(members.rows)
    return prepare(
        sparse.csr_array(as_table(block)) if is_sparse else as_dense(block), members.metric
    )


def _queries(block: Block, members: Points) -> tuple[_Queries, NDArray]:
    """For the trees. And which rows have no direction."""
    points = _like_members(block, members)
    X = np.array(points.rows, np.float64)
    return _Queries(X, first_traits(np.full(len(X), -1)), arrange(X)[0]), points.blank


def _scan(block: Block, clustering: Clustering, with_sums: bool) -> tuple[NDArray, NDArray, bool]:
    """Cluster by row: the least cost and the sum of the distances. And if costs are squares."""
    members, labels, sizes = clustering
    shape = len(sizes), block.shape[0]
    least, sums = np.full(shape, np.inf), np.zeros(shape if with_sums else (0, 0))
    if members:
        pairs, targets = Measured(members), _like_members(block, members).packed()
    else:
        check_distances(block)
    is_squared = members is not None and pairs.is_squared
    step = _BLOCK_PAIRS // max(16, block.shape[0])
    if members and takes_table(members.metric):
        step = _SCAN_ROWS  # Such a metric also measures the members against each other.
    for start in range(0, len(labels), step):
        part = slice(start, start + step)
        if members:
            costs = pairs.block(members.take(part), targets)
        else:
            costs = np.maximum(block[:, part].T, 0, dtype=np.float64, order="C")
        _fold(costs, read_only(labels[part]), is_squared, least, sums)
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
