"""Which eigenvalues the arithmetic has resolved. Each is judged against its own size."""

from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

EPS = float(np.finfo(np.float64).eps)

Values = TypeVar("Values", float, NDArray)


def full_precision(eps: float) -> float:
    """The relative residual that counts as exact: 2e-12 for float64 data, and 6e-6 for float32."""
    return eps**0.75


def allowed_error(tol: float) -> float:
    """For a bound on a value's relative error. It is above `tol`, as bounds are rarely reached."""
    return tol**0.8


def resolved(values: Values, errors: Values, tol: float) -> NDArray:
    """Whether these bounds on their errors are small enough."""
    return np.less(errors, allowed_error(tol) * values)


def rounding_errors(values: NDArray, sizes: NDArray, dtype: DTypeLike) -> NDArray:
    """Of a Gram matrix's leading eigenvalues, each a sum in `dtype` of terms with these `sizes`.

    LAPACK adds an error in proportion to the largest.
    """
    return float(np.finfo(dtype).eps) * sizes + EPS * np.abs(values).max()


def n_leading(conditions: NDArray) -> int:
    """How many hold before the first that fails."""
    return len(conditions) if conditions.all() else int(conditions.argmin())
