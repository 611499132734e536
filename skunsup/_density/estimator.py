"""The DensityClustering estimator."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skunsup._core.base.estimator import fitted, fitting, public
from skunsup._core.base.metric_clusterer import MetricClusterer
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.metrics.params import METRIC_CONSTRAINTS
from skunsup._core.selection.index import cluster_score
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._density.driver import Settings, hdbscan
from skunsup._density.placement import Training, place


@public
class DensityClustering(MetricClusterer):
    """Dense groups of any shape and number, with the rows between them left as noise (HDBSCAN).

    The tree is exact, and memory is linear in the rows. Read more in the :doc:`manual </density>`.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that make a cluster.

    min_samples : int, default=None
        A row's core distance is the radius that holds so many rows, counting itself. More give a
        smoother density, and more noise. By default, `min_cluster_size`.

    cluster_selection_method : {"eom", "leaf"}, default="eom"
        "eom" (excess of mass) takes the clusters that last longest as the density rises, and
        "leaf" takes the finest ones.

    cluster_selection_epsilon : float, default=0
        Clusters that part only below this distance stay together.

    allow_single_cluster : bool, default=False
        Whether the whole table may be one cluster, of which the densest rows are labelled.

    metric : str or callable, default="euclidean"
        As in :class:`LinkageClustering`: the names of SciPy and scikit-learn, "spearman", "gower"
        for :ref:`mixed tables <gower>`, a function, or "precomputed".

    metric_params : dict, default=None
        Arguments of the metric, such as `p` for "minkowski".

    verbose : bool or int, default=False
        Show a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row, numbered by first appearance. Noise is -1.

    probabilities_ : ndarray of shape (n_samples,)
        The density at which each row leaves its cluster, as a share of the highest that the
        cluster reaches. Noise has 0.

    n_clusters_ : int
        The number of clusters, which may be 0.

    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The whole tree, in the format of :func:`scipy.cluster.hierarchy.linkage`.

    effective_metric_ : str or callable
        The metric, under SciPy's name for it.

    effective_metric_params_ : dict
        Its arguments, with those that were estimated.

    n_features_in_ : int
        The number of columns seen in `fit`.

    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    See Also
    --------
    LinkageClustering : With `linkage="density"`, cuts the same tree and labels every row.

    References
    ----------
    R. Campello, D. Moulavi and J. Sander (2013). Density-based clustering based on hierarchical
    density estimates. PAKDD.

    Examples
    --------
    >>> from skunsup import DensityClustering
    >>> X = [[0.0], [0.5], [1.0], [10.0], [10.5], [11.0], [40.0]]
    >>> model = DensityClustering(min_cluster_size=3).fit(X)
    >>> model.labels_
    array([ 0,  0,  0,  1,  1,  1, -1])
    >>> model.predict([[1.5], [9.0], [25.0]])
    array([ 0,  1, -1])
    """

    _parameter_constraints = {
        "min_cluster_size": [Interval(Integral, 2, None, closed="left")],
        "min_samples": [Interval(Integral, 1, None, closed="left"), None],
        "cluster_selection_method": [StrOptions({"eom", "leaf"})],
        "cluster_selection_epsilon": [Interval(Real, 0, None, closed="left")],
        "allow_single_cluster": ["boolean"],
        **METRIC_CONSTRAINTS,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        min_cluster_size: int = 5,
        *,
        min_samples: int | None = None,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float = 0,
        allow_single_cluster: bool = False,
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_method = cluster_selection_method
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.allow_single_cluster = allow_single_cluster
        self.metric = metric
        self.metric_params = metric_params
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Build the tree and choose its clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows or, with `metric="precomputed"`, the dense matrix of their distances.

        y : None
            Ignored.

        Returns
        -------
        self : DensityClustering
            The fitted estimator.
        """
        rows, _ = self._checked_training_rows(X, min_rows=2)
        self._min_samples, n = self.min_samples or self.min_cluster_size, rows.shape[0]
        if self._min_samples > n:
            name = "min_samples" if self.min_samples else "min_cluster_size"
            raise ValueError(
                f"{name}={self._min_samples} is more than the {n} rows of X, so no row has a core "
                f"distance. Set {name} to {n} or fewer."
            )
        settings = Settings(
            self.min_cluster_size,
            self._min_samples,
            self.cluster_selection_method,
            float(self.cluster_selection_epsilon),
            bool(self.allow_single_cluster),
        )
        result = hdbscan(rows, self._fitted_metric, settings, self.verbose)
        self.linkage_matrix_, self.labels_, self.probabilities_ = result[:3]
        self._for_new_rows = result.core_distances, result.limits, result.keys
        self.n_clusters_ = len(result.limits)
        self._keep_members(rows, self.labels_)
        return self

    @fitted
    def predict(self, X: ArrayLike) -> NDArray:
        """Give each row the cluster that it would join, if it did not change the tree.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            -1 for noise. A training row gets its entry of `labels_`.
        """
        return self._place(self._checked_rows(X))

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Rate how well the predicted clusters follow the groups among these rows.

        It is the index of all our clusterers: see :doc:`/choosing`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better. A single cluster scores 0, and so does noise.
        """
        rows, labels = self._checked_rows(X), self._member_labels
        sizes = np.bincount(labels[labels >= 0])
        return cluster_score(
            rows, self._fitted_metric, lambda table: self._place(LocalRows(table)), sizes
        )

    def _place(self, rows: Rows) -> NDArray:
        points, labels = self._training_points, self._member_labels
        return place(rows, Training(points, labels, self._min_samples, *self._for_new_rows))
