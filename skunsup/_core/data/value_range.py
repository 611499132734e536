"""The range of a table's values, and the refusal of those that a method cannot take."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, stored_values
from skunsup._core.data.conversion import FEW_ENTRIES, is_kernel_input, read_only
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import Compiled, by_type

LARGEST = 1e145  # Sums of squares of such values, and of their inverses, fit in float64.
SAFE_SQUARE = 1e200  # A row whose squared length is less needs no other check.


@dataclass(frozen=True)
class ValueRange:
    """The range of the stored values, NaN apart."""

    low: float
    high: float
    has_missing: bool

    def __add__(self, other: "ValueRange") -> "ValueRange":
        missing = self.has_missing or other.has_missing
        return ValueRange(min(self.low, other.low), max(self.high, other.high), missing)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high, 0.0)

    @property
    def unit(self) -> float:
        """A power of two near the largest magnitude. Dividing by it is exact."""
        return power_of_two_above(self.magnitude) / 2


def power_of_two_above(size: float) -> float:
    return math.ldexp(1.0, math.frexp(size)[1])


class Requirements(NamedTuple):
    """What an estimator asks of the values, and the names for its messages."""

    estimator: str
    columns: list[Hashable] | None
    allow_nan: bool
    non_negative: bool

    def allow(self, found: ValueRange) -> bool:
        least = 0 if self.non_negative else -LARGEST
        is_complete = self.allow_nan or not found.has_missing
        return least <= found.low and found.high <= LARGEST and is_complete


def range_of(values: NDArray) -> ValueRange:
    """Of an array of any real type, found by all the allowed threads."""
    flat = read_only(values.ravel("K"), None if is_kernel_input(values) else np.float64)
    if 0 < len(flat) <= FEW_ENTRIES and not math.isnan(low := float(flat.min())):
        return ValueRange(low, float(flat.max()), False)
    tasks = plan(len(flat), STREAMED, multiple=64)
    parts = np.empty((3, tasks.n_tasks))
    _find_extremes(tasks, flat.view(np.uint8) if flat.dtype == bool else flat, tasks.size, parts)
    lows, highs, missing = parts.tolist()
    return ValueRange(min(lows, default=math.inf), max(highs, default=-math.inf), any(missing))


def block_range(block: Block) -> ValueRange:
    return range_of(stored_values(block))


def is_in_range(values: NDArray, least: float = -LARGEST) -> bool:
    found = range_of(values)
    return least <= found.low and found.high <= LARGEST and not found.has_missing


def checked_block(block: Block, requirements: Requirements) -> Block:
    """The block itself, or an error that names a wrong value and its column."""
    found = block_range(block)
    if requirements.allow(found):
        return block
    values, low = stored_values(block), found.low
    if found.has_missing and not requirements.allow_nan:
        raise ValueError(
            f"Input X contains NaN, in {_column(block, np.isnan(values), requirements)}. "
            f"{requirements.estimator} does not take missing values here: impute them, for "
            "instance with sklearn.impute.SimpleImputer, or drop those rows. In a dense table, "
            "MixtureClustering and metric='gower' take them, and DeflationPCA fills them in."
        )
    if (magnitude := found.magnitude) > LARGEST:
        column = _column(block, np.abs(values) == magnitude, requirements)
        if math.isinf(magnitude):
            raise ValueError(f"Input X contains infinity, in {column}. Replace or drop it.")
        raise ValueError(
            f"Input X contains a value too large to square, {magnitude:.3g} in {column}. "
            f"Rescale X to at most {LARGEST:.0e}."
        )
    raise ValueError(
        f"Negative values in data passed to {requirements.estimator}, such as {low:.3g} in "
        f"{_column(block, values == low, requirements)}. "
        "Shift or clip X so that it is non-negative."
    )


def check_block(block: Block, requirements: Requirements) -> None:
    checked_block(block, requirements)


@parallel_kernel
def _find_extremes(
    start: int, stop: int, thread: int, values: NDArray, size: int, parts: NDArray
) -> None:
    task = start // size
    parts[0, task], parts[1, task], parts[2, task] = _extremes(values, start, stop)


@by_type
def _extremes(values: NDArray, start: int, stop: int) -> Compiled:
    """The least and the greatest value, and whether any is NaN."""

    def of_integers(values: NDArray, start: int, stop: int) -> tuple[int, int, bool]:
        low = high = values[start]
        for i in range(np.uint64(start), np.uint64(stop)):
            low, high = min(low, values[i]), max(high, values[i])
        return low, high, False

    def of_floats(values: NDArray, start: int, stop: int) -> tuple[float, float, bool]:
        like = v.wide(values)
        lows, highs, missing = like + np.inf, like - np.inf, like != like
        left = (stop - start) & (v.lanes(like) - 1)
        for i in range(start, stop - left, v.lanes(like)):
            x = v.load(values, i, like)
            lows, highs, missing = v.minimum(x, lows), v.maximum(x, highs), missing | (x != x)
        x = v.load_first(values, stop - left, left, like)
        missing, x = missing | (x != x), v.where(v.iota(like) < left, x, np.nan)
        return v.smallest(v.minimum(x, lows)), v.largest(v.maximum(x, highs)), v.bits(missing) != 0

    return of_integers if isinstance(values.dtype, types.Integer) else of_floats


def _column(block: Block, offending: NDArray, requirements: Requirements) -> str:
    first = offending.argmax()
    j = block.indices[first] if isinstance(block, Csr) else first % block.shape[1]
    return f"column {j}" if requirements.columns is None else f"column {requirements.columns[j]!r}"
