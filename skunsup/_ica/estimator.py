"""The FastICAEstimator class."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from skunsup._core.base.estimator import (
    Estimator,
    fitted,
    fitted_array,
    fitting,
    public,
    require_fit,
)
from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, Seed, random_generator
from skunsup._core.base.reconstruction import rebuilt
from skunsup._core.base.validation import query_rows, training_rows, unchecked_rows
from skunsup._core.sklearn_private import Interval, Options, RealNotInt, StrOptions
from skunsup._ica import driver, transforms
from skunsup._ica.contrasts import make_contrast
from skunsup._ica.moments import NAMES
from skunsup._ica.rotation import ALGORITHMS


@public
class FastICAEstimator(Estimator):
    """Independent component analysis: recover the sources of linearly mixed signals.

    It takes FastICA's fixed-point steps while they gain, and finishes with Picard-O, which has
    the same solutions and also converges where the sources are not quite independent.

    Parameters
    ----------
    n_components : int, float or None, default=None
        Number of sources, found within that many leading principal components. A float between 0
        and 1 takes the fewest that explain more than that share of the variance. None means the
        rank of the centred data, without directions as faint as float32's rounding. More than the
        rank is an error.
    algorithm : {"parallel", "deflation"}, default="parallel"
        Whether to find all the sources together, or one after another.
    fun : {"logcosh", "exp", "cube"} or callable, default="logcosh"
        The contrast that measures non-Gaussianity. Each finds both sub- and super-Gaussian
        sources. A callable takes an array of shape (n_sources, n_some_samples), and returns the
        contrast's derivative g of each entry and the mean of g' over the last axis, as
        ``lambda x: (x**3, (3 * x**2).mean(axis=-1))`` does. Several threads may call it at once.
    fun_args : dict, default=None
        Keyword arguments of a callable `fun`. "logcosh" takes ``{"alpha": a}``, from 1 (the
        default) to 2.
    whiten : {"unit-variance", "arbitrary-variance"} or False, default="unit-variance"
        The training sources have variance 1, or with "arbitrary-variance" a sum of squares of 1.
        False means that X is centred and white already, and is only rotated.
    w_init : array-like of shape (n_components, n_components), default=None
        Starting unmixing matrix for the whitened data, whose order the sources keep. By default
        the start is random.
    tol : float, default=1e-4
        The fit has converged when no rotation of a pair of sources changes the contrast at a
        relative rate above this.
    max_iter : int, default=2000
        Most iterations; with "deflation", for each source.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix: the sources are ``(X - mean_) @ components_.T``. Those that explain
        most variance come first, but any that cannot be told from Gaussian noise come last. The
        largest entry of each row is positive.
    mixing_ : ndarray of shape (n_features, n_components)
        The pseudo-inverse of `components_`. Each column is one source's pattern over the features.
    mean_ : ndarray of shape (n_features,)
        The features' means, or zeros with ``whiten=False``.
    whitening_ : ndarray of shape (n_components, n_features)
        The principal axes divided by their singular values, or the identity with ``whiten=False``.
    kurtosis_ : ndarray of shape (n_components,)
        Each source's excess kurtosis: 0 for a Gaussian, negative for a hum, and large for rare
        events such as blinks and heartbeats.
    n_components_ : int
        Number of sources.
    n_iter_ : int
        Iterations over all the samples; with "deflation", the most that a source took.
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    See Also
    --------
    DeflationPCA : Uncorrelated components of greatest variance.

    References
    ----------
    A. Hyvärinen (1999). Fast and robust fixed-point algorithms for independent component
    analysis. IEEE Transactions on Neural Networks 10(3).

    P. Ablin, J.-F. Cardoso and A. Gramfort (2018). Faster ICA under orthogonal constraint. ICASSP.

    Examples
    --------
    >>> import numpy as np
    >>> from skunsup import FastICAEstimator
    >>> time = np.arange(2000)
    >>> hum, clicks = np.sin(time / 3), 5.0 * (time % 97 == 0)
    >>> X = np.column_stack([hum + clicks, 2 * hum - clicks])
    >>> ica = FastICAEstimator(random_state=0).fit(X)
    >>> ica.kurtosis_.round(1)
    array([-1.5, 90.2])
    >>> np.allclose(ica.remove(X, [1])[:, 0], hum, atol=0.1)
    True
    """

    _parameter_constraints: dict = {
        "n_components": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            None,
        ],
        "algorithm": [StrOptions(set(ALGORITHMS))],
        "fun": [StrOptions(set(NAMES)), callable],
        "fun_args": [dict, None],
        "whiten": [StrOptions({"unit-variance", "arbitrary-variance"}), Options(bool, {False})],
        "w_init": ["array-like", None],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: float | None = None,
        *,
        algorithm: str = "parallel",
        fun: str | Callable[..., Any] = "logcosh",
        fun_args: dict[str, Any] | None = None,
        whiten: str | bool = "unit-variance",
        w_init: ArrayLike | None = None,
        tol: float = 1e-4,
        max_iter: int = 2000,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.fun = fun
        self.fun_args = fun_args
        self.whiten = whiten
        self.w_init = w_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the unmixing matrix.

        Parameters
        ----------
        X : array-like, memory map or Dask array of shape (n_samples, n_features)
            The mixtures, with one column for each channel.
        y : None
            Ignored.

        Returns
        -------
        self : FastICAEstimator
            The fitted estimator.
        """
        options = driver.Options(
            n_components=self.n_components,
            algorithm=self.algorithm,
            contrast=make_contrast(self.fun, self.fun_args or {}),
            is_users_contrast=callable(self.fun),
            whiten=self.whiten,
            w_init=self.w_init,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        rows = training_rows(self, X, min_rows=2, allow_sparse=False)
        if not self.whiten and self.n_components not in (None, rows.shape[1]):
            warnings.warn("Ignoring n_components with whiten=False.", stacklevel=3)
        with progress_bar(self.verbose, "ICA passes") as advance:
            found = driver.separate(rows, options, random_generator(self.random_state), advance)
        if not found.converged:
            warnings.warn(
                f"FastICAEstimator did not converge to tol={self.tol} in max_iter={self.max_iter} "
                "iterations. Raise max_iter or tol, or lower n_components.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.components_, self.mixing_, self.mean_ = found.components, found.mixing, found.mean
        self.whitening_, self.kurtosis_ = found.whitening, found.kurtosis
        self.n_components_, self.n_iter_ = len(found.components), max(found.n_iter, 1)
        self._power_weights, self._log_constant, self._noise_variance = found.likelihood
        return self

    @fitted
    def transform(self, X: ArrayLike) -> NDArray:
        """Recover the sources.

        Parameters
        ----------
        X : array-like, memory map or Dask array of shape (n_samples, n_features)
            The mixtures.

        Returns
        -------
        sources : ndarray of shape (n_samples, n_components)
            One source in each column. It is lazy for a Dask array.
        """
        rows, requirements = unchecked_rows(self, X, allow_sparse=False)
        return transforms.sources(rows, requirements, self._mean(), self._components())

    def inverse_transform(self, X: ArrayLike) -> NDArray:
        """Mix sources back into features.

        Parameters
        ----------
        X : array-like, memory map or Dask array of shape (n_samples, n_components)
            The sources.

        Returns
        -------
        mixtures : ndarray of shape (n_samples, n_features)
            ``X @ mixing_.T + mean_``. It is lazy for a Dask array.
        """
        require_fit(self)
        return rebuilt(self, X, self._mixing().T, mean=self._mean())

    @fitted
    def remove(self, X: ArrayLike, components: ArrayLike) -> NDArray:
        """Subtract some sources, such as artefacts, and leave all else in X.

        Zeroing them before `inverse_transform` would also lose whatever lies outside the
        `n_components` fitted directions. This keeps it.

        Parameters
        ----------
        X : array-like, memory map or Dask array of shape (n_samples, n_features)
            The mixtures.
        components : int, array-like of int, or boolean mask of shape (n_components,)
            The sources to remove, as columns of `transform`'s output.

        Returns
        -------
        cleaned : ndarray of shape (n_samples, n_features)
            A copy of X without those sources. It is lazy for a Dask array.
        """
        unmixing = self._components()
        chosen, rows = _as_mask(components, len(unmixing)), query_rows(self, X, allow_sparse=False)
        return transforms.without_sources(
            rows, self._mean(), unmixing[chosen], self._mixing()[:, chosen]
        )

    @fitted
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Mean log-likelihood of the rows. Higher is better.

        Each source has the generalised Gaussian density that suited it best in `fit`, and the
        directions that whitening dropped hold Gaussian noise of one variance.

        Parameters
        ----------
        X : array-like, memory map or Dask array of shape (n_samples, n_features)
            The mixtures, preferably held out from `fit`.
        y : None
            Ignored.

        Returns
        -------
        score : float
            The mean log-likelihood.
        """
        return transforms.mean_log_likelihood(
            *unchecked_rows(self, X, allow_sparse=False),
            self._mean(),
            self._components(),
            self._mixing(),
            transforms.Likelihood(self._power_weights, self._log_constant, self._noise_variance),
        )

    def _components(self) -> NDArray:
        return fitted_array(self, "components_", (None, self.n_features_in_))

    def _mixing(self) -> NDArray:
        return fitted_array(self, "mixing_", (self.n_features_in_, len(self.components_)))

    def _mean(self) -> NDArray:
        """`mean_`, which users may have replaced by a number."""
        return np.broadcast_to(np.ravel(self.mean_), self.n_features_in_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _as_mask(components: ArrayLike, n_components: int) -> NDArray:
    chosen = np.asarray(list(components) if isinstance(components, set) else components).ravel()
    if chosen.dtype == bool and len(chosen) == n_components:
        return chosen
    valid = range(-n_components, n_components)
    if len(chosen) and (chosen.dtype.kind not in "iu" or not np.isin(chosen, valid).all()):
        raise ValueError(
            f"components={components!r} does not name sources of this model. Give indices from 0 "
            f"to {n_components - 1}, or a boolean mask of length {n_components}."
        )
    return np.isin(range(n_components), chosen.astype(int) % n_components)
