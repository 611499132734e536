"""Scorers for searches over clusterers, which need no true labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from skunsup._core.data.blocks import Table
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import Metric
from skunsup._core.metrics.params import ALLOW_MISSING
from skunsup._core.parallel.threads import own_threads
from skunsup._core.selection.index import Index, warn_of_ordered_folds
from skunsup._steps import (
    check_clusterer,
    fitted_steps,
    metric_of,
    takes_pairs,
    transform_through,
)
from skunsup.model_selection._indices import (
    EUCLIDEAN,
    as_float_rows,
    calinski_harabasz,
    check_square_distances,
    davies_bouldin,
    held_out_silhouettes,
    is_trivial,
    silhouettes,
)

# Finite even when squared: minus infinity would make a search's standard deviations NaN.
LOWEST = float(np.finfo(np.float32).min)
WORST = {"silhouette": -1.0, "calinski_harabasz": 0.0, "davies_bouldin": LOWEST}
NAMES = ["conductance", *WORST]


@dataclass(frozen=True)
class ClusterScorer:
    """What `make_cluster_scorer` returns. Unlike a closure, it pickles with a fitted search."""

    index: str | Callable[[ArrayLike, NDArray], float]
    space: str

    def __call__(self, estimator: BaseEstimator, X: ArrayLike, y: object = None) -> float:
        *earlier, clusterer = fitted_steps(estimator)
        check_clusterer(clusterer)
        transformed = transform_through(earlier, X)
        as_input = self.space == "input" and (bool(earlier) or not takes_pairs(clusterer))
        if self.index == "conductance":
            rows = input_rows(X) if as_input else as_float_rows(transformed, clusterer)
            metric = EUCLIDEAN if as_input else metric_of(clusterer, rows)
            return conductance_score(clusterer, transformed, rows, metric)
        if isinstance(self.index, str) and takes_pairs(clusterer) and not as_input:
            return self._score_pairs(clusterer, as_float_rows(transformed))
        labels = labels_of(clusterer, transformed)
        if callable(self.index):
            return (
                LOWEST if is_trivial(labels) else self.index(X if as_input else transformed, labels)
            )
        rows = input_rows(X) if as_input else as_float_rows(transformed, clusterer)
        if is_trivial(labels):
            return WORST[self.index]
        if self.index == "silhouette":
            metric = EUCLIDEAN if as_input else metric_of(clusterer, rows)
            return float(silhouettes(rows, labels, metric).mean())
        if not as_input and has_gaps_or_categories(rows, clusterer):
            raise ValueError(
                f"index={self.index!r} needs a complete table of numbers, but X has categories or "
                "missing values. Use index='conductance' or 'silhouette'."
            )
        # Scaled by the share of rows kept, or a search would label all but the densest as noise.
        if (share := float(np.mean(labels >= 0))) < 1:
            rows, labels = rows[labels >= 0], labels[labels >= 0]
        if self.index == "calinski_harabasz":
            return calinski_harabasz(rows, labels) * share
        return max(-davies_bouldin(rows, labels) / share, LOWEST)

    def _score_pairs(self, clusterer: BaseEstimator, D: Table) -> float:
        if self.index != "silhouette":
            raise ValueError(
                f"index={self.index!r} needs features, but the clusterer takes a precomputed "
                "matrix. Use index='conductance' or 'silhouette'."
            )
        metric = metric_of(clusterer, D)
        # In a search, a fold holds the distances from the held-out rows to the fitted ones.
        if hasattr(clusterer, "predict") and not is_among_same_rows(D):
            if is_trivial(clusterer.labels_):
                return WORST["silhouette"]
            return float(held_out_silhouettes(D, clusterer.predict(D), clusterer.labels_).mean())
        check_square_distances(D)
        labels = labels_of(clusterer, D)
        return (
            WORST["silhouette"]
            if is_trivial(labels)
            else float(silhouettes(D, labels, metric).mean())
        )

    def _accept_sample_weight(self) -> bool:
        """A search with weights and several scorers asks this of each."""
        return False


def conductance_score(clusterer: BaseEstimator, X: ArrayLike, rows: Table, metric: Metric) -> float:
    """The clusterer labels X, and the distances are measured in `rows`."""
    can_predict = hasattr(clusterer, "predict")
    if metric.name == "precomputed" and (sparse.issparse(rows) or not can_predict):
        check_square_distances(rows)
    labels = labels_of(clusterer, X)
    with own_threads():
        index = Index(LocalRows(rows), metric)
        labels = labels[index.sample.indices]
        if can_predict and isinstance(fitted := getattr(clusterer, "labels_", None), np.ndarray):
            sizes = np.bincount(fitted[fitted >= 0], minlength=labels.max() + 1)
            warn_of_ordered_folds(labels, index.sample.counts, sizes)
        return index.score(labels)


def has_gaps_or_categories(rows: Table, clusterer: BaseEstimator) -> bool:
    if getattr(clusterer, "metric", None) not in ALLOW_MISSING:
        return False
    levels = getattr(clusterer, "effective_metric_params_", {}).get("levels", [])
    return any(levels) or bool(np.isnan(rows.sum()))


def labels_of(clusterer: BaseEstimator, X: ArrayLike) -> NDArray:
    if hasattr(clusterer, "predict"):
        return np.asarray(clusterer.predict(X))
    return clone(clusterer).fit_predict(X)


def is_among_same_rows(D: NDArray) -> bool:
    return D.shape[0] == D.shape[1] and D.diagonal().max() <= 1e-6 * D.max()


def input_rows(X: ArrayLike) -> Table:
    try:
        return as_float_rows(X)
    except ValueError as error:
        raise ValueError(
            "space='input' measures distances in X itself, so X must be a table of finite "
            "numbers. Vectorise, encode or impute it before the search, or use space='transformed'."
        ) from error


def make_cluster_scorer(
    index: str | Callable[[ArrayLike, NDArray], float] = "conductance", space: str = "transformed"
) -> ClusterScorer:
    """Make a ``scoring=`` object that judges a clusterer without true labels.

    The scorer labels the rows that it is given with the fitted clusterer's ``predict``. A
    clusterer that has none, such as ``DBSCAN``, is fitted afresh to those rows. Given precomputed
    distances from held-out rows, the silhouette measures them against the fitted rows.

    Parameters
    ----------
    index : {"conductance", "silhouette", "calinski_harabasz", "davies_bouldin"} or callable, \
default="conductance"
        What to measure. The default is the ``score`` of this package's clusterers, which sees
        groups of any shape: see :ref:`choosing`. The other three favour round clusters, and the
        silhouette takes time quadratic in the rows. Higher is always better, so the
        Davies-Bouldin index is negated. A callable is given ``(X, labels)``, noise included.
    space : {"transformed", "input"}, default="transformed"
        Where to measure. ``"transformed"`` is what the clusterer sees after the earlier steps of
        a Pipeline, and the first two indices use its metric. ``"input"`` is X as given,
        with Euclidean distances: one measure for a search over earlier steps or over metrics.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y=None)``, which returns a float and ignores ``y``.

    Notes
    -----
    Under the default index one cluster scores 0, which wins where there are no groups. Under the
    others it gets the worst score, as does one cluster for each row: -1 for the silhouette, 0 for
    Calinski-Harabasz, and otherwise the lowest float32.

    For a mixture, distances are measured with each column's mean in place of a missing value.

    Rows with a negative label are noise. A named index is measured on the other rows, and made
    worse in proportion to the share of noise.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skunsup.model_selection import make_cluster_scorer
    >>> X, _ = make_blobs(300, centers=4, cluster_std=0.5, random_state=0)
    >>> scorer = make_cluster_scorer()
    >>> grid = {"n_clusters": range(1, 7)}
    >>> GridSearchCV(KMeans(random_state=0), grid, scoring=scorer).fit(X).best_params_
    {'n_clusters': 4}
    """
    if not (callable(index) or (isinstance(index, str) and index in NAMES)):
        raise ValueError(
            f"index={index!r} is not known. Use one of {NAMES}, or a function of (X, labels)."
        )
    if space not in ("transformed", "input"):
        raise ValueError(f"space={space!r} is not known. Use 'transformed' or 'input'.")
    return ClusterScorer(index, space)
