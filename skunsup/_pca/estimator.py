"""The PCA estimator."""

from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags, check_scalar
from sklearn.utils.metaestimators import available_if

from skunsup._core.base.estimator import (
    Estimator,
    check_unchanged,
    fitted,
    fitted_array,
    fitting,
    public,
    require_fit,
)
from skunsup._core.base.per_row import checked_weights
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, random_generator
from skunsup._core.base.reconstruction import check_result_fits, rebuilt
from skunsup._core.base.validation import training_rows, unchecked_rows
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import Requirements
from skunsup._core.parallel.threads import own_threads
from skunsup._core.sklearn_private import Interval, RealNotInt, StrOptions
from skunsup._pca.columns import Columns
from skunsup._pca.driver import MAX_ITER, Axes
from skunsup._pca.fitting import Fit, fit_summary
from skunsup._pca.limits import limits_for_new_rows
from skunsup._pca.loadings import correlations
from skunsup._pca.model import Model
from skunsup._pca.queries import HotellingT2, LogLikelihoods, Scores, SquaredErrors
from skunsup._pca.results import ATTRIBUTES, results_of
from skunsup._pca.spectrum import Seed
from skunsup._pca.summary import Summary, absorb, root_of
from skunsup._pca.training import check_size, train
from skunsup._pca.weights import as_counts


def _takes_batches(pca: "DeflationPCA") -> bool:
    if pca.n_components == "auto":
        raise AttributeError(
            "n_components='auto' shuffles whole columns, so it needs all the rows in one fit. "
            "Give partial_fit a number, or call fit on a memory map or a Dask array."
        )
    return True


@public
class DeflationPCA(Estimator):
    """Principal component analysis, exact to the precision of the data.

    It takes dense and sparse tables, memory maps and Dask arrays, whole or in batches, and treats
    NaN as a missing value. Read more in the :ref:`user guide <pca>`.

    Parameters
    ----------
    n_components : int, float, "auto", "mle" or None, default=None
        How many components to keep: that number; the fewest that explain more than that share of
        the variance, for a float between 0 and 1; those that stand out from shuffled columns, but
        at least one, for "auto"; the most probable number by Minka's rule, for "mle"; or
        `min(n_samples, n_features)`, for None.
    center : bool, default=True
        Subtract each column's mean. False gives the truncated SVD, which takes no NaN.
    scale : bool, default=False
        Divide each column by its standard deviation (with `n_samples - 1`), as R's
        `prcomp(scale.=TRUE)` does. Constant columns are left as they are.
    whiten : bool, default=False
        Give each column of scores a variance of 1. Components beyond `rank_` then score 0.
    rotation : {"varimax"} or None, default=None
        Turn the scores so that each feature follows few of them, as R's `varimax` does. They are
        then uncorrelated, with a variance of 1. `components_` and their variances are not turned.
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
        The most passes over the data, for deflation and for missing values, and steps of varimax.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start of deflation. It changes only the last digits, and the choice among
        components of equal variance.
    verbose : int or bool, default=False
        Show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal axes, by falling variance. The largest entry of each is positive.
    loadings_ : ndarray of shape (n_components_, n_features)
        Each score's correlation with each feature.
    rotation_matrix_ : ndarray of shape (n_components_, n_components_) or None
        The orthogonal R for which `loadings_` is R times the unrotated loadings.
    explained_variance_ : ndarray of shape (n_components_,)
        The variance along each component, with `n_samples - 1`.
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
    selection_ : Selection
        The sizes that "auto" compared. A score rises with each component that stands out.
    rank_ : int
        How many components stand above the rounding errors of the data.
    n_samples_, n_samples_seen_ : int or float
        The number of rows fitted, or their total weight.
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

    J. Horn, "A rationale and test for the number of factors in factor analysis", 1965.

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
            StrOptions({"auto", "mle"}),
            None,
        ],
        "center": ["boolean"],
        "scale": ["boolean"],
        "whiten": ["boolean"],
        "rotation": [StrOptions({"varimax"}), None],
        "solver": [StrOptions({"auto", "deflation", "gram"})],
        "warm_start": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }
    # Routed weights that are meant for a later step pass by, unless they are requested.
    __metadata_request__fit = {"sample_weight": False}
    # Private state that most fits do not have.
    _postponed: dict[str, Any] | None = None  # How to compute the components, after a batch.
    _imputer: tuple[Any, ...] | None = None  # The arguments of `Model` after its mean.
    _latest: tuple[Any, ...] = ()  # See `Summary`.

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        center: bool = True,
        scale: bool = False,
        whiten: bool = False,
        rotation: str | None = None,
        solver: str = "auto",
        warm_start: bool = False,
        tol: float = 0.0,
        max_iter: int = MAX_ITER,
        random_state: Seed = None,
        verbose: int = False,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.rotation = rotation
        self.solver = solver
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the principal components of X.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The table. If it is dense, it may hold NaN.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight 2 counts as two copies. Weights that average less than 1 are scaled to
            average 1. A Series is matched to a frame by its index.

        Returns
        -------
        self : DeflationPCA
        """
        self._check_rotation()
        rows = training_rows(self, X, min_rows=2, allow_nan=True)
        counts = as_counts(checked_weights(sample_weight, X, rows.shape[0]))
        names = getattr(self, "feature_names_in_", None)
        options = {**self._options(), "centre": self.center, "scale": self.scale}
        with progress_bar(self.verbose, "PCA") as advance:
            fit, imputer, selection = train(
                rows, counts, self.n_components, self._start(), names, advance=advance, **options
            )
        self._store_summary(Summary(fit.axes.columns, (), fit.dropped_squares), rows.dtype)
        self.__dict__.update(results_of(fit, rows.dtype, self.rotation, self.max_iter).attributes())
        if selection:
            self.selection_ = selection
        self._postponed, self._imputer = None, imputer
        return self

    @available_if(_takes_batches)
    @fitting
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Add a batch of rows, of any size.

        Successive calls equal one `fit` on all their rows. After a `fit`, only the kept components
        stand for its rows. The components are computed when they are next used. With
        `n_components="auto"` this method is not available.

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
        self._check_rotation()
        summary = self._summary() if hasattr(self, "_parts") else None
        if summary:
            check_unchanged("center", summary.columns.is_centred, self.center)
        rows = training_rows(self, X, reset=summary is None)
        check_size(self.n_components, rows.shape[1], rows.shape[1])  # More rows may come.
        dtype = rows.dtype if summary is None else np.result_type(rows.dtype, self.mean_)
        with progress_bar(self.verbose, "PCA") as advance:
            self._store_summary(absorb(summary, rows, self.scale, self.center), dtype)
            advance()
        seed = self.random_state
        if not isinstance(seed, int):  # Threads that each compute the components must agree.
            seed = random_generator(seed).randint(2**31 - 1)
        for name in ATTRIBUTES:
            self.__dict__.pop(name, None)
        self._postponed = {**self._options(), "size": self.n_components, "rng": seed}
        self._postponed["rotation"] = self.rotation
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
        (rows, requirements), model = self._query(X), self._model()
        axes = model.score_axes(-1, self.whiten, self.rotation_matrix_)
        check_result_fits(rows, len(axes))
        scores = Scores(model, rows, requirements, axes)
        return rows.in_large_blocks().fill(scores, tail=(len(axes),), dtype=rows.dtype)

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
        axes = model.score_axes(1, self.whiten, self.rotation_matrix_)
        return rebuilt(self, X, axes, scale, model.mean)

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
        rows, requirements = self._query(X)
        return SquaredErrors(self._model(), rows, requirements, self.whiten).of_each()

    @fitted
    def hotelling_t2(self, X: ArrayLike) -> NDArray:
        """Each row's squared Mahalanobis distance from the mean, along the components.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            A NaN stands for its expected value, given the rest of its row.

        Returns
        -------
        t2 : ndarray or Dask array of shape (n_samples,)
            The sums of the squared scores, each over its variance.
        """
        self._require_centred("hotelling_t2")
        rows, requirements = self._query(X)
        return HotellingT2(self._model(), rows, requirements).of_each()

    @fitted
    def control_limits(self, level: float = 0.99) -> tuple[float, float]:
        """The values that a new row of the same Gaussian process stays below.

        Parameters
        ----------
        level : float, default=0.99
            The share of new rows that are below each limit.

        Returns
        -------
        t2_limit, error_limit : float
            For `hotelling_t2`, and for `reconstruction_error`.
        """
        check_scalar(level, "level", Real, min_val=0, max_val=1, include_boundaries="neither")
        self._require_centred("control_limits")
        return limits_for_new_rows(*self._fit(self.rank_), level)

    @property
    @fitted
    def loadings_(self) -> NDArray:
        """Each score's correlation with each feature. It is computed when it is read."""
        loadings, rotation = correlations(*self._fit()), self.rotation_matrix_
        if rotation is not None:
            loadings = np.clip(rotation @ loadings, -1, 1)
        return loadings.astype(self.mean_.dtype)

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
        rows, requirements = self._query(X)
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
        rows, requirements = self._query(X)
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
        if name in ATTRIBUTES:
            self._compute_postponed()
        return super().__getattribute__(name)

    def __getstate__(self) -> dict[str, Any]:
        self._compute_postponed()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        newer = {"rotation_matrix_": None, "_spectrum": None} if "components_" in state else {}
        super().__setstate__(newer | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.center)
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _is_centred(self) -> bool:
        return self._columns.get("is_centred", True)

    def _check_rotation(self) -> None:
        if self.rotation and not self.center:
            raise ValueError(
                f"rotation={self.rotation!r} needs uncorrelated scores, which center=False does "
                "not give. Set center=True, or rotation=None."
            )

    def _require_centred(self, method: str) -> None:
        if not self._is_centred:
            raise ValueError(f"{method} measures from the mean row. Fit with center=True.")

    def _query(self, X: ArrayLike) -> tuple[Rows, Requirements]:
        return unchecked_rows(self, X, allow_nan=self._is_centred)

    def _options(self) -> dict[str, Any]:
        limits = {"tol": self.tol, "max_iter": self.max_iter}
        return {"solver": self.solver, "rng": self.random_state, **limits}

    def _compute_postponed(self) -> None:
        if options := dict(self._postponed or {}):
            rotation = options.pop("rotation")
            with own_threads():
                fit = fit_summary(self._summary(), **options)
                results = results_of(fit, self.mean_.dtype, rotation, options["max_iter"])
            for name, value in results.attributes().items():
                self.__dict__.setdefault(name, value)  # What a user has assigned stays.
            self._postponed = None

    def _store_summary(self, summary: Summary, dtype: np.dtype) -> None:
        """One without rows leaves the components to stand for them."""
        columns, self._parts, self._dropped_squares, self._latest = summary
        self.mean_, self.scale_ = columns.mean.astype(dtype), columns.scale.astype(dtype)
        self.n_samples_ = self.n_samples_seen_ = columns.n_rows
        self.__dict__.pop("selection_", None)
        self._columns = {field.name: getattr(columns, field.name) for field in fields(columns)}

    def _fit(self, count: int | None = None) -> Fit:
        """With so many of the components."""
        columns, n_dropped = Columns(**self._columns), self.n_features_in_ - self.n_components_
        components, values = self.components_[:count], self.singular_values_[:count].astype(float)
        axes = Axes(components, values, self.rank_, columns, 0, spectrum=self._spectrum)
        return Fit(axes, self.noise_variance_ * columns.freedom * n_dropped)

    def _start(self) -> Axes | None:
        if not self.warm_start or self.n_components == "mle" or not hasattr(self, "rank_"):
            return None
        fits = self.rank_ > 0 and self.components_.shape[1] == self.n_features_in_
        return self._fit(self.rank_).axes if fits else None

    def _summary(self) -> Summary:
        parts = (
            self._parts if self._parts or self._latest else (root_of(self._fit(self.rank_).axes),)
        )
        return Summary(Columns(**self._columns), parts, self._dropped_squares, self._latest)

    def _model(self) -> Model:
        width = self.n_features_in_
        mean, scale = (fitted_array(self, name, (width,)) for name in ("mean_", "scale_"))
        count = None if len(self.components_) else 0
        components = fitted_array(self, "components_", (count, width))
        variances = self.explained_variance_
        if not self._is_centred:  # The model's mean is zero.
            variances = self.singular_values_.astype(float) ** 2 / max(self.n_samples_ - 1, 1)
        variances = variances[: min(self.rank_, len(components))]
        imputer = Model(mean, *self._imputer) if self._imputer else None
        return Model(mean, scale, components, variances, self.noise_variance_, imputer)
