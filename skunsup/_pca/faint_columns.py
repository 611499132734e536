"""An axis's entries in columns that are far smaller than its scores.

The solvers leave an error of the same size in every entry, which swamps these. Their correlations
with the scores, and so `loadings_`, would be noise.
"""

import numpy as np

from skunsup._pca.operators import Tall
from skunsup._pca.rounding import full_precision
from skunsup._pca.spectrum import Budget, Pairs

_SWAMPED, _SLIGHT = 1e-9, 1e-3  # A column's length over that of the scores.


def correct_faint_columns(pairs: Pairs, tall: Tall, dtype: np.dtype, budget: Budget) -> None:
    """Take them from G v / lambda, whose errors go with each column. `dtype` is the solver's."""
    (values, V), lengths = pairs, tall.column_lengths
    precision = full_precision(float(np.finfo(dtype).eps))
    is_swamped = (lengths > 0) & (lengths < max(precision, _SWAMPED) * np.sqrt(np.abs(values[0])))
    if budget.ran_out or not is_swamped.any():
        return
    image, square = tall.products(V.T)
    budget.count_pass()
    squares = square.diagonal()[:, None]
    stepped = image.T / np.where(squares > 0, squares, np.inf)
    is_faint = lengths < _SLIGHT * np.sqrt(squares)
    most = 10 * full_precision(float(np.finfo(tall.rows.dtype).eps))  # More is not rounding.
    np.copyto(V, stepped, where=is_faint & (np.abs(stepped - V) < most))
