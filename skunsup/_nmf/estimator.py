"""The NNMF estimator."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skunsup._core.base.estimator import Estimator, fitted, fitting, public, require_fit
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, random_generator
from skunsup._core.base.reconstruction import rebuilt
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.data.value_range import is_in_range
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._nmf import driver, starts
from skunsup._nmf.coding import Coder
from skunsup._nmf.descent import Estimate
from skunsup._nmf.layout import checked_for_zeros, cut_for, in_unit, refuse_zeros
from skunsup._nmf.objective import (
    NAMED_BETAS,
    Objective,
    Penalty,
    working_unit,
)
from skunsup._nmf.score import score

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
        The most iterations. Each is one pass over X.
    random_state : int, RandomState or None, default=None
        Seeds the start.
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
        The iterations of the last call to `fit` or `partial_fit`.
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
        "alpha_W": [Interval(Real, 0, None, closed="left")],
        "alpha_H": [Interval(Real, 0, None, closed="left"), StrOptions({"same"})],
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        beta_loss: str | float = "frobenius",
        init: str | None = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        tol: float = 1e-4,
        max_iter: int = 2000,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.beta_loss = beta_loss
        self.init = init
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
            With ``init="custom"``, the starting components.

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
        is_first = not hasattr(self, "components_")
        dtype = None if is_first else float_type(self._checked_components().dtype)
        rows = training_rows(self, X, reset=is_first, dtype=dtype, **_DEMANDS)
        self.__dict__.pop("reconstruction_err_", None)
        if is_first or not self.components_.any():  # Rows of zeros have taught it nothing.
            self._learn(rows, W, H, min(self.max_iter, _FIRST_BATCH_ITERATIONS), balance=False)
        else:
            self._learn_more(rows)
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
        return self._codes(self._query(X))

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
        return rebuilt(self, X, self._checked_components(values=False))

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the mean loss of entries that are predicted from the rest of their row.

        Each of five fixed folds of the columns is hidden in turn. On held-out rows the score peaks
        at a good number of components, where the plain loss would keep falling. For `beta_loss`
        up to 1, a hundredth of each prediction comes from the training means, so it stays finite.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            Non-negative values, or NaN where one is missing.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Higher is better. It compares only models with the same `beta_loss`.
        """
        H, beta, unit = self._checked_components(), self._beta, self._unit
        rows = cut_for(in_unit(self._query(X), unit), beta, len(H), coding=True)
        penalty = Penalty(*self._code_penalty).in_unit(unit, beta)
        result = score(rows, H / math.sqrt(unit), beta, penalty, self._means)
        return float(result * np.float64(unit) ** beta)

    @fitting
    def _fit(self, X: Any, W: Any, H: Any) -> Any:
        rows = training_rows(self, X, **_DEMANDS)
        is_custom, is_penalised = self.init == "custom", self._objective(rows).is_penalised
        converged = self._learn(rows, W, H, self.max_iter, balance=not (is_custom or is_penalised))
        if not converged and self.tol > 0:
            warnings.warn(
                f"Maximum number of iterations {self.max_iter} reached before the objective "
                f"settled to tol={self.tol:g}. Increase max_iter or tol.",
                ConvergenceWarning,
                stacklevel=4,
            )

        codes = self._codes(rows)
        scaled = cut_for(in_unit(rows, self._unit), self._beta, self.n_components_)
        summary = driver.summarise(scaled, codes, self.components_, self._beta, self._unit)
        self.reconstruction_err_ = summary.error
        self._warn_if_emptied(rows, summary.energies)
        if is_custom:
            return codes
        order = np.argsort(-summary.energies, kind="stable")
        self._store(driver.reordered(self._estimate(), order, self._beta), rows.dtype)
        return codes[:, order]

    def _learn(self, rows: Rows, W: Any, H: Any, max_iter: int, *, balance: bool) -> bool:
        """Learn from a fresh start, and return whether that converged."""
        objective = self._objective(rows)
        recipe = starts.checked_recipe(rows.shape, self.n_components, self.init, W, H)
        self._beta, self._unit = objective.beta, working_unit(rows.value_range, objective.beta)
        scaled = self._working_rows(rows, recipe.k)
        means = starts.column_means(scaled)
        rng = random_generator(self.random_state)
        with progress_bar(self.verbose, "NNMF") as advance:
            estimate, self.n_iter_, converged = driver.factorise(
                scaled,
                starts.make_start(scaled, recipe, self._unit, means, rng),
                objective.in_unit(self._unit),
                balance=balance,
                tol=self.tol,
                max_iter=max_iter,
                advance=advance,
            )
        self._store(estimate, rows.dtype)
        self._means, self._n_seen, self.n_steps_ = means, rows.shape[0], 1
        return converged

    def _learn_more(self, rows: Rows) -> None:
        objective, past = self._objective(rows), self._estimate()
        if objective.beta != self._beta or past.evidence.shape[1] != len(self.components_):
            raise ValueError(
                "beta_loss or the number of components has changed since the last batch. "
                "Call fit, or clone the estimator, to start afresh."
            )
        scaled = self._working_rows(rows, len(self.components_))
        penalty = self._penalty(self.alpha_W).in_unit(self._unit, self._beta)
        coder = Coder(past.Ht.T, self._means, beta=self._beta, penalty=penalty, dtype=rows.dtype)
        objective = objective.in_unit(self._unit)
        self._store(driver.learn_batch(scaled, past, self._n_seen, coder, objective), rows.dtype)
        self._n_seen += rows.shape[0]
        gap = starts.column_means(scaled) - self._means
        self._means = self._means + gap * (rows.shape[0] / self._n_seen)
        self.n_iter_, self.n_steps_ = driver.STEPS_PER_BATCH, self.n_steps_ + 1

    def _store(self, estimate: Estimate, dtype: np.dtype) -> None:
        self.components_ = (estimate.Ht.T * math.sqrt(self._unit)).astype(dtype, order="C")
        self.n_components_, self._evidence = len(self.components_), estimate.evidence
        self._code_penalty = tuple(self._penalty(self.alpha_W))

    def _estimate(self) -> Estimate:
        return Estimate(self.components_.T / math.sqrt(self._unit), self._evidence)

    def _codes(self, rows: Rows) -> Any:
        H, penalty = self._checked_components(), Penalty(*self._code_penalty)
        coder = Coder(H, self._means, beta=self._beta, penalty=penalty, dtype=rows.dtype)
        rows = cut_for(rows, self._beta, len(H), coding=True)
        return rows.fill(coder.write, tail=(len(H),), dtype=rows.dtype)

    def _penalty(self, alpha: Any) -> Penalty:
        return Penalty(float(alpha * self.l1_ratio), float(alpha * (1 - self.l1_ratio)))

    def _objective(self, rows: Rows) -> Objective:
        beta = NAMED_BETAS[self.beta_loss] if isinstance(self.beta_loss, str) else self.beta_loss
        on_components = self._penalty(self.alpha_W if self.alpha_H == "same" else self.alpha_H)
        on_codes = self._penalty(self.alpha_W).times(rows.shape[1])
        return Objective(float(beta), on_codes, on_components.times(rows.shape[0]))

    def _working_rows(self, rows: Rows, k: int) -> Rows:
        if self._beta <= 0:
            rows.sum(refuse_zeros, self._beta)
        return cut_for(in_unit(rows, self._unit), self._beta, k)

    def _query(self, X: Any) -> Rows:
        rows = query_rows(self, X, **_DEMANDS)
        return rows.derive(checked_for_zeros, self._beta) if self._beta <= 0 else rows

    def _checked_components(self, values: bool = True) -> NDArray:
        """`components_`, which users may have replaced."""
        H = np.asarray(self.components_)
        if H.ndim != 2 or H.shape[1] != self.n_features_in_ or (values and not is_in_range(H, 0)):
            raise ValueError(
                f"components_, of shape {H.shape}, must be finite and non-negative, with "
                f"{self.n_features_in_} columns."
            )
        return H

    def _warn_if_emptied(self, rows: Rows, sizes: NDArray) -> None:
        if not sizes.all() and rows.value_range.high > 0 and self._objective(rows).is_penalised:
            warnings.warn(
                f"{np.count_nonzero(sizes == 0)} of the {len(sizes)} components are empty with "
                f"alpha_W={self.alpha_W} and alpha_H={self.alpha_H!r}. Lower these penalties, or "
                "n_components.",
                stacklevel=5,
            )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.allow_nan = True
        return tags
