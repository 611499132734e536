"""The race's rows for HDBSCAN."""

from collections.abc import Callable
from functools import partial

from numpy.typing import NDArray
from sklearn.metrics import adjusted_rand_score

from . import entrants, inputs
from .new_rows import fashion_30
from .rows import Row, TreeRow


def fashion_30_20k() -> NDArray:
    return fashion_30()[:20_000].copy()


def disagreement(reference: NDArray, labels: NDArray) -> float:
    return 1 - adjusted_rand_score(reference, labels)


def density(name: str, load: Callable, size: int, goal: float) -> Row:
    """Judged by the labels of the first peer."""
    fit = partial(partial, entrants.fitted, attribute="labels_", min_cluster_size=size)
    peers: dict[str, Callable] = {
        "hdbscan-rs": fit(estimator="hdbscan_rs:HDBSCAN"),
        # It does not count the row itself.
        "fast-hdbscan": fit(estimator="fast_hdbscan:HDBSCAN", min_samples=size - 1),
    }
    job, ours = f"HDBSCAN of {name}, at least {size}", fit(estimator="skunsup:DensityClustering")
    return TreeRow(job, load, ours, peers, disagreement, 0.01, goal, warm_up_rows=3000)


DENSITY_ROWS = {
    "density-worms": density("worms_2", inputs.worms, 50, 2),
    "density-fashion": density("20,000 of Fashion-30", fashion_30_20k, 15, 2),
}
