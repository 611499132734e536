"""Choose the number of clusters, the linkage, or both."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.branches import Branches
from skunsup._core.hierarchy.dendrogram import cut_tree
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.index import Index
from skunsup._core.selection.neighbourhood import SMALLEST_GROUP
from skunsup._core.selection.result import Selection
from skunsup._core.selection.sample import MOST_ROWS
from skunsup._core.selection.search import Search
from skunsup._linkage.linkages import DENSITY, GRAPH


class Recipe(NamedTuple):
    """A tree, and how it is cut. The fields are parameters of `LinkageClustering`."""

    linkage: str
    min_cluster_size: int | None


def recipes(
    index: Index, metric: Metric, n_rows: float, min_size: int | None, is_constrained: bool
) -> list[Recipe]:
    """What `linkage="auto"` tries, for round groups, any shapes, noisy ones and thin ones."""
    # The index must be able to see a cluster in its sample.
    unit = round(SMALLEST_GROUP * max(n_rows / MOST_ROWS if index.is_sampled else 1, 1))
    tried = [
        Recipe("ward" if metric.name in ("euclidean", "precomputed") else "average", None),
        Recipe(GRAPH, unit),
        Recipe(DENSITY, max(2 * SMALLEST_GROUP, unit // 2)),
        Recipe("single", 3 * unit),
    ]
    return [
        Recipe(linkage, min_size or size)
        for linkage, size in tried
        if not (is_constrained and linkage == GRAPH) and (min_size or size or 0) <= n_rows
    ] or [Recipe(tried[0].linkage, min_size)]


def choose_cut(
    index: Index,
    candidates: Sequence[Recipe],
    tree_of: Callable[[Recipe], NDArray],
    n_clusters: int | str,
    counts: NDArray | None,
) -> Selection:
    """Each tree is built once, on all the rows. Its cuts are rated on the index's sample."""
    search = Search(index)
    for recipe in candidates:
        params = recipe._asdict() if len(candidates) > 1 else {}
        cut, most = _cuts(tree_of(recipe), recipe.min_cluster_size, counts)
        partition = partial(_sample_labels, index, cut)
        if isinstance(n_clusters, str):
            search.rate_one_cluster(**params)
            search.rate_sizes(partition, most, **params)
        elif n_clusters <= most or recipe is candidates[0]:
            search.rate(partition(min(n_clusters, most)), n_clusters=n_clusters, **params)
    return search.selection()


def _cuts(
    Z: NDArray, min_size: int | None, counts: NDArray | None
) -> tuple[Callable[[int], NDArray], int]:
    if min_size is None:
        return partial(cut_tree, Z), len(Z) + 1
    branches = Branches(Z, min_size, counts)
    return branches.cut, branches.most_clusters


def _sample_labels(index: Index, cut: Callable[[int], NDArray], size: int) -> NDArray:
    labels = cut(size)[index.sample.indices]
    return index.joined(labels) if labels.min() < 0 <= labels.max() else np.maximum(labels, 0)
