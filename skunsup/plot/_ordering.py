"""The order of a heatmap's rows, and their averages where there are more than can be drawn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, optimal_leaf_ordering

from skunsup._core.data.blocks import Table
from skunsup._core.metrics.pairwise import Metric, distances, prepare
from skunsup.plot._tree import branches_above, node_sizes, top_leaves, with_sizes

MAX_ORDERED_LEAVES = 500  # The optimal order takes time cubic in the leaves.


class Ordering(NamedTuple):
    order: NDArray
    branches: NDArray | None  # As from `branches_above`. Row i of the order spans i to i + 1.


def order_by_tree(table: Table, merges: NDArray, *, optimal: bool) -> Ordering:
    """The leaves in an order that makes neighbours alike (Bar-Joseph, Gifford and Jaakkola 2001).

    Of a large tree only the top is turned and drawn, and each branch below stands as its mean row.
    """
    leaves = np.array(top_leaves(merges, min(len(merges) + 1, MAX_ORDERED_LEAVES)))
    order, sizes = leaves_list(merges), node_sizes(merges)[leaves]
    if optimal and len(leaves) > 2:
        by_node = np.argsort(leaves)
        means = (averaging(order, sizes, table.dtype) @ table)[by_node]
        points = prepare(means, Metric("euclidean", {}))
        pairwise = distances(points, points)[np.triu_indices(len(leaves), 1)]
        pairwise /= 2.0 ** np.frexp(pairwise.max())[1]  # SciPy works in float32.
        turned = by_node[leaves_list(optimal_leaf_ordering(top_of(merges, leaves), pairwise))]
        rows_of_leaf = np.split(order, sizes.cumsum()[:-1])
        order = np.concatenate([rows_of_leaf[i] for i in turned])
        leaves, sizes = leaves[turned], sizes[turned]
    middles = sizes.cumsum() - sizes / 2
    return Ordering(order, branches_above(merges, leaves.tolist(), middles.tolist())[0])


def top_of(merges: NDArray, leaves: NDArray) -> NDArray:
    """The tree above these leaves, as a tree of its own. Its nodes keep their relative numbers."""
    top = merges[len(merges) + 1 - len(leaves) :]
    nodes = np.sort(top[:, :2], axis=None)
    return with_sizes(np.searchsorted(nodes, top[:, :2]), top[:, 2])


def averaging(order: NDArray, sizes: NDArray, dtype: np.dtype) -> sparse.csr_array:
    """The matrix that takes the means of consecutive runs of `order`, of these sizes."""
    weights = np.repeat(1 / sizes, sizes).astype(dtype)
    return sparse.csr_array((weights, order.copy(), np.append(0, sizes.cumsum())))


def cell_means(table: Table, rows: NDArray, columns: NDArray, most: int) -> NDArray:
    """The table in this order, in at `most` so many bands each way. NaN is skipped."""
    left, right = (
        averaging(order, band_sizes(len(order), most), table.dtype) for order in (rows, columns)
    )

    def averaged(values: Table) -> NDArray:
        means = left @ values @ right.T
        return means.toarray() if sparse.issparse(means) else means

    if not isinstance(table, np.ndarray) or not (missing := np.isnan(table)).any():
        return averaged(table)
    known = averaged((~missing).astype(table.dtype))
    return averaged(np.where(missing, 0, table)) / np.where(known > 0, known, np.nan)


def band_sizes(count: int, most: int) -> NDArray:
    return np.diff(np.linspace(0, count, min(count, most) + 1).round().astype(np.intp))
