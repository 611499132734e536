"""The NNMF estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skunsup._core.base.estimator import (
    Estimator,
    check_unchanged,
    fitted,
    fitted_array,
    fitting,
    public,
    require_fit,
)
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, Seed, random_generator
from skunsup._core.base.reconstruction import rebuilt
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._nmf import driver
from skunsup._nmf.model import Factorisation, encode, score
from skunsup._nmf.objective import NAMED_BETAS, Objective, Penalty
from skunsup._nmf.outliers import with_outliers_scaled_down
from skunsup._nmf.recipe import Recipe, checked_recipe
from skunsup._nmf.working_rows import checked_for_zeros

_DEMANDS: dict[str, Any] = {"allow_nan": True, "non_negative": True}
_FIRST_BATCH_ITERATIONS = 20


@public
class NNMF(Estimator):
    """Non-negative matrix factorisation.

    Finds non-negative codes ``W`` and components ``H`` that minimise::

        loss(X, W @ H) + n_features * alpha_W * P(W) + n_samples * alpha_H * P(H)

    where ``P(F) = l1_ratio * F.sum() + 0.5 * (1 - l1_ratio) * (F**2).sum()``. NaN in X is a
    missing value, and adds nothing to the loss. Read more in the :ref:`manual <nmf>`.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        The number of components. None means one per feature. So does "auto", unless a custom
        ``H`` gives the number.
    beta_loss : {"frobenius", "kullback-leibler", "itakura-saito"} or float, default="frobenius"
        The beta-divergence to minimise. The names stand for 2 (half the squared error), 1 (for
        counts and magnitude spectra) and 0 (for power spectra). At 0 or below, X must be positive.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The start. "nndsvd" takes the positive parts of the singular vectors. "nndsvda" fills their
        zeros with a typical value, and "nndsvdar" with small random ones. "custom" takes the ``W``
        and ``H`` that are passed to `fit`. None means "nndsvda", or "random" if `n_components`
        exceeds the number of rows or of columns.
    n_init : int, default=1
        The starts that `fit` tries: the one of `init`, and then random ones. It keeps the fit with
        the lowest objective. A custom start is the only one.
    alpha_W : float, default=0.0
        The strength of the penalty on the codes.
    alpha_H : float or "same", default="same"
        The strength of the penalty on the components. "same" means `alpha_W`.
    l1_ratio : float, default=0.0
        The share of the penalties that is L1, which makes the factors sparser. The rest is L2.
    tol : float, default=1e-4
        The fit stops when the objective falls by less than this share of itself per iteration,
        on average over the last ten. With 0 it runs for `max_iter` iterations.
    max_iter : int, default=2000
        The most iterations. Each is one pass over X. With 0, `fit` keeps the start, so that
        `transform` codes on a custom ``H`` as it is.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starts.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        ``H``. Unless the start was custom, `fit` puts the largest part of ``W @ H`` first and,
        if there is no penalty, gives each component the same norm as its codes.
    n_components_ : int
        The number of components.
    reconstruction_err_ : float
        The square root of twice the loss of the training rows: for "frobenius", the norm of
        ``X - W @ H``. `partial_fit` does not set it.
    n_iter_ : int
        The iterations of the start that `fit` kept, or of the last `partial_fit`.
    n_steps_ : int
        The number of tables learnt from: one for `fit`, and one more for each `partial_fit`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    See Also
    --------
    DeflationPCA : Orthogonal components of either sign.
    SparseDictionary : Many components, of which each row uses few.

    References
    ----------
    Ang and Gillis (2019). Accelerating nonnegative matrix factorization algorithms using
    extrapolation. Neural Computation 31(2).

    Marmin, Goulart and Févotte (2023). Joint majorization-minimization for nonnegative matrix
    factorization with the beta-divergence. Signal Processing 209.

    Examples
    --------
    >>> import numpy as np
    >>> from skunsup import NNMF
    >>> X = np.array([[2, 4, 0, 0], [0, 0, 3, 1], [1, 2, 3, 1], [3, 6, 6, 2]])
    >>> nmf = NNMF(n_components=2, random_state=0).fit(X)
    >>> nmf.inverse_transform(nmf.transform([[2, np.nan, 9, np.nan]])).round(1)
    array([[2., 4., 9., 3.]])
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "beta_loss": [StrOptions(set(NAMED_BETAS)), Interval(Real, None, None, closed="neither")],
        "init": [StrOptions({"nndsvd", "nndsvda", "nndsvdar", "random", "custom"}), None],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "alpha_W": [Interval(Real, 0, None, closed="left")],
        "alpha_H": [Interval(Real, 0, None, closed="left"), StrOptions({"same"})],
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        beta_loss: str | float = "frobenius",
        init: str | None = None,
        n_init: int = 1,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        tol: float = 1e-4,
        max_iter: int = 2000,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.beta_loss = beta_loss
        self.init = init
        self.n_init = n_init
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: None = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            Non-negative values, or NaN where one is missing.
        y : None
            Ignored.
        W : array-like of shape (n_samples, n_components), default=None
            With ``init="custom"``, the starting codes. They may be left out.
        H : array-like of shape (n_components, n_features), default=None
            With ``init="custom"``, the starting components. If both it and X are frames with
            named columns, they are matched by name.

        Returns
        -------
        self : NNMF
            The fitted estimator.
        """
        self._fit(X, W, H)
        return self

    def fit_transform(
        self, X: ArrayLike, y: None = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> NDArray:
        """Learn the components, and return the codes that `transform` gives for X.

        Parameters
        ----------
        X, y, W, H : array-like
            As for `fit`.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            The codes.
        """
        return self._fit(X, W, H)

    @fitting
    def partial_fit(
        self, X: ArrayLike, y: None = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows. Earlier batches, or an earlier `fit`, slowly fade.

        Parameters
        ----------
        X, y, W, H : array-like
            As for `fit`. Only the first call uses `W` and `H`.

        Returns
        -------
        self : NNMF
            The fitted estimator.
        """
        model = self._model() if hasattr(self, "components_") else None
        dtype = model and float_type(model.components.dtype)
        rows = training_rows(self, X, reset=model is None, dtype=dtype, **_DEMANDS)
        self.__dict__.pop("reconstruction_err_", None)
        if model is None or not model.components.any():  # Rows of zeros have taught it nothing.
            max_iter = min(self.max_iter, _FIRST_BATCH_ITERATIONS)
            batch = with_outliers_scaled_down(rows) if W is None else rows
            recipe, rng = self._recipe(rows, W, H), random_generator(self.random_state)
            model, self.n_iter_, _ = self._factorise(batch, recipe, rng, max_iter, balance=False)
            self.n_steps_ = 1
        else:
            self._check_same_problem(model)
            model = driver.learn_batch(rows, model, self._objective())
            self.n_iter_, self.n_steps_ = driver.STEPS_PER_BATCH, self.n_steps_ + 1
        self._store(model)
        self._warn_if_emptied(rows, self.components_.max(axis=1))
        return self

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """Find the codes that minimise the objective for the fitted components.

        A code that would fill a missing entry with a wild value is restrained.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            Non-negative values, or NaN where one is missing.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            The codes. For a Dask array they are a lazy Dask array.
        """
        return encode(self._query(X), self._model())

    def inverse_transform(self, X: ArrayLike) -> NDArray:
        """Rebuild rows from their codes, with any missing values filled in.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_components)
            The codes.

        Returns
        -------
        X_original : ndarray of shape (n_samples, n_features)
            ``X @ components_``.
        """
        require_fit(self)
        return rebuilt(self, X, fitted_array(self, "components_", (None, self.n_features_in_)))

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """How well the components predict hidden entries, less a charge for their number.

        Each of five fixed folds of the columns is predicted from a code fitted to the other folds.
        On held-out rows the score peaks near the number of components that the data holds, where
        the plain loss would keep falling.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            Non-negative values, or NaN where one is missing.
        y : None
            Ignored.

        Returns
        -------
        score : float
            ``-log(1.001 - R2) - k * log(n) / (2 * n)``, for k components learnt from n rows.
            ``R2`` is the mean squared cosine between a row and its prediction. Higher is better.
        """
        return score(self._query(X), self._model())

    @fitting
    def _fit(self, X: ArrayLike, W: ArrayLike | None, H: ArrayLike | None) -> NDArray:
        rows, is_custom = training_rows(self, X, **_DEMANDS), self.init == "custom"
        recipe, rng = self._recipe(rows, W, H), random_generator(self.random_state)
        balance = not (is_custom or self._objective().is_penalised)
        fits = (
            self._factorise(rows, start, rng, self.max_iter, balance=balance)
            for start in recipe.restarts(self.n_init)
        )
        (model, self.n_iter_, converged), summary = driver.best_of(fits, rows, self._objective())
        if not converged and self.tol > 0:
            warnings.warn(
                f"Maximum number of iterations {self.max_iter} reached before the objective "
                f"settled to tol={self.tol:g}. Increase max_iter or tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if not is_custom:
            model, summary = driver.largest_first(model, summary)
        self._store(model)
        self.reconstruction_err_, self.n_steps_ = summary.error, 1
        self._warn_if_emptied(rows, summary.sizes)
        return summary.codes

    def _recipe(self, rows: Rows, W: ArrayLike | None, H: ArrayLike | None) -> Recipe:
        names = getattr(self, "feature_names_in_", None)
        return checked_recipe(rows.shape, self.n_components, self.init, W, H, names)

    def _factorise(
        self,
        rows: Rows,
        recipe: Recipe,
        rng: np.random.RandomState,
        max_iter: int,
        *,
        balance: bool,
    ) -> driver.Fit:
        with progress_bar(self.verbose, "NNMF") as advance:
            return driver.factorise(
                rows,
                recipe,
                self._objective(),
                balance=balance,
                tol=self.tol,
                max_iter=max_iter,
                rng=rng,
                advance=advance,
            )

    def _objective(self) -> Objective:
        beta = NAMED_BETAS[self.beta_loss] if isinstance(self.beta_loss, str) else self.beta_loss
        alpha_H = self.alpha_W if isinstance(self.alpha_H, str) else self.alpha_H
        penalties = (Penalty.mixed(alpha, self.l1_ratio) for alpha in (self.alpha_W, alpha_H))
        return Objective(float(beta), *penalties)

    def _store(self, model: Factorisation) -> None:
        self.components_, self.n_components_ = model.components, len(model.components)
        self._beta, self._code_penalty = model.beta, tuple(model.code_penalty)
        self._unit, self._means = model.unit, model.means
        self._statistics, self._n_seen = model.statistics, model.n_seen

    def _model(self) -> Factorisation:
        H = fitted_array(self, "components_", (None, self.n_features_in_), non_negative=True)
        history = self._means, self._statistics, self._n_seen
        return Factorisation(H, self._beta, Penalty(*self._code_penalty), self._unit, *history)

    def _check_same_problem(self, model: Factorisation) -> None:
        k, asked = len(model.statistics), self.n_components
        if asked is None or asked == "auto":
            asked = k if asked and self.init == "custom" else self.n_features_in_
        check_unchanged("beta_loss", model.beta, self._objective().beta)
        check_unchanged("n_components", k, asked)
        fitted_array(self, "components_", (k, self.n_features_in_))

    def _query(self, X: ArrayLike) -> Rows:
        rows = query_rows(self, X, **_DEMANDS)
        return rows.derive(checked_for_zeros, self._beta) if self._beta <= 0 else rows

    def _warn_if_emptied(self, rows: Rows, sizes: NDArray) -> None:
        if not sizes.all() and rows.value_range.high > 0 and self._objective().is_penalised:
            warnings.warn(
                f"{np.count_nonzero(sizes == 0)} of the {len(sizes)} components are empty with "
                f"alpha_W={self.alpha_W} and alpha_H={self.alpha_H!r}. Lower these penalties, or "
                "n_components.",
                stacklevel=5,
            )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_evidence" in state:  # From 0.1.0, which kept one column for each component.
            state = dict(state)
            state["_statistics"] = np.array(state.pop("_evidence").T, np.float64, order="C")
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.allow_nan = True
        return tags
