"""The LinkageClustering estimator."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Self

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_memory

from skunsup._core.base.estimator import Estimator, fitted, fitting, public
from skunsup._core.base.metric_rows import query_rows_for_metric, training_rows_and_metric
from skunsup._core.data.copies import copy_rows
from skunsup._core.data.rows import Rows
from skunsup._core.hierarchy.dendrogram import count_clusters, cut_tree
from skunsup._core.metrics.pairwise import Metric, prepare
from skunsup._core.metrics.params import ALLOW_MISSING, METRIC_CONSTRAINTS
from skunsup._core.sklearn_private import HasMethods, Interval, StrOptions
from skunsup._linkage import checks
from skunsup._linkage.connectivity import checked_graph, connected_components
from skunsup._linkage.driver import build_tree
from skunsup._linkage.linkages import LINKAGES
from skunsup._linkage.new_rows import Clustering, mean_separation, nearest_cluster, nearest_members


@public
class LinkageClustering(ClusterMixin, Estimator):
    """Hierarchical clustering that merges the two closest clusters until one is left.

    It builds the whole tree, exactly, and cuts it. Read more in the :doc:`manual </linkage>`.

    Parameters
    ----------
    n_clusters : int, default=None
        How many clusters the cut leaves. With neither this nor `distance_threshold`, it leaves 2.

    linkage : str, default="ward"
        The distance between two clusters.

        - "single", "complete", "average": the least, greatest or mean distance between their rows.
        - "weighted": the plain mean of the distances of a cluster's two parts.
        - "ward": the root of twice the rise in the sum of squares that merging them would cause.
        - "centroid": the distance between their means.
        - "median": the distance between their centres, each midway between those of its parts.

        The last three take Euclidean distances only, measured or precomputed.

    metric : str or callable, default="euclidean"
        Any name that :func:`scipy.spatial.distance.pdist` or
        :func:`sklearn.metrics.pairwise_distances` knows, "spearman", or "gower" for
        :ref:`mixed tables <gower>`. A callable takes two dense rows and returns their distance or,
        if it can be called with one argument, takes a table and returns the distances among its
        rows. With "precomputed", `fit` takes a square matrix of distances, and the other methods
        take the distances from new rows to the training rows.

    metric_params : dict, default=None
        Arguments of the metric, such as `p` for "minkowski". By default, `V` for "seuclidean" and
        `VI` for "mahalanobis" are estimated from the training rows.

    distance_threshold : float, default=None
        Cut the tree here instead: clusters at or above this distance are not merged.

    connectivity : {array-like, sparse matrix} of shape (n_samples, n_samples) or callable, \
default=None
        Let clusters merge only where a non-zero entry joins two of their rows. A callable builds
        the matrix from X.

    memory : str, path or object with the joblib.Memory interface, default=None
        Where to cache trees, so that a search over the cut builds each only once.

    verbose : bool or int, default=False
        Show a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row, numbered by first appearance.

    n_clusters_ : int
        How many clusters the cut left.

    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree, in the format of :func:`scipy.cluster.hierarchy.linkage`.

    children_ : ndarray of shape (n_samples - 1, 2)
        The nodes that each merge joins. Rows are nodes 0 to `n_samples - 1`, and merge `i` makes
        node `n_samples + i`.

    distances_ : ndarray of shape (n_samples - 1,)
        The height of each merge, in float64.

    n_leaves_ : int
        The number of training rows.

    n_connected_components_ : int
        The number of components of the connectivity graph, or 1 without one.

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
    LloydKMeans : Clusters around centres, for tables of any size.

    References
    ----------
    D. Müllner (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    S. Yu et al. (2021). ParChain: a framework for parallel hierarchical agglomerative clustering
    using nearest-neighbor chain. arXiv:2106.04727.

    Examples
    --------
    >>> from skunsup import LinkageClustering
    >>> X = [[0.0], [1.0], [5.0], [7.0], [20.0]]
    >>> model = LinkageClustering(n_clusters=3, linkage="average").fit(X)
    >>> model.labels_
    array([0, 0, 1, 1, 2])
    >>> model.distances_
    array([ 1.  ,  2.  ,  5.5 , 16.75])
    >>> model.cut(2)
    array([0, 0, 0, 0, 1])
    >>> model.predict([[6.5], [16.0]])
    array([1, 2])
    """

    _parameter_constraints = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        "linkage": [StrOptions(set(LINKAGES))],
        **METRIC_CONSTRAINTS,
        "distance_threshold": [Interval(Real, 0, np.inf, closed="both"), None],
        "connectivity": ["array-like", "sparse matrix", callable, None],
        "memory": [str, PathLike, HasMethods("cache"), None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        linkage: str = "ward",
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        distance_threshold: float | None = None,
        connectivity: ArrayLike | Callable[..., ArrayLike] | None = None,
        memory: str | PathLike[str] | Memory | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.metric_params = metric_params
        self.distance_threshold = distance_threshold
        self.connectivity = connectivity
        self.memory = memory
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Build the tree and cut it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows or, with `metric="precomputed"`, the dense matrix of their distances.

        y : None
            Ignored.

        Returns
        -------
        self : LinkageClustering
            The fitted estimator.
        """
        checks.refuse_sparse_distances(X, self.metric)
        min_rows = 2 if self.distance_threshold is None and self.n_clusters != 1 else 1
        rows, metric = training_rows_and_metric(self, X, min_rows=min_rows)
        table, n = rows.table, rows.shape[0]
        checks.check_cut(self.n_clusters, self.distance_threshold, "distance_threshold", n)
        checks.check_metric_suits(self.linkage, metric, self.metric)
        graph = self._checked_graph(X, n)
        if metric.name != "precomputed" and not callable(metric.name):
            checks.warn_of_distances(table)

        build = build_tree
        if self.memory is not None:
            memory = fspath(self.memory) if isinstance(self.memory, PathLike) else self.memory
            build = check_memory(memory).cache(build_tree, ignore=["verbose"])
        self.linkage_matrix_ = np.array(build(table, self.linkage, *metric, graph, self.verbose))
        self.children_ = self.linkage_matrix_[:, :2].astype(np.intp)
        self.distances_ = self.linkage_matrix_[:, 2].copy()
        self.n_leaves_, self._is_constrained = n, graph is not None
        self.effective_metric_, self.effective_metric_params_ = metric

        self.n_clusters_ = self._count_clusters(self.n_clusters or 2, self.distance_threshold)
        self.labels_ = cut_tree(self.linkage_matrix_, self.n_clusters_)
        if graph is None and self.distance_threshold is None:
            checks.warn_of_split_copies(self.distances_, self.n_clusters_)
        self._n_features_out, self._member_labels = self.n_clusters_, self.labels_.copy()
        self._keep_training_rows(rows)
        return self

    @fitted
    def cut(self, n_clusters: int | None = None, *, height: float | None = None) -> NDArray:
        """Label the training rows by another cut of the fitted tree. The estimator is unchanged.

        Parameters
        ----------
        n_clusters : int, default=None
            How many clusters to leave. There are exactly so many, even among ties.

        height : float, default=None
            Cut here instead, as `distance_threshold` does. With neither, the cut is that of `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The clusters, numbered by first appearance.
        """
        if n_clusters is not None:
            check_scalar(n_clusters, "n_clusters", Integral, min_val=1)
        if height is not None and np.isnan(check_scalar(height, "height", Real, min_val=0)):
            raise ValueError("height is NaN. Give a number of at least 0.")
        checks.check_cut(n_clusters, height, "height", len(self.linkage_matrix_) + 1)
        count = self._count_clusters(n_clusters or self.n_clusters_, height)
        return cut_tree(self.linkage_matrix_, count)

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
        return nearest_members(*self._against_clusters(X))

    @fitted
    def predict(self, X: ArrayLike) -> NDArray:
        """Give each row the cluster of its nearest training row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            The lowest, where several clusters are as near.
        """
        return nearest_cluster(*self._against_clusters(X))

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Rate how much nearer rows are to their predicted cluster than to the others.

        This is a silhouette of held-out rows, from their mean distances to each cluster's members,
        and capped so that splitting off a few outliers does not score well.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        y : None
            Ignored.

        Returns
        -------
        score : float
            From -1 to 1, and higher is better. A single cluster scores 0.
        """
        return mean_separation(*self._against_clusters(X))

    def _checked_graph(self, X: ArrayLike, n: int) -> sparse.csr_array | None:
        self.n_connected_components_ = 1
        if self.connectivity is None:
            return None
        given = self.connectivity(X) if callable(self.connectivity) else self.connectivity
        graph = checked_graph(given, n)
        self.n_connected_components_ = count = int(connected_components(graph)[0])
        if count > 1:
            warnings.warn(
                f"The number of connected components of the connectivity matrix is {count} > 1. "
                "Every two are joined at their closest rows, so that the tree is whole.",
                stacklevel=checks.CALLER_OF_FIT,
            )
        return graph

    def _count_clusters(self, n_clusters: int, height: float | None) -> int:
        if height is None:
            return int(n_clusters)
        # With a graph, scikit-learn counts only the merges that are too high themselves.
        return count_clusters(self.linkage_matrix_, height, in_order=not self._is_constrained)

    def _keep_training_rows(self, rows: Rows) -> None:
        """As plain arrays, which every version of SciPy can unpickle."""
        table = rows.table
        self._members: NDArray | tuple[NDArray, ...] | None = None
        if self.effective_metric_ != "precomputed" and rows.is_sparse:
            self._members = table.data.astype(rows.dtype), table.indices.copy(), table.indptr.copy()
        elif self.effective_metric_ != "precomputed":
            self._members = copy_rows(table, rows.dtype)

    @property
    def _training_rows(self) -> NDArray | sparse.csr_array | None:
        if isinstance(self._members, tuple):
            return sparse.csr_array(self._members, shape=(self.n_leaves_, self.n_features_in_))
        return self._members

    def _against_clusters(self, X: ArrayLike) -> tuple[Rows, Clustering]:
        checks.refuse_sparse_distances(X, self.effective_metric_)
        table, labels = self._training_rows, self._member_labels
        metric = Metric(self.effective_metric_, self.effective_metric_params_)
        rows = query_rows_for_metric(self, X, metric)
        members = None if table is None else prepare(table, metric)
        return rows, Clustering(members, labels, np.bincount(labels))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        tags.input_tags.allow_nan = self.metric in ALLOW_MISSING
        return tags
