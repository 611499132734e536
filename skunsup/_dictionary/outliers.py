"""Gross outliers, of which one could raise the penalty, take an atom and hold back the others.

They are scaled down, not dropped, so that a pattern which recurs in them is still learned.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_block, as_table, with_values
from skunsup._core.data.moments import Moments, block_moments
from skunsup._core.data.rows import Rows
from skunsup._dictionary.batches import random_rows

GROSS = 20  # A gross row peaks at so many times what 98% of the rows stay below.
_SAMPLE_ROWS = 512
_FEW_ROWS = 50  # They have no 98th percentile.
_PEAK_PER_LENGTH = 3


class Tamed(NamedTuple):
    rows: Rows
    in_memory: Rows
    moments: Moments  # Without gross rows, nor blank ones if those are enough to lower the penalty.
    magnitude: float  # No entry of `rows` is larger.


def tame_outliers(rows: Rows, in_memory: Rows) -> Tamed:
    """Scale gross rows down to the peak of a large ordinary one."""
    magnitude = rows.value_range.magnitude
    sample = _peaks(random_rows(in_memory, _SAMPLE_ROWS, np.random.default_rng(0)))
    peaks = np.sort(sample[sample > 0])
    usual = float(peaks[(len(peaks) - 1) * 49 // 50]) if len(peaks) else magnitude
    limit = GROSS * usual
    if magnitude > limit or 0 < len(peaks) < 0.9 * len(sample):
        moments = rows.planned().sum(_moments_below, limit)
    else:
        moments = rows.in_large_blocks().sum(block_moments)
    if magnitude > limit:
        rows, in_memory = (table.derive(_scale_down, limit, usual) for table in (rows, in_memory))
    return Tamed(rows, in_memory, moments, min(magnitude, limit))


def limit_by_history(rows: Rows, earlier: Moments | None) -> Rows:
    """A chunk of a few rows cannot show what is usual, so the earlier rows set a limit.

    Limited rows count in the moments, so the limit soon follows a stream that has become louder.
    """
    if earlier is None or rows.shape[0] >= _FEW_ROWS:
        return rows
    limit = _PEAK_PER_LENGTH * typical_length(earlier)
    if 0 < limit < rows.value_range.magnitude:
        return rows.derive(_scale_down, limit, limit)
    return rows


def typical_length(moments: Moments) -> float:
    """The root of the rows' mean squared length."""
    return math.sqrt(np.sum(moments.squares / moments.count + moments.mean**2))


def _scale_down(block: Block, limit: float, target: float) -> Block:
    peaks = _peaks(block)
    if not (peaks > limit).any():
        return block
    factors = np.where(peaks > limit, target / np.maximum(peaks, limit), 1)
    if isinstance(block, Csr):
        values = block.data * np.repeat(factors, np.diff(block.indptr))
    else:
        values = block * factors[:, None]
    return with_values(block, values.astype(block.dtype))


def _moments_below(block: Block, limit: float) -> Moments | None:
    peaks = _peaks(block)
    kept = as_table(block)[(peaks > 0) & (peaks <= limit)]
    return block_moments(as_block(kept)) if kept.shape[0] else None


def _peaks(block: Block) -> NDArray:
    peaks = abs(as_table(block)).max(axis=1)
    return (peaks.toarray().ravel() if isinstance(block, Csr) else peaks).astype(np.float64)
