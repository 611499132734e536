"""The LinkageClustering estimator."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Literal, Self

import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_memory

from skunsup._core.base.estimator import fitted, fitting, public
from skunsup._core.base.metric_clusterer import MetricClusterer
from skunsup._core.base.nearest_members import nearest_cluster
from skunsup._core.data.blocks import Table, as_table
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.pairs import Pairs, pairs_of
from skunsup._core.metrics.params import ALLOW_MISSING, METRIC_CONSTRAINTS
from skunsup._core.neighbors.equal_rows import find_equal, row_keys
from skunsup._core.selection.index import Index, cluster_score
from skunsup._core.sklearn_private import HasMethods, Interval, StrOptions
from skunsup._linkage import checks
from skunsup._linkage.automatic import Recipe, choose_cut, recipes
from skunsup._linkage.connectivity import checked_graph, connected_components
from skunsup._linkage.cuts import Cut, cut_labels
from skunsup._linkage.driver import build_tree
from skunsup._linkage.linkages import DENSITY, GRAPH, LINKAGES

_MIN_SAMPLES = 5  # Of the density linkage, as in DensityClustering.


@public
class LinkageClustering(MetricClusterer):
    """Hierarchical clustering that merges the two closest clusters until one is left.

    It builds the whole tree, exactly, and cuts it. Read more in the :doc:`manual </linkage>`.

    Parameters
    ----------
    n_clusters : int or "auto", default=None
        How many clusters the cut leaves. With neither this nor `distance_threshold`, it leaves 2.
        "auto" takes the number with the highest :meth:`score`, which is 1 where there are no
        groups. See :ref:`choosing`.

    linkage : str, default="ward"
        The distance between two clusters.

        - "single", "complete", "average": the least, greatest or mean distance between their rows.
        - "weighted": the plain mean of the distances of a cluster's two parts.
        - "density": as "single", but two rows are no nearer than either is to its m-th nearest
          row, counting itself, where m is `min_cluster_size`, or else 5. This is the tree of
          :class:`DensityClustering`.
        - "graph": the mean weight of the edges between them, in a graph of nearest neighbours.
        - "ward": the root of twice the rise in the sum of squares that merging them would cause.
        - "centroid": the distance between their means.
        - "median": the distance between their centres, each midway between those of its parts.

        The last three take Euclidean distances only, measured or precomputed. "auto" takes the
        best of "ward" (or, under another metric, "average"), "graph", "density" and "single", by
        :meth:`score`. Unless `min_cluster_size` is given, it chooses that too.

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

    min_cluster_size : int, default=None
        A branch with fewer rows is no cluster, and each of its rows joins the cluster of the
        nearest row that has one. So outliers use up none of `n_clusters`.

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

    linkage_ : str
        The linkage of the tree.

    min_cluster_size_ : int or None
        The least size of the cut.

    selection_ : :class:`~skunsup.model_selection.Selection`
        What "auto" compared, and the scores. Other fits do not have it.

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
    DensityClustering : Chooses the clusters of the density tree, and leaves out noise.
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
        "n_clusters": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "linkage": [StrOptions({*LINKAGES, DENSITY, GRAPH, "auto"})],
        **METRIC_CONSTRAINTS,
        "distance_threshold": [Interval(Real, 0, np.inf, closed="both"), None],
        "min_cluster_size": [Interval(Integral, 1, None, closed="left"), None],
        "connectivity": ["array-like", "sparse matrix", callable, None],
        "memory": [str, PathLike, HasMethods("cache"), None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_clusters: int | Literal["auto"] | None = None,
        *,
        linkage: str = "ward",
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        distance_threshold: float | None = None,
        min_cluster_size: int | None = None,
        connectivity: ArrayLike | Callable[..., ArrayLike] | None = None,
        memory: str | PathLike[str] | Memory | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.metric_params = metric_params
        self.distance_threshold = distance_threshold
        self.min_cluster_size = min_cluster_size
        self.connectivity = connectivity
        self.memory = memory
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None, *, counts: ArrayLike | None = None) -> Self:
        """Build the tree and cut it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows or, with `metric="precomputed"`, the dense matrix of their distances.

        y : None
            Ignored.

        counts : array-like of shape (n_samples,), default=None
            How many copies each row stands for. A row with a count of 0 has no say in the tree,
            and hangs from its nearest row at height 0.

        Returns
        -------
        self : LinkageClustering
            The fitted estimator.
        """
        min_rows = (
            2 if self.distance_threshold is None and self.n_clusters not in (1, "auto") else 1
        )
        rows, counts = self._checked_training_rows(X, min_rows, counts)
        table, n, metric = rows.table, rows.shape[0], self._fitted_metric
        n_present = n if counts is None else int(np.count_nonzero(counts))
        checks.check_cut(self.n_clusters, self.distance_threshold, "distance_threshold", n_present)
        checks.check_metric_suits(self.linkage, metric, self.metric)
        checks.check_linkage_suits(self.linkage, self.distance_threshold, self.connectivity)
        graph = self._checked_graph(X, n)

        tree_of = cache(partial(self._build, table, graph, counts))
        recipe, n_clusters = self._choose(rows, counts, tree_of)
        self.linkage_, self.min_cluster_size_ = recipe
        self.linkage_matrix_ = np.array(tree_of(recipe))
        self.children_ = self.linkage_matrix_[:, :2].astype(np.intp)
        self.distances_ = self.linkage_matrix_[:, 2].copy()
        self.n_leaves_, self._is_constrained = n, graph is not None
        self._counts = None if counts is None else counts.copy()

        cut = Cut(n_clusters, self.distance_threshold, self.min_cluster_size_)
        self.labels_ = self._labels(cut, lambda: pairs_of(table, metric))
        self.n_clusters_ = int(self.labels_.max()) + 1
        self._cut = cut.n_clusters, cut.height, cut.min_size  # Pickles name no private class.
        if graph is None and self.distance_threshold is None:
            checks.warn_of_split_copies(self.distances_, self.n_clusters_)
        self._keep_members(
            rows, self.labels_ if counts is None else np.where(counts, self.labels_, -1)
        )
        return self

    @fitted
    def cut(
        self,
        n_clusters: int | None = None,
        *,
        height: float | None = None,
        min_cluster_size: int | None = None,
        X: ArrayLike | None = None,
    ) -> NDArray:
        """Label the training rows by another cut of the fitted tree. The estimator is unchanged.

        Parameters
        ----------
        n_clusters : int, default=None
            How many clusters to leave. There are exactly so many, even among ties.

        height : float, default=None
            Cut here instead, as `distance_threshold` does. With neither, it cuts where `fit` did.

        min_cluster_size : int, default=None
            A branch with fewer rows is no cluster. By default, that of `fit`.

        X : array-like of shape (n_samples, n_samples), default=None
            The precomputed distances that `fit` was given, and does not keep. They are needed only
            to find the nearest cluster of a branch that is too small.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The clusters, numbered by first appearance.
        """
        for name, value in ("n_clusters", n_clusters), ("min_cluster_size", min_cluster_size):
            if value is not None:
                check_scalar(value, name, Integral, min_val=1)
        if height is not None and np.isnan(check_scalar(height, "height", Real, min_val=0)):
            raise ValueError("height is NaN. Give a number of at least 0.")
        checks.check_cut(n_clusters, height, "height", int((self._member_labels >= 0).sum()))
        cut = as_fitted = Cut(*self._cut)
        if n_clusters is not None or height is not None:
            cut = cut._replace(n_clusters=int(n_clusters or 1), height=height)
        cut = cut._replace(min_size=min_cluster_size or cut.min_size)
        if cut == as_fitted and cut.min_size and self._member_labels.min() >= 0:
            return self._member_labels.copy()
        return self._labels(cut, lambda: self._training_pairs(X))

    @fitted
    def predict(self, X: ArrayLike, max_distance: float | None = None) -> NDArray:
        """Give each row the cluster of its nearest training row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        max_distance : float, default=None
            A row that is farther than this from every training row gets the label -1.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            The lowest, where several clusters are as near.
        """
        limit = np.inf if max_distance is None else max_distance
        if np.isnan(check_scalar(limit, "max_distance", Real, min_val=0)):
            raise ValueError("max_distance is NaN. Give a number of at least 0.")
        return self._nearest(self._checked_rows(X), limit)

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Rate how well the predicted clusters follow the groups in these rows.

        It is the conductance index of :ref:`choosing`, which all our clusterers share, and sees
        groups of any shape. It looks at no more than 5,000 distinct rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            Rows or, with `metric="precomputed"`, their distances to the training rows.

        y : None
            Ignored.

        Returns
        -------
        score : float
            From -1 to 1, and higher is better. One cluster scores 0, and more score below 0 where
            the rows show no groups.
        """
        counts, is_member = self._counts, self._member_labels >= 0
        sizes = np.bincount(
            self._member_labels[is_member], counts if counts is None else counts[is_member]
        )
        rows, metric = self._checked_rows(X), self._fitted_metric
        return cluster_score(rows, metric, lambda table: self._nearest(LocalRows(table)), sizes)

    def _nearest(self, rows: LocalRows, limit: float = np.inf) -> NDArray:
        labels = nearest_cluster(*self._against_clusters(rows), limit)
        if self.effective_metric_ in ALLOW_MISSING:  # A row with gaps is at 0 from many others too.
            equal = find_equal(row_keys(rows), row_keys(LocalRows(self._training_rows, np.float64)))
            own = np.r_[self._member_labels, -1][equal]
            labels[own >= 0] = own[own >= 0]
        return labels

    def _choose(
        self, rows: LocalRows, counts: NDArray | None, tree_of: Callable[[Recipe], NDArray]
    ) -> tuple[Recipe, int]:
        """The tree and the number of clusters: as given, or the best."""
        self.__dict__.pop("selection_", None)
        given, n_clusters = Recipe(self.linkage, self.min_cluster_size), self.n_clusters or 2
        if self.linkage != "auto" and not isinstance(n_clusters, str):
            return given, n_clusters
        index, candidates = Index(rows, self._fitted_metric, counts), [given]
        if self.linkage == "auto":
            n_rows = rows.shape[0] if counts is None else counts.sum()
            is_constrained = self.connectivity is not None
            candidates = recipes(
                index, self._fitted_metric, n_rows, self.min_cluster_size, is_constrained
            )
        self.selection_ = choose_cut(index, candidates, tree_of, n_clusters, counts)
        best = candidates[0]._asdict() | self.selection_.params[self.selection_.best_index]
        return Recipe(best["linkage"], best["min_cluster_size"]), best["n_clusters"]

    def _build(
        self, table: Table, graph: sparse.csr_array | None, counts: NDArray | None, recipe: Recipe
    ) -> NDArray:
        build, (linkage, min_size) = build_tree, recipe
        if self.memory is not None:
            memory = fspath(self.memory) if isinstance(self.memory, PathLike) else self.memory
            build = check_memory(memory).cache(build_tree, ignore=["verbose"])
        min_samples = min_size or _MIN_SAMPLES if linkage == DENSITY else 1
        return build(table, linkage, *self._fitted_metric, graph, self.verbose, counts, min_samples)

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

    def _labels(self, cut: Cut, pairs: Callable[[], Pairs]) -> NDArray:
        return cut_labels(self.linkage_matrix_, cut, self._counts, self._is_constrained, pairs)

    def _training_pairs(self, X: ArrayLike | None) -> Pairs:
        if (table := self._training_rows) is None:
            if X is None:
                raise ValueError(
                    "The rows of branches below min_cluster_size join their nearest cluster, but "
                    "the model does not keep precomputed distances. Pass them as cut(..., X=X)."
                )
            table = as_table(self._checked_rows(X).whole())
        return pairs_of(table, self._fitted_metric)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Version 0.1.0 had no counts, and no least size."""
        if "n_clusters_" in state:
            state = {"_counts": None, "_cut": (state["n_clusters_"], None, None)} | state
            state = {"linkage_": state["linkage"], "min_cluster_size_": None} | state
        super().__setstate__(state)
