"""MixtureClustering."""

import math
import warnings
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_scalar

from skunsup._core.base.estimator import Estimator, fitted, fitted_array, fitting, public
from skunsup._core.base.per_row import checked_weights
from skunsup._core.base.progress import Advance, progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, Seed, random_generator
from skunsup._core.base.validation import is_dask_array, query_rows, training_rows
from skunsup._core.data.frames import column_labels
from skunsup._core.data.rows import Rows
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._mixture.choosing import choose
from skunsup._mixture.columns import measure_columns
from skunsup._mixture.driver import Run, begin, em, fit_mixture
from skunsup._mixture.expectation import mean_log_likelihood, per_row
from skunsup._mixture.model import Gaussians, n_distinct, n_parameters
from skunsup._mixture.problem import Problem, check_room_for_components
from skunsup._mixture.result import as_gaussians, draw, factor_shape, publish


@public
class MixtureClustering(DensityMixin, Estimator):
    """A Gaussian mixture: soft clusters of any size and orientation, and a density.

    Read more in the :doc:`user guide </mixture>`.

    Parameters
    ----------
    n_components : int or "auto", default=1
        The number of components. "auto" chooses the number whose clusters stand apart best, up to
        128, and 1 if there are no groups.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        Each component has its own covariance matrix, all share one, each has its own variance for
        each column, or each has one variance. Under "spherical" the columns must share a unit.
    n_init : int, default=1
        How many fits to make. The likeliest is kept. Each one compares up to five
        starts. "auto" makes one fit.
    reg_covar : float, default=1e-6
        The share of each column's variance that is added to the covariances' diagonals. Variance
        that comes from far outliers, or from very wide gaps between groups, does not count.
    tol : float, default=1e-3
        EM stops when a step changes the mean log-likelihood by less than this.
    max_iter : int, default=100
        The most steps of one run of EM.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starts, and :meth:`sample`.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_components_ : int
        The number of components.
    weights_ : ndarray of shape (n_components_,)
        Each component's share of the rows, largest first.
    means_ : ndarray of shape (n_components_, n_features)
        The components' means.
    covariances_ : ndarray
        Of shape (n_components, n_features, n_features) if "full", (n_features, n_features) if
        "tied", (n_components, n_features) if "diag", and (n_components,) if "spherical".
    precisions_ : ndarray
        Their inverses, in the same shape.
    precisions_cholesky_ : ndarray
        Upper triangular U with ``U @ U.T`` the precision, or its square root, in the same shape.
        Queries use this, `weights_` and `means_`.
    labels_ : ndarray of shape (n_samples,)
        Each training row's likeliest component. For a Dask array it is lazy, and a pickle leaves it
        out.
    selection_ : skunsup.model_selection.Selection
        After "auto": the numbers that were compared, and their scores.
    converged_ : bool
        Whether EM reached `tol`.
    n_iter_ : int
        The steps on all the rows of the run that was kept.
    lower_bound_ : float
        The mean log-likelihood of the training rows before its last step.
    lower_bounds_ : list of float
        The same, before each step.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns, if X had any.

    References
    ----------
    Dempster, Laird and Rubin (1977). Maximum likelihood from incomplete data via the EM algorithm.
    J. Royal Statistical Society B 39(1).

    Ghahramani and Jordan (1994). Supervised learning from incomplete data via an EM approach. NIPS.

    Examples
    --------
    >>> from skunsup import MixtureClustering
    >>> X = [[0, 0], [1, 1], [0, 2], [1, 3], [9, 0], [8, 1], [10, 2]]
    >>> model = MixtureClustering(2, random_state=0).fit(X)
    >>> model.means_
    array([[0.5, 1.5],
           [9. , 1. ]])
    >>> model.predict([[1, 2], [8, float("nan")]])
    array([0, 1], dtype=int32)
    """

    _parameter_constraints = {
        "n_components": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "covariance_type": [StrOptions({"full", "tied", "diag", "spherical"})],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "reg_covar": [Interval(Real, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: str = "full",
        n_init: int = 1,
        reg_covar: float = 1e-6,
        tol: float = 1e-3,
        max_iter: int = 100,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.reg_covar = reg_covar
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the mixture.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            The rows to fit. NaN is a missing value.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            A weight of 0 is absence, and a weight of 2 is two copies.

        Returns
        -------
        self : MixtureClustering
            The fitted estimator.
        """
        rows = training_rows(self, X, min_rows=2, allow_nan=True, allow_sparse=False)
        problem = self._problem(X, rows, checked_weights(sample_weight, X, rows.shape[0]))
        rng = random_generator(self.random_state)
        with progress_bar(self.verbose, "mixture") as advance:
            run = self._run(problem, rng, advance)
        self._store(problem, run)
        if not self.converged_:
            message = f"EM did not converge in max_iter={self.max_iter} steps. Raise it, or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif (found := n_distinct(run.mixture)) < self.n_components_:
            warnings.warn(
                f"Only {found} of the {self.n_components_} components are distinct and have rows, "
                "as X has too few distinct rows. Lower n_components.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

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
        """Each row's likeliest component.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            Any rows. Each is judged by the values that it has.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Indices into `means_`.
        """
        return per_row(self._rows(X), self._gaussians(), "labels")

    @fitted
    def predict_proba(self, X: ArrayLike) -> NDArray:
        """The probability that each row came from each component.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            Any rows. Each is judged by the values that it has.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components_)
            Each row adds up to 1.
        """
        return per_row(self._rows(X), self._gaussians(), "responsibilities")

    def transform(self, X: ArrayLike) -> NDArray:
        """:meth:`predict_proba`, for a Pipeline."""
        return self.predict_proba(X)

    @fitted
    def score_samples(self, X: ArrayLike) -> NDArray:
        """Each row's log density. Low values mark anomalies.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            Any rows. One with missing values gets the marginal density of its other values.

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
            In the units of X.
        """
        return per_row(self._rows(X), self._gaussians(), "log_densities")

    @fitted
    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            Rows that were held out of the fit.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            The rows' weights in the mean.

        Returns
        -------
        score : float
            Higher is better.
        """
        return self._log_likelihood(X, sample_weight)[0]

    @fitted
    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion on the training rows. Lower is better.

        Parameters
        ----------
        X : array, data frame or Dask array of shape (n_samples, n_features)
            The training rows.
        sample_weight : array of shape (n_samples,), default=None
            How many rows each one stands for.

        Returns
        -------
        bic : float
            -2 log-likelihood + log(rows) * parameters.
        """
        mean, n_rows = self._log_likelihood(X, sample_weight)
        return -2 * mean * n_rows + math.log(n_rows) * self._n_parameters()

    @fitted
    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion, as :meth:`bic` with 2 in place of log(rows)."""
        mean, n_rows = self._log_likelihood(X, sample_weight)
        return -2 * mean * n_rows + 2 * self._n_parameters()

    @fitted
    def sample(self, n_samples: int = 1) -> tuple[NDArray, NDArray]:
        """Draw rows from the mixture, with `random_state`.

        Parameters
        ----------
        n_samples : int, default=1
            How many.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, in the order of their components.
        labels : ndarray of shape (n_samples,)
            Their components.
        """
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        rows, labels = draw(self._gaussians(), n_samples, random_generator(self.random_state))
        return rows.astype(np.result_type(self.means_, np.float32), copy=False), labels

    def _problem(self, X: ArrayLike, rows: Rows, weights: NDArray | None) -> Problem:
        size = 1 if self.n_components == "auto" else int(self.n_components)
        if rows.shape[0] < size:
            raise ValueError(
                f"n_samples={rows.shape[0]} should be >= n_components={size}. Lower n_components."
            )
        check_room_for_components(size, rows.shape[1], self.covariance_type)
        columns = measure_columns(rows, weights, share_unit=self.covariance_type == "spherical")
        if (is_empty := np.isnan(columns.spread)).any():
            name = (column_labels(X) or range(rows.shape[1]))[is_empty.argmax()]
            raise ValueError(f"Every value in column {name!r} of X is missing. Drop that column.")
        return Problem(rows, weights, columns, self.covariance_type, self.reg_covar)

    def _run(self, problem: Problem, rng: np.random.RandomState, advance: Advance) -> Run:
        if self.n_components == "auto":
            self.selection_, start = choose(problem, rng, advance)
            return em(problem, begin(problem, start), self.max_iter, self.tol, advance)
        self.__dict__.pop("selection_", None)
        return fit_mixture(
            problem, int(self.n_components), rng, self.n_init, self.max_iter, self.tol, advance
        )

    def _store(self, problem: Problem, run: Run) -> None:
        spread = problem.columns.spread
        # float32 cannot hold the square of every float32.
        dtype = problem.rows.dtype if np.abs(np.log10(spread)).max() < 10 else np.float64
        parameters = (array.astype(dtype, "C") for array in publish(problem, run))
        self.weights_, self.means_, self.covariances_, *inverses = parameters
        self.precisions_, self.precisions_cholesky_ = inverses
        self.n_components_, self._covariance_type = len(self.weights_), self.covariance_type
        self.lower_bounds_ = (np.array(run.log_likelihoods) - problem.log_unit).tolist()
        self.lower_bound_, self.n_iter_ = self.lower_bounds_[-1], len(self.lower_bounds_)
        self.converged_ = bool(run.change < self.tol)
        self.labels_ = per_row(problem.rows, self._gaussians(), "labels")

    def _rows(self, X: ArrayLike) -> Rows:
        return query_rows(self, X, allow_nan=True, allow_sparse=False)

    def _gaussians(self) -> Gaussians:
        means = fitted_array(self, "means_", (None, self.n_features_in_))
        weights = fitted_array(self, "weights_", (len(means),))
        shape = factor_shape(self._covariance_type, *means.shape)
        factors = fitted_array(self, "precisions_cholesky_", shape)
        return as_gaussians(weights, means, factors, self._covariance_type)

    def _log_likelihood(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
        """The mean, and the number of rows."""
        rows = self._rows(X)
        weights = checked_weights(sample_weight, X, rows.shape[0])
        n_rows = rows.shape[0] if weights is None else float(weights.sum())
        return mean_log_likelihood(rows, weights, self._gaussians()), n_rows

    def _n_parameters(self) -> int:
        return n_parameters(self._covariance_type, *self.means_.shape)

    @property
    def _n_features_out(self) -> int:
        return len(self.means_)

    def __getstate__(self) -> dict[str, object]:
        state = dict(super().__getstate__())
        if is_dask_array(state.get("labels_")):
            del state["labels_"]
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = False, True
        return tags
