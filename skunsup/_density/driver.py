"""HDBSCAN (Campello, Moulavi and Sander 2013)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import progress_bar
from skunsup._core.data.rows import LocalRows
from skunsup._core.hierarchy.dendrogram import linkage_matrix, number_in_order
from skunsup._core.hierarchy.spanning_tree import reachability_tree
from skunsup._core.metrics.pairs import pairs_of
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.neighbors.equal_rows import group_equal, row_keys
from skunsup._density.condensed import ROOT, condense
from skunsup._density.selection import excess_of_mass, highest_marked, leaves, without_splits_below


class Settings(NamedTuple):
    min_cluster_size: int
    min_samples: int
    method: str
    epsilon: float
    allow_single_cluster: bool


class DensityFit(NamedTuple):
    linkage_matrix: NDArray
    labels: NDArray
    probabilities: NDArray
    core_distances: NDArray
    limits: NDArray  # For each cluster, the reachability distance up to which it takes a new row.
    keys: NDArray  # Of the rows, by which `predict` knows them again.


def hdbscan(rows: LocalRows, metric: Metric, settings: Settings, verbose: int) -> DensityFit:
    min_cluster_size, min_samples, method, epsilon, allow_root = settings
    pairs, n = pairs_of(rows.table, metric), rows.shape[0]
    with progress_bar(verbose, "DensityClustering", n - 1) as advance:
        edges, cores = reachability_tree(pairs, min_samples, np.ones(n), advance)
    Z = linkage_matrix(edges.by_cost(), settle_ties=min_samples > 1)
    tree, clusters, exits = condense(Z, min_cluster_size)

    is_marked = excess_of_mass(tree, allow_root) if method == "eom" else leaves(tree)
    if epsilon:
        is_marked = without_splits_below(tree, is_marked, epsilon, allow_root)
    owners = highest_marked(tree, is_marked)[clusters]
    limits = np.nextafter(tree.births, 0)
    limits[ROOT] = epsilon or tree.deaths[ROOT]
    if is_marked[ROOT]:  # It holds every row, so only its densest part counts.
        owners[exits > limits[ROOT]] = -1

    keys = row_keys(rows)
    distinct, groups = group_equal(keys)
    if len(distinct) < n:  # Only a tie can have parted equal rows.
        originals = distinct[groups]
        owners, exits = owners[originals], exits[originals]
    labels = number_in_order(owners)
    chosen = np.empty(labels.max() + 2, np.int64)
    chosen[labels] = owners

    # lambda(row) / lambda(the cluster's end), and at most 1.
    deaths = tree.deaths[owners]
    probabilities = np.divide(deaths, exits, out=np.ones(n), where=exits > deaths) * (labels >= 0)
    return DensityFit(Z, labels, probabilities, cores, limits[chosen[:-1]], keys)
