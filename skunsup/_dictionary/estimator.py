"""The dictionary-learning estimator."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.random import Generator, RandomState
from numpy.typing import ArrayLike, NDArray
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
from skunsup._core.base.progress import Advance, progress_bar
from skunsup._core.base.randomness import RANDOM_STATE, random_generator
from skunsup._core.base.reconstruction import rebuilt
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.linalg.signs import signs
from skunsup._core.parallel.threads import add
from skunsup._core.sklearn_private import Interval, StrOptions
from skunsup._dictionary import transforms
from skunsup._dictionary.batches import rows_at_hand
from skunsup._dictionary.coder import Coder, Problem
from skunsup._dictionary.descent import unit_rows
from skunsup._dictionary.online import Settings, learn
from skunsup._dictionary.outliers import limit_by_history, tame_outliers
from skunsup._dictionary.start import (
    automatic_alpha,
    check_room_for,
    learning_dtype,
    random_atoms,
)
from skunsup._dictionary.stream import State, learn_from_chunk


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
    random_state : int, RandomState or None, default=None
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
        random_state: int | RandomState | None = None,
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
        at_hand, atoms = self._start(rows, rng)
        rows, at_hand, moments, magnitude = tame_outliers(rows, at_hand)
        self._moments = moments.count, moments.mean, moments.squares
        usual_alpha = automatic_alpha(moments, rows.dtype)
        problem = self._problem(usual_alpha, len(atoms))
        with progress_bar(self.verbose, "SparseDictionary, rows") as advance:
            settings = self._settings(problem, rng, advance)
            settings = settings._replace(
                usual_alpha=usual_alpha,
                dtype=learning_dtype(moments, magnitude, problem.alpha),
            )
            max_rows = int(self.max_iter) * rows.shape[0]
            learned = learn(
                rows, at_hand, atoms, settings, self.tol, max_rows, warm_up=self.dict_init is None
            )
        if max_rows and not learned.converged:
            warnings.warn(
                f"SparseDictionary did not converge in max_iter={self.max_iter} passes. "
                "Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )

        atoms = learned.atoms.astype(rows.dtype)
        usage = transforms.code_energies(rows, Coder(atoms, problem, settings.dtype))
        if self.dict_init is None:
            order = np.argsort(-usage, kind="stable")
            atoms, usage = atoms[order], usage[order]
            if not self.positive_code:
                atoms *= signs(atoms)[:, None]
        self._store(rows, problem, State(atoms, usage, rows.shape[0], learned.n_steps))
        self.n_iter_ = min(math.ceil(learned.n_rows / rows.shape[0]), self.max_iter)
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
        rng = self._generator(0 if is_first else self.n_steps_)
        if is_first:
            at_hand, atoms = self._start(rows, rng)
            state, dtype, self._moments = State(atoms, np.zeros(len(atoms))), rows.dtype, None
        else:
            check_unchanged("n_components", self.n_components_, self._n_atoms())
            atoms = self._atoms()
            at_hand, dtype = rows_at_hand(rows, len(atoms), rng), float_type(atoms.dtype)
            usage = self._usage if len(self._usage) == len(atoms) else np.zeros(len(atoms))
            state = State(unit_rows(atoms), usage, self._n_rows, self.n_steps_)
        earlier = self._moments and Moments(*self._moments)
        rows, at_hand = (limit_by_history(table, earlier) for table in (rows, at_hand))
        rows, at_hand, moments, _ = tame_outliers(rows, at_hand)
        moments = add(earlier, moments)
        self._moments = moments.count, moments.mean, moments.squares
        problem = self._problem(automatic_alpha(moments, rows.dtype), len(atoms))
        with progress_bar(self.verbose, "SparseDictionary, rows") as advance:
            state = learn_from_chunk(rows, at_hand, state, self._settings(problem, rng, advance))
        self._store(rows, problem, state._replace(atoms=state.atoms.astype(dtype)))
        self.n_iter_ = 1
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
        return codes(query_rows(self, X), Coder(self._atoms(), self._fitted_problem()))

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
        """How well the atoms predict hidden entries. Higher is better.

        For each of five fixed folds of the columns, rows are coded from the other columns.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Rows, best ones that `fit` has not seen.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Minus the mean over entries of half the squared error.
        """
        return transforms.score(query_rows(self, X), self._atoms(), self._fitted_problem())

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _generator(self, n_steps: int) -> Generator:
        """With a fixed `random_state`, each call of `partial_fit` still draws other numbers."""
        return np.random.default_rng([random_generator(self.random_state).randint(2**31), n_steps])

    def _start(self, rows: Rows, rng: Generator) -> tuple[Rows, NDArray]:
        """The rows at hand, and the first atoms."""
        n_atoms = self._n_atoms()
        check_room_for(n_atoms, self.n_features_in_)
        at_hand = rows_at_hand(rows, n_atoms, rng)
        if self.dict_init is not None:
            return at_hand, self._given_atoms()
        return at_hand, random_atoms(at_hand, n_atoms, self.positive_dict, rng)

    def _n_atoms(self) -> int:
        if self.n_components is None and self.dict_init is not None:
            return len(self._given_atoms())
        return self.n_components or self.n_features_in_

    def _given_atoms(self) -> NDArray:
        atoms = check_array(self.dict_init, dtype=np.float64, input_name="dict_init")
        shape = self.n_components or len(atoms), self.n_features_in_
        if atoms.shape != shape:
            raise ValueError(
                f"dict_init has shape {atoms.shape}, but (n_components, n_features) is {shape}. "
                "Give one row for each atom."
            )
        return unit_rows(atoms, self.positive_dict)

    def _problem(self, usual_alpha: float, n_atoms: int) -> Problem:
        if self.n_nonzero_coefs is None:
            alpha = usual_alpha if isinstance(self.alpha, str) else self.alpha
            return Problem(float(alpha), None, bool(self.positive_code))
        if self.n_nonzero_coefs > n_atoms:
            raise ValueError(
                f"n_nonzero_coefs={self.n_nonzero_coefs} is more than the {n_atoms} atoms. "
                f"Set n_nonzero_coefs to {n_atoms} or fewer, or raise n_components."
            )
        return Problem(0.0, int(self.n_nonzero_coefs), bool(self.positive_code))

    def _settings(self, problem: Problem, rng: Generator, advance: Advance) -> Settings:
        batch_size = self.batch_size and int(self.batch_size)
        return Settings(problem, bool(self.positive_dict), batch_size, rng, advance)

    def _store(self, rows: Rows, problem: Problem, state: State) -> None:
        self.components_, self._usage, self._n_rows, self.n_steps_ = state
        self.alpha_, self._n_nonzero, self._positive_code = problem
        self.n_components_ = len(state.atoms)
        if not state.usage.any() and rows.value_range.magnitude > 0:
            remedy = f"Lower alpha={self.alpha_:.3g}"
            if self.positive_code and self.positive_dict:
                remedy += ", or drop positive_code or positive_dict if X is negative"
            warnings.warn(f"Every code is zero, so the atoms mean nothing. {remedy}.", stacklevel=4)

    def _fitted_problem(self) -> Problem:
        return Problem(float(self.alpha_), self._n_nonzero, self._positive_code)

    def _atoms(self) -> NDArray:
        return fitted_array(self, "components_", (None, self.n_features_in_), finite=True)
