"""Choose the number of clusters."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.hierarchy.dendrogram import cut_tree
from skunsup._core.metrics.pairwise import Metric, prepare
from skunsup._core.selection.index import Index
from skunsup._core.selection.result import Selection
from skunsup._core.selection.search import Search
from skunsup._kmeans.driver import kmeans
from skunsup._kmeans.weighted_rows import weigh
from skunsup._linkage.driver import build_tree

_N_STEPS = 5  # Of Lloyd's algorithm. After Ward's start, later ones move few rows.


def choose_size(rows: Rows, weights: NDArray | None, metric: str) -> Selection:
    """All sizes share the index's sample and one Ward tree, whose cuts are Lloyd's starts."""
    index = Index(rows, Metric(metric, {}), weights)
    search = Search(index)
    search.rate_one_cluster()
    if index.n_rows == 1:
        return search.selection()
    table, n = index.sample.table, index.n_rows
    if sparse.issparse(table):  # Centres are dense, so the sample's empty columns would be dear.
        table = table[:, np.unique(table.indices)]
    data = weigh(LocalRows(table), index.counts, metric=metric)
    points = prepare(table, Metric(metric, {})).rows
    tree = build_tree(index.points, "ward", "euclidean", {}, None, False)

    def partition(size: int) -> NDArray:
        labels = cut_tree(tree, size)
        shares = index.counts / np.bincount(labels, index.counts)[labels]
        means = sparse.csr_array((shares, (labels, np.arange(n)))) @ points
        start = means.toarray() if sparse.issparse(means) else means
        return kmeans(data, start, max_iter=_N_STEPS, tol=0).labels

    search.rate_sizes(partition, n)
    return search.selection()
