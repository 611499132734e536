"""Copies of dense rows that their owner may write to."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.gather import gather
from skunsup._core.data.rows import LocalRows


def copy_rows(X: NDArray, dtype: DTypeLike, rows: NDArray | None = None) -> NDArray:
    """`X[rows]`, or all of X, as a new C-ordered array. All the allowed threads share the work."""
    copied = gather(LocalRows(X, dtype), np.arange(len(X)) if rows is None else rows, dtype)
    copied.setflags(write=True)
    return copied
