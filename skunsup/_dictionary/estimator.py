"""The dictionary-learning estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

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
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.linalg.lasso import Problem
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._dictionary import driver, transforms
from skunsup._dictionary.coder import Coder
from skunsup._dictionary.stream import State


@public
class SparseDictionary(Estimator):
    """Atoms, of which a few add up to each row.

    It minimises ``0.5 * |x - z @ D|^2 + alpha * |z|_1`` over the rows' codes ``z`` and a
    dictionary ``D`` whose atoms have length at most 1. There may be more atoms than features.
    `transform` solves the same problem for the codes, exactly. The data is not centred.

    Read more in the :ref:`user guide <dictionary>`.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. None means as many as `dict_init` has, or else as X has features.
    alpha : float or "auto", default="auto"
        The penalty, in the unit of X. Larger values give sparser codes. "auto" is 0.75 times the
        root of the features' mean variance, without gross outliers and, if they are many, rows
        of zeros.
    n_nonzero_coefs : int, default=None
        If given, codes come from orthogonal matching pursuit (OMP) with at most this many atoms,
        and `alpha` is not used.
    positive_code : bool, default=False
        Allow no negative coefficient.
    positive_dict : bool, default=False
        Allow no negative entry in an atom.
    dict_init : array-like of shape (n_components, n_features), default=None
        Atoms to start from. They are scaled to length 1, and keep their order and signs.
        By default, random rows of X.
    sparse_output : bool, default=False
        Whether `transform` returns a SciPy CSR array.
    batch_size : int, default=None
        The rows in a step. In `fit`, batches start at this size and grow; None means 1,024, or
        four for each atom if that is more. In `partial_fit`, None means 256.
    tol : float, default=5e-3
        `fit` stops when ten steps remove less than this share of the objective, not counting the
        part that no dictionary could remove. If they cover under 40,000 rows, the share is
        lowered in proportion, by up to 20 times.
    max_iter : int, default=1000
        The most passes over X. With 0, `fit` keeps the starting atoms.
    random_state : int, RandomState, Generator or None, default=None
        Decides the starting atoms and the order of the rows.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The atoms. After `fit` without `dict_init`, those with the largest sum of squared codes
        come first.
    n_components_ : int
        The number of atoms.
    alpha_ : float
        The penalty in use: 0 for OMP. In `partial_fit`, "auto" follows all the rows so far.
    n_iter_ : int
        The passes over X that `fit` began, or 1 after `partial_fit`.
    n_steps_ : int
        The batches learned from.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    See Also
    --------
    NNMF : Non-negative parts, with dense codes.
    FastICAEstimator : Independent sources, at most as many as there are features.

    References
    ----------
    J. Mairal, F. Bach, J. Ponce and G. Sapiro (2010). Online learning for matrix factorization
    and sparse coding. Journal of Machine Learning Research 11.

    Examples
    --------
    >>> from sklearn.datasets import make_sparse_coded_signal
    >>> from skunsup import SparseDictionary
    >>> X, atoms, _ = make_sparse_coded_signal(
    ...     2000, n_components=30, n_features=20, n_nonzero_coefs=3, random_state=0
    ... )
    >>> model = SparseDictionary(30, random_state=0).fit(X)
    >>> model.transform(X).shape
    (2000, 30)
    >>> int((abs(atoms @ model.components_.T).max(axis=1) > 0.99).sum())
    30
    """

    _usage: NDArray
    _n_rows: int
    _moments: tuple[NDArray, ...] | None

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "n_nonzero_coefs": [Interval(Integral, 1, None, closed="left"), None],
        "positive_code": ["boolean"],
        "positive_dict": ["boolean"],
        "dict_init": ["array-like", None],
        "sparse_output": ["boolean"],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }
    _n_to_warm_up = 0  # Older pickles lack it.

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | str = "auto",
        n_nonzero_coefs: int | None = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        dict_init: ArrayLike | None = None,
        sparse_output: bool = False,
        batch_size: int | None = None,
        tol: float = 5e-3,
        max_iter: int = 1000,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_nonzero_coefs = n_nonzero_coefs
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.dict_init = dict_init
        self.sparse_output = sparse_output
        self.batch_size = batch_size
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the atoms.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The rows, in any order.
        y : None
            Ignored.

        Returns
        -------
        self : SparseDictionary
            The fitted estimator.
        """
        rows, rng = training_rows(self, X), self._generator(0)
        with progress_bar(self.verbose, "SparseDictionary, rows") as advance:
            fit = driver.fit_table(rows, self._options(), self.tol, self.max_iter, rng, advance)
        if not fit.converged:
            warnings.warn(
                f"SparseDictionary did not converge in max_iter={self.max_iter} passes. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self._store(rows, fit, rows.dtype)
        return self

    @fitting
    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Improve the atoms by one pass over more rows.

        The estimator keeps no rows, only sums: how much each atom was used, and each feature's
        mean and variance. Chunks need not be shuffled, but the atoms are better if they are.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The new rows, in any order.
        y : None
            Ignored.

        Returns
        -------
        self : SparseDictionary
            The fitted estimator.
        """
        is_first = not hasattr(self, "components_")
        rows = training_rows(self, X, reset=is_first)
        options, state, moments, dtype = self._options(), None, None, rows.dtype
        if not is_first:
            check_unchanged("n_components", self.n_components_, options.n_atoms)
            atoms = self._atoms()
            usage = self._usage if len(self._usage) == len(atoms) else np.zeros(len(atoms))
            state = State(atoms, usage, self._n_rows, self.n_steps_, self._n_to_warm_up)
            dtype = float_type(atoms.dtype)
            moments = Moments(*self._moments) if self._moments else None
        rng = self._generator(0 if is_first else self.n_steps_)
        with progress_bar(self.verbose, "SparseDictionary, rows") as advance:
            self._store(rows, driver.fit_chunk(rows, options, state, moments, rng, advance), dtype)
        return self

    @fitted
    def transform(self, X: Any) -> Any:
        """Code each row.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        codes : ndarray, CSR array or Dask array of shape (n_samples, n_components)
            Each atom's coefficient.
        """
        codes = transforms.sparse_codes if self.sparse_output else transforms.dense_codes
        return codes(query_rows(self, X), self._coder())

    def inverse_transform(self, X: Any) -> Any:
        """Add up the atoms as codes say.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_components)
            The codes.

        Returns
        -------
        rows : ndarray or Dask array of shape (n_samples, n_features)
            ``X @ components_``.
        """
        require_fit(self)
        return rebuilt(self, X, self._atoms())

    @fitted
    def score(self, X: Any, y: None = None) -> float:
        """How well the atoms predict hidden entries, less a charge for their number.

        Each of five fixed folds of the columns is predicted from a code fitted to the other folds,
        with the lasso's shrinkage undone. On held-out rows the score peaks near the number of atoms
        that the data holds.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Rows, best ones that `fit` has not seen.
        y : None
            Ignored.

        Returns
        -------
        score : float
            ``-log(1.001 - R2) - k * log(n) / (2 * n)``, for k atoms learnt from n rows. ``R2`` is
            the mean squared cosine between a row and its prediction. Higher is better.
        """
        return transforms.score(query_rows(self, X), self._coder(), self._n_rows)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _generator(self, n_steps: int) -> Generator:
        """With a fixed `random_state`, each call of `partial_fit` still draws other numbers."""
        return np.random.default_rng([random_generator(self.random_state).randint(2**31), n_steps])

    def _options(self) -> driver.Options:
        dict_init = self._checked_dict_init()
        n_atoms = self.n_components or self.n_features_in_ if dict_init is None else len(dict_init)
        if (self.n_nonzero_coefs or 0) > n_atoms:
            raise ValueError(
                f"n_nonzero_coefs={self.n_nonzero_coefs} is more than the {n_atoms} atoms. "
                f"Set n_nonzero_coefs to {n_atoms} or fewer, or raise n_components."
            )
        return driver.Options(
            n_atoms=n_atoms,
            alpha=None if isinstance(self.alpha, str) else float(self.alpha),
            n_nonzero=self.n_nonzero_coefs,
            positive_code=bool(self.positive_code),
            positive_dict=bool(self.positive_dict),
            dict_init=dict_init,
            batch_size=self.batch_size,
        )

    def _checked_dict_init(self) -> NDArray | None:
        if self.dict_init is None:
            return None
        atoms = check_array(self.dict_init, dtype=np.float64, input_name="dict_init")
        shape = self.n_components or len(atoms), self.n_features_in_
        if atoms.shape != shape:
            raise ValueError(
                f"dict_init has shape {atoms.shape}, but (n_components, n_features) is {shape}. "
                "Give one row for each atom."
            )
        return atoms

    def _store(self, rows: Rows, fit: driver.Fit, dtype: DTypeLike) -> None:
        atoms, self._usage, self._n_rows, self.n_steps_, self._n_to_warm_up = fit.state
        self.components_, self.n_components_ = atoms.astype(dtype, copy=False), len(atoms)
        self.alpha_, self._n_nonzero, self._positive_code = fit.problem
        self._moments = fit.moments.count, fit.moments.mean, fit.moments.squares
        self.n_iter_ = fit.n_passes
        if not self._usage.any() and rows.value_range.magnitude > 0:
            remedy = f"Lower alpha={self.alpha_:.3g}"
            if self.positive_code and self.positive_dict:
                remedy += ", or drop positive_code or positive_dict if X is negative"
            warnings.warn(f"Every code is zero, so the atoms mean nothing. {remedy}.", stacklevel=4)

    def _coder(self) -> Coder:
        problem = Problem(float(self.alpha_), self._n_nonzero, self._positive_code)
        return Coder(self._atoms(), problem)

    def _atoms(self) -> NDArray:
        return fitted_array(self, "components_", (None, self.n_features_in_), finite=True)
