"""LloydKMeans."""

import functools
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skunsup._core.base.estimator import (
    Estimator,
    check_unchanged,
    fitted,
    fitted_array,
    fitting,
    public,
)
from skunsup._core.base.per_row import checked_weights
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, Seed, random_generator
from skunsup._core.base.validation import is_dask_array, query_rows, training_rows, unchecked_rows
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import Requirements
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.index import cluster_score
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._kmeans import queries
from skunsup._kmeans.automatic import choose_size
from skunsup._kmeans.batches import Means
from skunsup._kmeans.driver import bounded_kmeans, check_room_for_centres, kmeans
from skunsup._kmeans.online import online_step
from skunsup._kmeans.partition import as_published
from skunsup._kmeans.result import Clustering
from skunsup._kmeans.size_bounds import checked_bounds
from skunsup._kmeans.starts import STARTS, checked_start, draw_start
from skunsup._kmeans.weighted_rows import weigh


@public
class LloydKMeans(ClusterMixin, Estimator):
    """k-means clustering, which escapes the usual local minima and can choose its own size.

    Read more in the :doc:`user guide </kmeans>`.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        The number of clusters. "auto" takes the number with the highest :meth:`score`, which is 1
        where there are no groups, and then fits as if it had been given. See :ref:`choosing`.
    init : {"k-means++", "random", "random-partition"}, array or callable, default="k-means++"
        Where the centres start: spread out by greedy k-means++, at random rows, at the means of a
        random labelling, at an array of shape (n_clusters, n_features), or at what
        ``init(X, n_clusters, random_state)`` returns.
    n_init : "auto" or int, default="auto"
        How many starts to try. "auto" is 1 for "k-means++" and for an array, and else 10.
    refine : "auto" or bool, default="auto"
        After Lloyd's algorithm has converged, move badly placed centres and run it again.
        "auto" does so only with "k-means++", so any other start gives plain Lloyd, step for step.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only directions count, and centres have unit length. A row of
        zeros is at distance 1 from every centre, and has label 0.
    min_size, max_size : int or None, default=None
        The fewest and the most rows in a cluster. Every row counts once, whatever its weight.
        Not for `partial_fit`, ``n_clusters="auto"`` or Dask arrays. See :ref:`bounded-sizes`.
    max_iter : int, default=300
        The most iterations of one run of Lloyd's algorithm.
    tol : float, default=1e-4
        A run stops when the centres' squared steps add up to less than this share of the columns'
        mean variance. Where far outliers inflate that, the variance within clusters is used.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start and the refinement.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The largest cluster comes first, unless the start was given or the fit is a `partial_fit`.
    n_clusters_ : int
        The number of clusters.
    selection_ : :class:`~skunsup.model_selection.Selection`
        The numbers that "auto" compared, and their scores. Other fits do not have it.
    labels_ : ndarray of shape (n_samples,)
        Each training row's cluster. For a Dask array it is lazy, and a pickle leaves it out.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The rows in each cluster, or their total weight. `partial_fit` keeps adding to it.
    prices_ : ndarray of shape (n_clusters,)
        What `predict` adds to the squared distance to each centre (between unit vectors, under
        "cosine"), so that `min_size` and `max_size` hold. Zeros, if there are no bounds.
    inertia_ : float
        The weighted sum of squared distances to the centres, or of cosine distances.
    n_iter_ : int
        The iterations of the run that gave the centres.
    effective_metric_ : str
        The metric of the fit.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns, if X had any.

    References
    ----------
    Lloyd (1982). Least squares quantization in PCM. IEEE Trans. Information Theory 28(2).

    Ding, Zhao, Shen, Musuvathi and Mytkowicz (2015). Yinyang k-means. ICML.

    Examples
    --------
    >>> from skunsup import LloydKMeans
    >>> X = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = LloydKMeans(2, random_state=0).fit(X)
    >>> model.cluster_centers_
    array([[0., 1.],
           [9., 1.]])
    >>> model.predict([[1, 1], [8, 8]])
    array([0, 1], dtype=int32)
    """

    _parameter_constraints = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "init": [StrOptions(set(STARTS)), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "refine": [StrOptions({"auto"}), "boolean"],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "min_size": [Interval(Integral, 0, None, closed="left"), None],
        "max_size": [Interval(Integral, 1, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | str = "auto",
        refine: bool | str = "auto",
        metric: str = "euclidean",
        min_size: int | None = None,
        max_size: int | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.refine = refine
        self.metric = metric
        self.min_size = min_size
        self.max_size = max_size
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The rows to cluster.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            A weight of 0 is absence, and a weight of 2 is two copies.

        Returns
        -------
        self : LloydKMeans
            The fitted estimator.
        """
        rows = training_rows(self, X)
        weights = checked_weights(sample_weight, X, rows.shape[0])
        n_clusters = self._choose_size(rows, weights)
        clustering = self._cluster(
            rows, weights, n_clusters, largest_first=isinstance(self.init, str)
        )
        if not clustering.converged:
            message = f"k-means did not converge in max_iter={self.max_iter} iterations. Raise it."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif (found := np.count_nonzero(clustering.sizes)) < n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({n_clusters}), as X has too few distinct rows. Lower n_clusters.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self._store(clustering, rows.dtype, counts=sample_weight is None)

    @fitting
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Update the centres with one batch. `labels_` and `inertia_` then describe that batch.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The batch. Unless `init` is an array, the first needs at least `n_clusters` rows.
            Under "auto", the first decides the number.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        self : LloydKMeans
            The updated estimator.
        """
        self._refuse_bounds("partial_fit sees only a batch", "Call fit")
        first = not hasattr(self, "cluster_centers_")
        rows = training_rows(self, X, reset=first)
        weights = checked_weights(sample_weight, X, rows.shape[0])
        if first:
            n_clusters = self._choose_size(rows, weights)
        else:
            n_clusters = self.n_clusters_ if self.n_clusters == "auto" else self.n_clusters
        if first and not self._has_given_start():
            clustering = self._cluster(rows, weights, n_clusters, largest_first=False)
            return self._store(clustering, rows.dtype, counts=sample_weight is None)
        if first:
            check_room_for_centres(n_clusters, rows.shape[1])
            start = checked_start(self.init, rows, n_clusters)
            self.cluster_centers_, self.effective_metric_ = start.astype(rows.dtype), self.metric
            self.cluster_sizes_ = np.zeros(n_clusters, np.int64)
        check_unchanged("n_clusters", len(self.cluster_sizes_), n_clusters)
        check_unchanged("metric", self.effective_metric_, self.metric)
        dtype = self.cluster_centers_.dtype
        if rows.value_range.magnitude > float(np.finfo(dtype).max):
            raise ValueError(f"X has values too large for the {dtype} of the earlier batches.")
        centres = fitted_array(self, "cluster_centers_", (n_clusters, self.n_features_in_))
        data = weigh(rows, weights, metric=self.metric, dtype=dtype)
        centres = as_published(start, data).astype(dtype) if first else centres
        has_residuals = not first and self._residuals.shape == centres.shape
        clustering = online_step(
            data,
            Means(centres, self._residuals if has_residuals else np.empty((0, rows.shape[1]))),
            self.cluster_sizes_,
            own_start=not self._has_given_start(),
            refine=self._refines(),
        )
        counts = sample_weight is None and self.cluster_sizes_.dtype.kind == "i"
        return self._store(clustering, dtype, counts=counts)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> NDArray:
        """:meth:`fit`, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> NDArray:
        """:meth:`fit`, and then :meth:`transform` the same rows."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @fitted
    def predict(self, X: ArrayLike) -> NDArray:
        """Each row's nearest centre, after adding `prices_` to the squared distances.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            Any rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Indices into `cluster_centers_`.
        """
        return queries.nearest(*self._query(X), prices=self._prices())

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """Each row's distance to each centre, in the metric.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            Any rows.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            Not squared.
        """
        return queries.distances(*self._query(X))

    @fitted
    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """How well the predicted clusters follow the groups in these rows.

        It is the conductance index of :ref:`choosing`, which all our clusterers share. Unlike minus
        the inertia, it does not always rise with `n_clusters`, so a search can choose that. It
        looks at no more than 5,000 distinct rows.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask array of shape (n_samples, n_features)
            The training rows, or rows that were held out.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            As in :meth:`fit`.

        Returns
        -------
        score : float
            From -1 to 1; higher is better. One cluster scores 0, and more score below 0 where the
            rows show no groups.
        """
        rows, centres, metric = query_rows(self, X), self._centres(), self.effective_metric_
        return cluster_score(
            rows,
            Metric(metric, {}),
            lambda table: queries.nearest(LocalRows(table), centres, metric, prices=self._prices()),
            self.cluster_sizes_,
            checked_weights(sample_weight, X, rows.shape[0]),
        )

    def _choose_size(self, rows: Rows, weights: NDArray | None) -> int:
        self.__dict__.pop("selection_", None)
        if self.n_clusters != "auto":
            return self.n_clusters
        self._refuse_bounds("n_clusters='auto' compares fits with none", "Give n_clusters a number")
        if self._has_given_start():
            raise ValueError(
                "n_clusters='auto' chooses the number of clusters, but init is an array of "
                "centres, which fixes it. Set n_clusters to len(init), or use init='k-means++'."
            )
        self.selection_ = choose_size(rows, weights, self.metric)
        return self.selection_.params[self.selection_.best_index]["n_clusters"]

    def _cluster(
        self, rows: Rows, weights: NDArray | None, n_clusters: int, *, largest_first: bool
    ) -> Clustering:
        if rows.shape[0] < n_clusters:
            raise ValueError(
                f"n_samples={rows.shape[0]} should be >= n_clusters={n_clusters}. Lower n_clusters."
            )
        check_room_for_centres(n_clusters, rows.shape[1])
        fit: Callable[..., Clustering] = kmeans
        if self._has_bounds():
            bounds = checked_bounds(rows, n_clusters, self.min_size, self.max_size, self.metric)
            fit = functools.partial(bounded_kmeans, bounds=bounds, sample_weight=weights)
        self.effective_metric_ = self.metric
        data = weigh(rows, weights, metric=self.metric)
        rng = random_generator(self.random_state)
        with progress_bar(self.verbose, "k-means") as advance:
            return fit(
                data,
                checked_start(self.init, rows, n_clusters)
                if self._has_given_start()
                else functools.partial(draw_start, self.init, rows, data, n_clusters, rng),
                max_iter=self.max_iter,
                tol=self.tol,
                n_init=self._n_starts(),
                accelerate=self._has_spread_start(),
                refine_with=rng if self._refines() else None,
                largest_first=largest_first,
                advance=advance,
            )

    def _has_bounds(self) -> bool:
        return self.min_size is not None or self.max_size is not None

    def _refuse_bounds(self, reason: str, remedy: str) -> None:
        if self._has_bounds():
            raise ValueError(
                f"min_size={self.min_size} and max_size={self.max_size} bound the clusters of a "
                f"whole table, but {reason}. {remedy}, or set both to None."
            )

    def _n_starts(self) -> int:
        if self.n_init == "auto" or self._has_given_start():
            return 1 if self._has_spread_start() or self._has_given_start() else 10
        return int(self.n_init)

    def _has_given_start(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    def _has_spread_start(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"

    def _refines(self) -> bool:
        return self._has_spread_start() if self.refine == "auto" else bool(self.refine)

    def _store(self, clustering: Clustering, dtype: np.dtype, *, counts: bool) -> Self:
        self.cluster_centers_ = clustering.centres.astype(dtype, copy=False)
        self.cluster_sizes_ = clustering.sizes.astype(np.int64 if counts else np.float64)
        self.labels_, self.inertia_ = clustering.labels, clustering.inertia
        self.n_iter_, self._residuals = clustering.n_iter, clustering.residuals
        prices = clustering.prices
        self.prices_ = np.zeros(len(clustering.centres)) if prices is None else prices
        return self

    def _query(self, X: ArrayLike) -> tuple[Rows, NDArray, str, Requirements]:
        rows, requirements = unchecked_rows(self, X)
        return rows, self._centres(), self.effective_metric_, requirements

    def _centres(self) -> NDArray:
        return fitted_array(self, "cluster_centers_", (None, self.n_features_in_))

    def _prices(self) -> NDArray | None:
        """None if all are zero, as they are for centres that a user has put in place of a fit."""
        if not np.any(getattr(self, "prices_", 0)):
            return None
        return fitted_array(self, "prices_", (self.n_clusters_,)).astype(np.float64)

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __getstate__(self) -> dict[str, object]:
        state = dict(super().__getstate__())
        if is_dask_array(state.get("labels_")):
            del state["labels_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "cluster_centers_" in state:
            state = {"prices_": np.zeros(len(state["cluster_centers_"]))} | state
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]  # ClusterMixin clears it.
        return tags
