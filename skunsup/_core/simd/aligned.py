"""Arrays that start on a cache line."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike, NDArray


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Zeros that start on a cache line. A vector that straddles two lines loads at half speed."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # Quicker than NumPy's ways.
    return np.ndarray(shape, dtype, buffer, -address % 64)
