"""What `LinkageClustering` refuses, and what it warns of."""

import warnings

import numpy as np
from numpy.typing import NDArray

from skunsup._core.metrics.pairwise import Metric
from skunsup._linkage.linkages import GEOMETRIC, GRAPH, LINKAGES

CALLER_OF_FIT = 4  # As a `stacklevel`.


def check_cut(n_clusters: int | str | None, height: float | None, height_name: str, n: int) -> None:
    if n_clusters is not None and height is not None:
        raise ValueError(
            f"n_clusters={n_clusters} and {height_name}={height} each say where to cut the tree. "
            "Set one of them to None."
        )
    if not isinstance(n_clusters, str | None) and n_clusters > n:
        raise ValueError(
            f"Cannot extract more clusters than samples: n_clusters={n_clusters} is more than the "
            f"{n} training rows. Set n_clusters to {n} or fewer."
        )


def check_metric_suits(linkage: str, metric: Metric, as_given: object) -> None:
    is_geometric = linkage in [LINKAGES[code] for code in GEOMETRIC]
    if is_geometric and metric.name not in ("euclidean", "precomputed"):
        raise ValueError(
            f"metric={as_given!r} was given, but linkage={linkage!r} can only work with Euclidean "
            "distances. Use linkage='average', 'complete', 'weighted', 'single', 'density', "
            "'graph' or 'auto' with this metric."
        )


def check_linkage_suits(linkage: str, height: float | None, connectivity: object) -> None:
    if linkage == "auto" and height is not None:
        raise ValueError(
            f"linkage='auto' compares trees whose heights mean different things, so it cannot cut "
            f"at distance_threshold={height}. Name the linkage, or use n_clusters='auto'."
        )
    if linkage == GRAPH and connectivity is not None:
        raise ValueError(
            "linkage='graph' builds its own graph of neighbours, so it takes no connectivity. "
            "Set connectivity to None, or use linkage='average'."
        )


def warn_of_split_copies(heights: NDArray, n_clusters: int) -> None:
    if n_clusters > (n_distinct := np.count_nonzero(heights) + 1):
        warnings.warn(
            f"X has only {n_distinct} distinct row(s), so {n_clusters} clusters part rows that are "
            f"at distance 0. Set n_clusters to {n_distinct} or fewer.",
            stacklevel=CALLER_OF_FIT,
        )
