"""The range of a table's values, and the refusal of those that a method cannot take."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import FLOATS, Block, Csr, stored_values
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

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
    columns: Any
    allow_nan: bool
    non_negative: bool

    def allow(self, low: float, high: float, has_missing: bool) -> bool:
        least = 0 if self.non_negative else -LARGEST
        return least <= low and high <= LARGEST and (self.allow_nan or not has_missing)


def block_range(block: Block) -> ValueRange:
    return ValueRange(*_extremes(stored_values(block).ravel()))


def is_in_range(values: NDArray, least: float = -LARGEST) -> bool:
    floats = values.ravel() if values.dtype in FLOATS else values.astype(np.float64).ravel()
    low, high, has_missing = _extremes(floats)
    return least <= low and high <= LARGEST and not has_missing


def checked_block(block: Block, requirements: Requirements) -> Block:
    values = stored_values(block)
    low, high, has_missing = _extremes(values.ravel())
    if requirements.allow(low, high, has_missing):
        return block
    if has_missing and not requirements.allow_nan:
        raise ValueError(
            f"Input X contains NaN, in {_column(block, np.isnan(values), requirements)}. "
            f"{requirements.estimator} does not take missing values here: impute them, for "
            "instance with sklearn.impute.SimpleImputer, or drop those rows."
        )
    if (magnitude := max(-low, high)) > LARGEST:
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


@kernel
def _extremes(values: NDArray) -> tuple[float, float, bool]:
    like = v.wide(values)
    lows, highs, missing = like + np.inf, like - np.inf, like != like
    whole = len(values) & -v.lanes(like)
    for start in range(0, whole, v.lanes(like)):
        x = v.load(values, start, like)
        lows, highs, missing = v.minimum(x, lows), v.maximum(x, highs), missing | (x != x)
    left = len(values) - whole
    x = v.load_first(values, whole, left, like)
    missing, x = missing | (x != x), v.where(v.iota(like) < left, x, np.nan)
    return v.smallest(v.minimum(x, lows)), v.largest(v.maximum(x, highs)), v.bits(missing) != 0


def _column(block: Block, offending: Any, requirements: Requirements) -> str:
    first = offending.argmax()
    j = block.indices[first] if isinstance(block, Csr) else first % block.shape[1]
    return f"column {j}" if requirements.columns is None else f"column {requirements.columns[j]!r}"
