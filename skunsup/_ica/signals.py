"""Whitened data, laid out for many passes: one signal to a row, with the samples along it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.gather import gather
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows, Step
from skunsup._core.linalg.projection import project
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import sum_over_ranges
from skunsup._core.simd.aligned import aligned_empty

PADDING = 32  # Samples that make whole vectors on any processor.
_SPAN_ENTRIES = 2**20
_SOLVER_MATRICES = 40  # Of n_signals x n_signals.
_SAMPLE_SHARE, _SAMPLE_ENTRIES = 4, 2**22  # A sample is at most a quarter, and a block.
_SAMPLES_PER_SIGNAL, _FEWEST_SAMPLES = 100, 4000


class SignalBlock(NamedTuple):
    matrix: NDArray  # Padded with zeros.
    n_samples: int

    def sum_over_spans(self, function: Callable[[NDArray], Any]) -> Any:
        """The sum of a NumPy function of `matrix[:, start:stop]`, on all the allowed threads."""
        n_signals = len(self.matrix)
        cost = n_signals * (SCALAR + MULTIPLY_ADD * n_signals)
        overhead, most = 8 * PYTHON_CALL + SCALAR * n_signals**2, _SPAN_ENTRIES // n_signals
        size = plan(self.n_samples, cost, overhead=overhead, most=max(most, 4 * n_signals)).size
        return sum_over_ranges(lambda a, b: function(self.matrix[:, a:b]), self.n_samples, size)


class Projection(NamedTuple):
    """`matrix @ (X - mean).T`, in the precision of `mean`, and then rounded to `dtype`."""

    mean: NDArray
    matrix: NDArray
    dtype: DTypeLike

    def of(self, block: NDArray) -> SignalBlock:
        # With an odd number of vectors in a row, the rows do not compete for places in the cache.
        n_vectors = -(-len(block) // PADDING) | 1
        padded = aligned_empty((len(self.matrix), n_vectors * PADDING), self.dtype)
        project(block, self.mean, 1.0, self.matrix, padded[:, : len(block)].T)
        padded[:, len(block) :] = 0  # Any earlier, one thread would take all the page faults.
        return SignalBlock(padded, len(block))


class Signals:
    """The projected rows. They are kept where there is room, and else made on each pass."""

    def __init__(self, rows: Rows, mean: NDArray, matrix: NDArray, dtype: DTypeLike) -> None:
        self.n_signals, self.n_samples, self.dtype = len(matrix), rows.shape[0], np.dtype(dtype)
        self._projection = Projection(read_only(mean), read_only(matrix, mean.dtype), dtype)
        length = _SOLVER_MATRICES * self.n_signals + self.n_samples * rows.in_memory
        check_room(
            self.n_signals * length * self.dtype.itemsize,
            f"Separating {self.n_signals:,} sources of {self.n_samples:,} samples",
            "Lower n_components, or pass X as a memory map.",
        )
        is_kept = rows.has_room_for(self.n_signals, dtype)
        self._rows = rows.in_large_blocks(row_entries=0 if is_kept else self.n_signals)
        self._kept = self._rows.keep(self._projection.of) if is_kept else None
        self._states = self._rows.states()

    def sum(self, step: Step, *args: Any) -> Any:
        """The sum of `step(signal_block, *args)`."""
        if self._kept is None:
            return self._rows.sum(_on_projection, self._projection, step, *args)
        return self._states.sum(step, self._kept, *args)

    def sample(self, rng: np.random.RandomState) -> "Signals | None":
        """Random samples, in memory and white again. None if they would be a poor guide."""
        size = min(self.n_samples // _SAMPLE_SHARE, _SAMPLE_ENTRIES // self._rows.shape[1])
        if size < max(_FEWEST_SAMPLES, _SAMPLES_PER_SIGNAL * self.n_signals, self.n_signals**2):
            return None
        indices = np.sort(rng.randint(self.n_samples, size=size, dtype=np.int64))
        rows = LocalRows(gather(self._rows, indices, self._rows.dtype))
        mean, matrix, dtype = self._projection
        variances, axes = np.linalg.eigh(Signals(rows, mean, matrix, dtype).sum(_gram) / size)
        if variances[0] < 1 / 4 or variances[-1] > 4:  # Rare events carry some direction.
            return None
        return Signals(rows, mean, axes / np.sqrt(variances) @ axes.T @ matrix, dtype)


def _on_projection(block: NDArray, projection: Projection, step: Step, *args: Any) -> Any:
    return step(projection.of(block), *args)


def _gram(block: SignalBlock) -> NDArray:
    return block.sum_over_spans(lambda Z: (Z @ Z.T).astype(np.float64))
