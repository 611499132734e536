"""What the clusterers share that build a tree under any metric, and keep their training rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from skunsup._core.base.estimator import Estimator, fitted
from skunsup._core.base.metric_rows import query_rows_for_metric, training_rows_and_metric
from skunsup._core.base.nearest_members import Clustering, nearest_members
from skunsup._core.data.blocks import Table
from skunsup._core.data.copies import copy_rows
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.metrics.pairwise import Metric, Points, prepare
from skunsup._core.metrics.params import ALLOW_MISSING
from skunsup._core.metrics.precomputed import check_zeros, most_zeros


class MetricClusterer(ClusterMixin, Estimator):
    """A fit calls `_checked_training_rows`, and at its end `_keep_members`."""

    metric: str | Callable[..., Any]
    metric_params: dict[str, Any] | None

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """Measure each row's distance to the nearest member of each cluster.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_clusters_)
            In the fitted metric.
        """
        return nearest_members(*self._against_clusters(self._checked_rows(X)))

    def _checked_training_rows(
        self, X: ArrayLike, min_rows: int, counts: ArrayLike | None = None
    ) -> tuple[LocalRows, NDArray | None]:
        """It also fits the metric."""
        _refuse_sparse_distances(X, self.metric)
        rows, metric, checked = training_rows_and_metric(self, X, min_rows=min_rows, counts=counts)
        self.effective_metric_, self.effective_metric_params_ = metric
        if metric.name != "precomputed" and not callable(metric.name):
            _warn_of_distances(rows.table)
        return rows, checked

    def _keep_members(self, rows: Rows, labels: NDArray) -> None:
        """As plain arrays, which every version of SciPy can unpickle. -1 is in no cluster."""
        table, self._member_labels = rows.table, labels.copy()
        self._n_features_out = int(labels.max()) + 1
        self._members: NDArray | tuple[NDArray, ...] | None = None
        self._most_zeros = len(labels)
        if self.effective_metric_ == "precomputed":
            self._most_zeros = most_zeros(table)
        elif rows.is_sparse:
            self._members = table.data.astype(rows.dtype), table.indices.copy(), table.indptr.copy()
        else:
            self._members = copy_rows(table, rows.dtype)

    @property
    def _fitted_metric(self) -> Metric:
        return Metric(self.effective_metric_, self.effective_metric_params_)

    @property
    def _training_rows(self) -> NDArray | sparse.csr_array | None:
        if isinstance(self._members, tuple):
            shape = len(self._member_labels), self.n_features_in_
            return sparse.csr_array(self._members, shape=shape)
        return self._members

    @property
    def _training_points(self) -> Points | None:
        table = self._training_rows
        return None if table is None else prepare(table, self._fitted_metric)

    def _checked_rows(self, X: ArrayLike) -> LocalRows:
        _refuse_sparse_distances(X, self.effective_metric_)
        rows = query_rows_for_metric(self, X, self._fitted_metric)
        if self.effective_metric_ == "precomputed":
            check_zeros(rows.table, self._most_zeros)
        return rows

    def _against_clusters(self, rows: Rows) -> tuple[Rows, Clustering]:
        members, labels = self._training_points, self._member_labels
        if len(kept := np.flatnonzero(labels >= 0)) < len(labels):
            labels, members = labels[kept], members and members.take(kept)
            rows = rows if members else rows.derive(np.take, kept, 1, width=len(kept))
        return rows, Clustering(members, labels, np.bincount(labels))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle that did not count the zeros accepts any number."""
        if "_member_labels" in state:
            state = {"_most_zeros": len(state["_member_labels"])} | state
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        tags.input_tags.allow_nan = self.metric in ALLOW_MISSING
        return tags


def _refuse_sparse_distances(X: object, metric: object) -> None:
    if metric == "precomputed" and sparse.issparse(X):
        raise TypeError(
            "metric='precomputed' needs every distance, and a sparse matrix leaves most out. "
            "Pass a dense array, or pass the rows to LinkageClustering with this graph as "
            "connectivity."
        )


def _warn_of_distances(X: Table) -> None:
    is_hollow = X.shape[0] == X.shape[1] > 2 and not (sparse.issparse(X) or X.diagonal().any())
    if is_hollow and X.min() == 0 < X.max() and np.allclose(X[:64], X[:, :64].T, atol=0):
        warnings.warn(
            "X looks like a matrix of distances, but its rows are being clustered as points. "
            "If it is one, set metric='precomputed'.",
            stacklevel=5,
        )
