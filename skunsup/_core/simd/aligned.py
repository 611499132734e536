"""Arrays that start on a cache line. A vector that straddles two lines loads at half speed."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike, NDArray


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    return _within(np.zeros(_n_bytes(shape, dtype), np.uint8), shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """For scratch space, which one thread would otherwise clear while the others wait."""
    return _within(np.empty(_n_bytes(shape, dtype), np.uint8), shape, dtype)


def _n_bytes(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize + 64


def _within(buffer: NDArray, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # Quicker than NumPy's ways.
    return np.ndarray(shape, dtype, buffer, -address % 64)
