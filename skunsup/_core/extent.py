"""The range of a table's values, and the refusal of those that a method cannot take."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skunsup._core.blocks import Block, Csr, stored_values

LARGEST = 1e145  # Sums of squares of such values, and of their inverses, fit in float64.


@dataclass(frozen=True)
class Extent:
    """The range of the stored values, NaN apart."""

    low: float
    high: float
    has_missing: bool

    def __add__(self, other: "Extent") -> "Extent":
        missing = self.has_missing or other.has_missing
        return Extent(min(self.low, other.low), max(self.high, other.high), missing)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high, 0.0)

    @property
    def unit(self) -> float:
        """A power of two near the largest magnitude. Dividing by it is exact."""
        return math.ldexp(0.5, math.frexp(self.magnitude)[1])


class Demands(NamedTuple):
    """What an estimator asks of the values, and the names for its messages."""

    estimator: str
    columns: Any
    allow_nan: bool
    non_negative: bool


def checked_extent(block: Block, demands: Demands) -> Extent:
    values = stored_values(block)
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    has_missing = math.isnan(low)
    if has_missing:
        if not demands.allow_nan:
            raise ValueError(
                f"Input X contains NaN, in {_column(block, np.isnan(values), demands)}. "
                f"{demands.estimator} does not take missing values here: impute them, for "
                "instance with sklearn.impute.SimpleImputer, or drop those rows."
            )
        low = float(np.fmin.reduce(values, axis=None, initial=np.inf))
        high = float(np.fmax.reduce(values, axis=None, initial=-np.inf))
    extent = Extent(low, high, has_missing)
    if extent.magnitude > LARGEST:
        column = _column(block, np.abs(values) == extent.magnitude, demands)
        if math.isinf(extent.magnitude):
            raise ValueError(f"Input X contains infinity, in {column}. Replace or drop it.")
        raise ValueError(
            f"Input X contains a value too large to square, {extent.magnitude:.3g} in {column}. "
            f"Rescale X to at most {LARGEST:.0e}."
        )
    if demands.non_negative and low < 0:
        raise ValueError(
            f"Negative values in data passed to {demands.estimator}, such as {low:.3g} in "
            f"{_column(block, values == low, demands)}. Shift or clip X so that it is non-negative."
        )
    return extent


def checked_block(block: Block, demands: Demands) -> Block:
    values = stored_values(block).ravel()
    # A sum of squares in range vouches for every value, in one pass where the extent takes two.
    with np.errstate(all="ignore"):
        in_range = float(values.dot(values)) < LARGEST**2
    if not in_range or (demands.non_negative and values.min(initial=0) < 0):
        checked_extent(block, demands)
    return block


def _column(block: Block, offending: Any, demands: Demands) -> str:
    first = offending.argmax()
    j = block.indices[first] if isinstance(block, Csr) else first % block.shape[1]
    return f"column {j}" if demands.columns is None else f"column {demands.columns[j]!r}"
