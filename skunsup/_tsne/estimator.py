"""The t-SNE estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array

from skunsup._core.base.estimator import Estimator, fitted, fitting, public
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, random_generator
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.metrics.params import METRIC_CONSTRAINTS, fit_metric
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._tsne.descent import Map, automatic_rate, descend
from skunsup._tsne.driver import (
    Training,
    group_rows,
    layout_start,
    place_rows,
    training_affinities,
    usable_perplexity,
)
from skunsup._tsne.starts import given_start, random_start
from skunsup._tsne.tree import SMALLEST_LEAF, kd_order


@public
class TSNEEmbedding(Estimator):
    """A map in one to three dimensions that keeps each row near its neighbours.

    t-distributed stochastic neighbour embedding (t-SNE). Unlike scikit-learn's, it places new
    rows in a fitted map, so it can stand anywhere in a pipeline. Equal rows count once and share
    one place.

    Read more in the :doc:`manual </tsne>`.

    Parameters
    ----------
    n_components : {1, 2, 3}, default=2
        The dimension of the map.
    perplexity : float, default=30.0
        About how many neighbours each row attends to. It is lowered to a third of those that
        there are: see `perplexity_`.
    early_exaggeration : float, default=12.0
        How much stronger the attraction is while clusters form: in the first 125 steps, or the
        first half if that is fewer.
    learning_rate : float or "auto", default="auto"
        The step size, in scikit-learn's unit. "auto" is a quarter of the number of distinct rows,
        divided by the exaggeration while that lasts.
    init : {"pca", "random"} or array-like of shape (n_samples, n_components), default="pca"
        The start. "pca" keeps more of the large-scale layout. With precomputed distances it uses
        classical scaling, and with a graph, diffusion along its edges. An array in which
        neighbours lie much farther apart than in a finished map is scaled down.
    metric : str or callable, default="euclidean"
        Any name that SciPy or scikit-learn knows, or a function of two rows. With "precomputed",
        X is a matrix of distances, or a sparse graph of those to the nearest neighbours, as from
        :class:`~sklearn.neighbors.KNeighborsTransformer`.
    metric_params : dict, default=None
        Further arguments of the metric.
    max_iter : int, default=550
        The number of steps. More give a slightly more faithful map.
    random_state : int, RandomState instance or None, default=None
        Seeds the random start, and the neighbour search on large tables.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The place of each training row.
    kl_divergence_ : float
        The Kullback-Leibler divergence of the map from the distinct rows' affinities.
    perplexity_ : float
        The perplexity that was used.
    learning_rate_ : float
        The learning rate after the early exaggeration.
    n_iter_ : int
        The number of steps taken.
    effective_metric_ : str or callable
        The metric, under SciPy's name.
    effective_metric_params_ : dict
        Its arguments, with those that were estimated from the training rows.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    See Also
    --------
    DeflationPCA : A linear map, whose axes and distances have a meaning.

    References
    ----------
    L. van der Maaten and G. Hinton (2008). Visualizing data using t-SNE. Journal of Machine
    Learning Research 9, 2579-2605.

    L. van der Maaten (2014). Accelerating t-SNE using tree-based algorithms. Journal of Machine
    Learning Research 15, 3221-3245.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skunsup import TSNEEmbedding
    >>> X = load_iris().data
    >>> tsne = TSNEEmbedding().fit(X[::2])
    >>> tsne.embedding_.shape
    (75, 2)
    >>> tsne.transform(X[1:20:2]).shape
    (10, 2)
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, 3, closed="both")],
        "perplexity": [Interval(Real, 0, None, closed="neither")],
        "early_exaggeration": [Interval(Real, 1, None, closed="left")],
        "learning_rate": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "init": [StrOptions({"pca", "random"}), "array-like"],
        **METRIC_CONSTRAINTS,
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        init: Any = "pca",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        max_iter: int = 550,
        random_state: Any = None,
        verbose: int = False,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.init = init
        self.metric = metric
        self.metric_params = metric_params
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Make the map.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. With `metric="precomputed"`, their distances, of shape
            (n_samples, n_samples).
        y : None
            Ignored.

        Returns
        -------
        self : TSNEEmbedding
            The fitted estimator.
        """
        allow_nan = self.metric == "nan_euclidean"
        rows: Any = training_rows(self, X, min_rows=2, allow_dask=False, allow_nan=allow_nan)
        init = self._checked_init(rows.shape[0])
        metric = fit_metric(self.metric, self.metric_params, rows.table)
        training = group_rows(rows, metric)
        n_distinct = len(training.distinct)
        rate = None if isinstance(self.learning_rate, str) else float(self.learning_rate)
        self.learning_rate_ = rate or automatic_rate(n_distinct, 1.0)
        self.perplexity_ = usable_perplexity(rows.table, training, self.perplexity)
        if n_distinct == 1:
            result, self.n_iter_ = Map(np.zeros((1, self.n_components)), 0.0, True), 1
        else:
            result = self._make_map(rows, training, metric, init, rate)
            self.n_iter_ = int(self.max_iter)
        self.embedding_ = result.embedding[training.groups].astype(rows.dtype)
        self.kl_divergence_ = result.divergence
        self.effective_metric_, self.effective_metric_params_ = metric
        self._training = training.to_state()
        self._tree_order = kd_order(result.embedding, SMALLEST_LEAF)
        if not result.has_settled:
            warnings.warn(
                f"The map was still taking shape after max_iter={self.max_iter} steps. Raise "
                "max_iter" + (", or leave learning_rate at 'auto'." if rate else "."),
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> NDArray:
        """Make the map, and return the rows' places in it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As for `fit`.
        y : None
            Ignored.

        Returns
        -------
        embedding : ndarray of shape (n_samples, n_components)
            A copy of `embedding_`.
        """
        return self.fit(X).embedding_.copy()

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """Place each row in the fitted map, which does not move.

        A row equal to a training row, or equal but for rounding, takes that row's place. New rows
        do not act on each other.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. With `metric="precomputed"`, their distances to the training rows, or a
            sparse graph of those to the nearest ones.

        Returns
        -------
        embedding : ndarray of shape (n_samples, n_components)
            The rows' places.
        """
        metric = Metric(self.effective_metric_, self.effective_metric_params_)
        rows: Any = query_rows(self, X, allow_dask=False, allow_nan=metric.name == "nan_euclidean")
        training, embedding = Training.from_state(self._training), np.asarray(self.embedding_)
        if embedding.shape not in [(len(training.groups), width) for width in (1, 2, 3)]:
            raise ValueError(
                f"embedding_ has shape {embedding.shape}, but the fit was on "
                f"{len(training.groups)} rows, in at most 3 dimensions. Fit again."
            )
        places, order = embedding.take(training.distinct, axis=0), self._tree_order
        return place_rows(rows, training, metric, places, order, self.perplexity_, self.verbose)

    def _make_map(
        self, rows: Any, training: Training, metric: Metric, init: Any, rate: float | None
    ) -> Map:
        rng, n_distinct = random_generator(self.random_state), len(training.distinct)
        with progress_bar(self.verbose, "t-SNE neighbours", n_distinct) as advance:
            P = training_affinities(rows.table, training, metric, self.perplexity_, rng, advance)
        if not isinstance(init, str):
            start = given_start(init[training.distinct], P)
        elif init == "random":
            start = random_start(n_distinct, self.n_components, rng)
        else:
            start = layout_start(rows, training, metric, P, self.n_components, rng)
        with progress_bar(self.verbose, "t-SNE steps", self.max_iter) as advance:
            return descend(
                P,
                start,
                early_exaggeration=self.early_exaggeration,
                learning_rate=rate,
                n_steps=self.max_iter,
                advance=advance,
            )

    def _checked_init(self, n_rows: int) -> Any:
        if isinstance(self.init, str):
            return self.init
        init = check_array(self.init, dtype=np.float64, input_name="init")
        if init.shape != (n_rows, self.n_components):
            raise ValueError(
                f"init has shape {init.shape}. It needs a row for each row of X and a column for "
                f"each component: {(n_rows, self.n_components)}."
            )
        return init

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
