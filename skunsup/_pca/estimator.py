"""The PCA estimator."""

from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags

from skunsup._core.base.estimator import (
    Estimator,
    fitted,
    fitted_array,
    fitting,
    public,
    require_fit,
)
from skunsup._core.base.progress import Advance, progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, random_generator
from skunsup._core.base.reconstruction import check_result_fits, rebuilt
from skunsup._core.base.validation import training_rows, unchecked_rows
from skunsup._core.data.rows import Rows
from skunsup._core.parallel.threads import own_threads
from skunsup._core.sklearn_private import Interval, RealNotInt, StrOptions
from skunsup._pca.columns import Columns
from skunsup._pca.driver import MAX_ITER, Axes
from skunsup._pca.fitting import Fit, Results, fit_rows, fit_summary, results_of
from skunsup._pca.missing import fit_incomplete
from skunsup._pca.model import Model
from skunsup._pca.queries import LogLikelihoods, Scores, SquaredErrors
from skunsup._pca.spectrum import Budget, Seed
from skunsup._pca.summary import Summary, absorb, root_of


@public
class DeflationPCA(Estimator):
    """Principal component analysis, exact to the precision of the data.

    It takes dense and sparse tables, memory maps and Dask arrays, whole or in batches, and treats
    NaN as a missing value. Read more in the :ref:`user guide <pca>`.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep: that number; the fewest that explain more than that share of
        the variance, for a float between 0 and 1; the most probable number by Minka's rule, for
        "mle"; or `min(n_samples, n_features)`, for None.
    scale : bool, default=False
        Divide each column by its standard deviation (with `n_samples - 1`), as R's
        `prcomp(scale.=TRUE)` does. Constant columns are left as they are.
    whiten : bool, default=False
        Give each column of scores a variance of 1. Components beyond `rank_` then score 0.
    solver : {"auto", "deflation", "gram"}, default="auto"
        "deflation" finds the leading directions of what is still unexplained, by block Lanczos,
        and stops when it has enough. "gram" decomposes the smaller Gram matrix. They give the same
        result, and "auto" takes the one that should be faster.
    warm_start : bool, default=False
        When `fit` is called again on the same data, keep the fitted components and deflate on from
        them. On other data it starts afresh.
    tol : float, default=0.0
        The residual that deflation allows each component, relative to its variance. With missing
        values, the least gain in log-likelihood for each observed entry. 0 asks for full precision.
    max_iter : int, default=5000
        The most passes over the data, for deflation and for missing values.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start of deflation. It changes only the last digits, and the choice among
        components of equal variance.
    verbose : int or bool, default=False
        Show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal axes, by falling variance. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance along each, with `n_samples - 1`.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Its share of the total variance.
    singular_values_ : ndarray of shape (n_components_,)
        Of the centred and scaled table.
    mean_ : ndarray of shape (n_features,)
        What is subtracted from each column.
    scale_ : ndarray of shape (n_features,)
        What each column is then divided by: ones, without `scale`.
    noise_variance_ : float
        The mean variance in the `n_features - n_components_` other directions.
    n_components_ : int
        The number of components.
    rank_ : int
        How many of them stand above the rounding errors of the data.
    n_samples_, n_samples_seen_ : int
        The number of rows fitted.
    n_iter_ : int
        The passes that the solver made.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they all had strings for names.

    References
    ----------
    M. Tipping and C. Bishop, "Probabilistic principal component analysis", 1999.

    T. Minka, "Automatic choice of dimensionality for PCA", 2000.

    Examples
    --------
    >>> from skunsup import DeflationPCA
    >>> from skunsup.datasets import load_usarrests
    >>> X = load_usarrests().data
    >>> pca = DeflationPCA(n_components=0.8, scale=True).fit(X)
    >>> pca.explained_variance_ratio_.round(2)
    array([0.62, 0.25])
    >>> pca.transform(X).shape
    (50, 2)
    """

    _parameter_constraints = {
        "n_components": [
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            StrOptions({"mle"}),
            None,
        ],
        "scale": ["boolean"],
        "whiten": ["boolean"],
        "solver": [StrOptions({"auto", "deflation", "gram"})],
        "warm_start": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }
    # Private state that most fits do not have.
    _postponed: dict[str, Any] | None = None  # The arguments of `fit_summary`, after a batch.
    _imputer: tuple[Any, ...] | None = None  # The arguments of `Model` after its mean.
    _latest: tuple[Any, ...] = ()  # See `Summary`.

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        warm_start: bool = False,
        tol: float = 0.0,
        max_iter: int = MAX_ITER,
        random_state: Seed = None,
        verbose: int = False,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.solver = solver
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the principal components of X.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The table. If it is dense, it may hold NaN.
        y : None
            Ignored.

        Returns
        -------
        self : DeflationPCA
        """
        rows = training_rows(self, X, min_rows=2, allow_nan=True)
        self._check_size(*rows.shape)
        with progress_bar(self.verbose, "PCA") as advance:
            if rows.value_range.has_missing:
                fit, imputer = self._fit_incomplete(rows, advance)
            else:
                options = {**self._options(), "start": self._start(), "scale": self.scale}
                fit, imputer = fit_rows(rows, self.n_components, advance=advance, **options), None
        self._store_summary(Summary(fit.axes.columns, (), fit.dropped_squares), rows.dtype)
        self.__dict__.update(results_of(fit, rows.dtype)._asdict())
        self._postponed, self._imputer = None, imputer
        return self

    @fitting
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Add a batch of rows, of any size.

        Successive calls equal one `fit` on all their rows. After a `fit`, only the kept components
        stand for its rows. The components are computed when they are next used.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The batch, with no missing values.
        y : None
            Ignored.

        Returns
        -------
        self : DeflationPCA
        """
        summary = self._summary() if hasattr(self, "_parts") else None
        rows = training_rows(self, X, reset=summary is None)
        self._check_size(rows.shape[1], rows.shape[1])  # More rows may come.
        dtype = rows.dtype if summary is None else np.result_type(rows.dtype, self.mean_)
        with progress_bar(self.verbose, "PCA") as advance:
            self._store_summary(absorb(summary, rows, self.scale), dtype)
            advance()
        seed = self.random_state
        if not isinstance(seed, int):  # Threads that each compute the components must agree.
            seed = random_generator(seed).randint(2**31 - 1)
        for name in Results._fields:
            self.__dict__.pop(name, None)
        self._postponed = {**self._options(), "size": self.n_components, "rng": seed}
        self._imputer = None
        return self

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """The rows' scores on the components.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            A NaN stands for its expected value, given the rest of its row.

        Returns
        -------
        scores : ndarray or Dask array of shape (n_samples, n_components_)
        """
        (rows, requirements), model = unchecked_rows(self, X, allow_nan=True), self._model()
        scores, k = Scores(model, rows, requirements, self.whiten), len(model.components)
        check_result_fits(rows, k)
        return rows.in_large_blocks().fill(scores, tail=(k,), dtype=rows.dtype)

    def inverse_transform(self, X: ArrayLike) -> NDArray:
        """The rows that have these scores, in the units of the fitted table.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_components_)
            Scores, as `transform` gives them.

        Returns
        -------
        rows : ndarray or Dask array of shape (n_samples, n_features)
        """
        require_fit(self)
        model = self._model()
        scale = model.scale if model.is_scaled else None
        return rebuilt(self, X, model.score_axes(self.whiten), scale, model.mean)

    @fitted
    def reconstruction_error(self, X: ArrayLike) -> NDArray:
        """Each row's squared distance from the components, in the columns that they were fitted to.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Missing entries add nothing to the error.

        Returns
        -------
        errors : ndarray or Dask array of shape (n_samples,)
            The sums of `((X - inverse_transform(transform(X))) / scale_) ** 2`.
        """
        rows, requirements = unchecked_rows(self, X, allow_nan=True)
        return SquaredErrors(self._model(), rows, requirements, self.whiten).of_each()

    @fitted
    def score_samples(self, X: ArrayLike) -> NDArray:
        """The log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            A row with missing entries gets the likelihood of the others.

        Returns
        -------
        log_likelihoods : ndarray or Dask array of shape (n_samples,)
        """
        rows, requirements = unchecked_rows(self, X, allow_nan=True)
        return LogLikelihoods(self._model(), rows, requirements).of_each()

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean of `score_samples`. On held-out rows it peaks at a good `n_components`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.

        Returns
        -------
        log_likelihood : float
        """
        rows, requirements = unchecked_rows(self, X, allow_nan=True)
        return LogLikelihoods(self._model(), rows, requirements).total() / rows.shape[0]

    @fitted
    def get_covariance(self) -> NDArray:
        """The covariance matrix of the model, in the units of the fitted table.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
        """
        return self._model().covariance_power(1)

    @fitted
    def get_precision(self) -> NDArray:
        """The inverse of `get_covariance()`.

        Returns
        -------
        precision : ndarray of shape (n_features, n_features)
        """
        return self._model().covariance_power(-1)

    def __getattr__(self, name: str) -> Any:
        """Python calls this for a missing attribute, as the components are after `partial_fit`."""
        if name in Results._fields:
            self._compute_postponed()
        return super().__getattribute__(name)

    def __getstate__(self) -> dict[str, Any]:
        self._compute_postponed()
        return super().__getstate__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_size(self, n_rows: int, n_features: int) -> None:
        most, what = min((n_features, "features"), (n_rows, "samples"))
        if isinstance(self.n_components, Integral) and int(self.n_components) > most:
            raise ValueError(
                f"n_components={self.n_components} is more than the {most} {what} in X. "
                f"Set n_components to {most} or fewer."
            )
        if self.n_components == "mle" and n_rows < n_features:
            raise ValueError(
                "n_components='mle' needs at least as many samples as features, but X has "
                f"{n_rows} and {n_features}. Give a number or a share of the variance."
            )

    def _options(self) -> dict[str, Any]:
        limits = {"tol": self.tol, "max_iter": self.max_iter}
        return {"solver": self.solver, "rng": self.random_state, **limits}

    def _compute_postponed(self) -> None:
        if postponed := self._postponed:
            with own_threads():
                results = results_of(fit_summary(self._summary(), **postponed), self.mean_.dtype)
            for name, value in results._asdict().items():
                self.__dict__.setdefault(name, value)  # What a user has assigned stays.
            self._postponed = None

    def _fit_incomplete(self, rows: Rows, advance: Advance) -> tuple[Fit, tuple[Any, ...] | None]:
        if rows.is_sparse:
            raise ValueError(
                "Input X contains NaN and is sparse. Missing values need a dense table: convert it "
                "with X.toarray(), or impute them."
            )
        budget = Budget(self.tol, self.max_iter, self.random_state, advance)
        size = self.n_components
        count = max(size, 1) if isinstance(size, int) else None
        names = getattr(self, "feature_names_in_", None)
        summary, imputer = fit_incomplete(rows, count, self.scale, budget, names)
        axes, dropped = fit_summary(summary, size, rng=budget.rng)
        return Fit(axes._replace(n_iter=max(budget.n_iter, 1)), dropped), imputer

    def _store_summary(self, summary: Summary, dtype: np.dtype) -> None:
        """One without rows leaves the components to stand for them."""
        columns, self._parts, self._dropped_squares, self._latest = summary
        self.mean_, self.scale_ = columns.mean.astype(dtype), columns.scale.astype(dtype)
        self.n_samples_ = self.n_samples_seen_ = columns.n_rows
        self._columns = {field.name: getattr(columns, field.name) for field in fields(columns)}

    def _axes(self) -> Axes:
        """The fitted components that stand above rounding error."""
        columns, rank = Columns(**self._columns), self.rank_
        components, values = self.components_[:rank], self.singular_values_[:rank].astype(float)
        return Axes(components, values, rank, columns, 0)

    def _start(self) -> Axes | None:
        if not self.warm_start or self.n_components == "mle" or not hasattr(self, "rank_"):
            return None
        fits = self.rank_ > 0 and self.components_.shape[1] == self.n_features_in_
        return self._axes() if fits else None

    def _summary(self) -> Summary:
        parts = self._parts if self._parts or self._latest else (root_of(self._axes()),)
        return Summary(Columns(**self._columns), parts, self._dropped_squares, self._latest)

    def _model(self) -> Model:
        width = self.n_features_in_
        mean, scale = (fitted_array(self, name, (width,)) for name in ("mean_", "scale_"))
        count = None if len(self.components_) else 0
        components = fitted_array(self, "components_", (count, width))
        variances = self.explained_variance_[: min(self.rank_, len(components))]
        imputer = Model(mean, *self._imputer) if self._imputer else None
        return Model(mean, scale, components, variances, self.noise_variance_, imputer)
