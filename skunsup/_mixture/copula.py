"""A test for groups that overlap, and so leave no valley for the cluster index to see.

Each column is replaced by its normal scores. A single cloud whose columns are skewed, flat or
discrete, and independent or joined by a Gaussian copula, is then exactly normal.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from skunsup._core.data.rows import LocalRows
from skunsup._mixture.columns import Columns
from skunsup._mixture.driver import fit_mixture
from skunsup._mixture.maximisation import pooled
from skunsup._mixture.model import n_parameters
from skunsup._mixture.problem import Problem

_APART = 3  # Deviations between the means. The two halves of one normal cloud are 2.65 apart.
_PENALTY = 2  # For each parameter, which is twice Akaike's.
_LEAST_WEIGHT = 0.05


def has_two_components(X: NDArray, rng: np.random.RandomState) -> bool:
    """Whether two sizeable components, whose means lie apart, fit much better than one."""
    n, d = X.shape
    if n < 4 * (d + 1):
        return False
    order = np.lexsort((rng.random_sample(X.shape), X), axis=0)  # Ties are broken at random.
    rows = LocalRows(ndtri((order.argsort(axis=0) + 0.5) / n).astype(X.dtype))
    problem = Problem(rows, None, Columns(np.zeros(d), np.ones(d), np.ones(d)), "full", 1e-6)
    one, two = (fit_mixture(problem, k, rng, n_init=3, max_iter=100, tol=1e-3) for k in (1, 2))
    gain = n * (two.log_likelihood - one.log_likelihood)
    n_added = n_parameters("full", 2, d) - n_parameters("full", 1, d)
    weights, (first, second), _ = two.mixture
    if gain < _PENALTY * n_added or two.collapsed.any() or weights.min() < _LEAST_WEIGHT:
        return False
    factors, _ = problem.regulariser.factors(pooled(two.mixture), np.zeros(1, bool))
    return bool(np.linalg.norm(factors[0] @ (first - second)) > _APART)
