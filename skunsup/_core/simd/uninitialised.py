"""Aligned scratch space that is not cleared: one thread would do that while the others wait."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """As `np.empty`, starting on a cache line."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % 64)
