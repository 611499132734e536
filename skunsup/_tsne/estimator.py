"""The t-SNE estimator."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array

from skunsup._core.base.estimator import Estimator, fitted, fitting, public
from skunsup._core.base.metric_rows import query_rows_for_metric, training_rows_and_metric
from skunsup._core.base.per_row import aligned, index_of
from skunsup._core.base.randomness import RANDOM_STATE, Seed, random_generator
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.metrics.params import ALLOW_MISSING, METRIC_CONSTRAINTS
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._tsne.driver import place_rows, tsne
from skunsup._tsne.training import Training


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
        Any name that SciPy or scikit-learn knows, or a function of two rows. "spearman" is one
        minus the correlation of the rows' ranks. "gower" takes frames of numbers, booleans,
        categories and text, with missing values. With "precomputed", X is a matrix of distances,
        or a sparse graph of those to the nearest neighbours, as from
        :class:`~sklearn.neighbors.KNeighborsTransformer`.
    metric_params : dict, default=None
        Further arguments of the metric.
    max_iter : int, default=550
        The number of steps. More give a slightly more faithful map.
    random_state : int, RandomState, Generator or None, default=None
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
        init: str | ArrayLike = "pca",
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        max_iter: int = 550,
        random_state: Seed = None,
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
        rows, metric, _ = training_rows_and_metric(self, X)
        rate = None if isinstance(self.learning_rate, str) else float(self.learning_rate)
        fit = tsne(
            rows,
            metric,
            self.n_components,
            perplexity=self.perplexity,
            early_exaggeration=self.early_exaggeration,
            learning_rate=rate,
            init=self._checked_init(X, rows.shape[0]),
            n_steps=int(self.max_iter),
            rng=random_generator(self.random_state),
            verbose=self.verbose,
        )
        self.embedding_ = fit.map.embedding.take(fit.training.groups, axis=0).astype(rows.dtype)
        self.kl_divergence_, self.n_iter_ = fit.map.divergence, fit.n_steps
        self.perplexity_, self.learning_rate_ = fit.perplexity, fit.learning_rate
        self.effective_metric_, self.effective_metric_params_ = metric
        self._training, self._tree_order = fit.training.to_state(), fit.tree_order
        if not fit.map.has_settled:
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
        rows = query_rows_for_metric(self, X, metric)
        training, embedding = Training.from_state(self._training), np.asarray(self.embedding_)
        if embedding.shape not in [(len(training.groups), width) for width in (1, 2, 3)]:
            raise ValueError(
                f"embedding_ has shape {embedding.shape}, but the fit was on "
                f"{len(training.groups)} rows, in at most 3 dimensions. Fit again."
            )
        order = self._tree_order
        return place_rows(rows, training, metric, embedding, order, self.perplexity_, self.verbose)

    def _checked_init(self, X: ArrayLike, n_rows: int) -> str | NDArray:
        if isinstance(self.init, str):
            return self.init
        given = aligned(self.init, index_of(X), "init")
        init = check_array(given, dtype=np.float64, input_name="init")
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
        tags.input_tags.allow_nan = self.metric in ALLOW_MISSING
        return tags
