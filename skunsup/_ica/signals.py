"""Whitened data, laid out for many passes: one signal to a row, in blocks of samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import Rows, Step
from skunsup._core.linalg.projection import project
from skunsup._core.simd.aligned import aligned_zeros

_BLOCK_ENTRIES = 2**17, 2**20  # Smaller is not worth a thread, and larger leaves the cache.
_N_BLOCKS = 32
_BLOCK_MULTIPLE = 32  # Whole vectors, on any machine.
_SAMPLE_SHARE, _SAMPLE_ENTRIES = 4, 2**22  # A sample is at most a quarter, and a few blocks.
_SAMPLES_PER_SIGNAL, _FEWEST_SAMPLES = 100, 4000


class SignalBlock(NamedTuple):
    matrix: NDArray  # Padded with zeros to whole vectors.
    n_samples: int

    @property
    def values(self) -> NDArray:
        return self.matrix[:, : self.n_samples]


class Projection(NamedTuple):
    """`matrix @ (X - mean).T`, in the precision of `mean`, and then rounded to `dtype`."""

    mean: NDArray
    matrix: NDArray
    dtype: DTypeLike

    def of(self, block: NDArray) -> SignalBlock:
        # With an odd number of vectors in a row, the rows do not compete for places in the cache.
        n_vectors = -(-len(block) // _BLOCK_MULTIPLE) | 1
        padded = aligned_zeros((len(self.matrix), n_vectors * _BLOCK_MULTIPLE), self.dtype)
        signals = SignalBlock(padded, len(block))
        project(block, self.mean, 1.0, self.matrix, signals.values.T)
        return signals


class Signals:
    """The projected rows. They are kept where there is room, and else made on each pass."""

    def __init__(self, rows: Rows, mean: NDArray, matrix: NDArray, dtype: DTypeLike) -> None:
        self.n_signals, self.n_samples = len(matrix), rows.shape[0]
        self._projection = Projection(read_only(mean), read_only(matrix, mean.dtype), dtype)
        self._rows, self._kept = _cut(rows, len(matrix)), None
        if rows.has_room_for(len(matrix), dtype):
            self._kept, self._states = self._rows.keep(self._projection.of), self._rows.states()

    def sum(self, step: Step, *args: Any) -> Any:
        """The sum of `step(signal_block, *args)`."""
        if self._kept is None:
            return self._rows.sum(_on_new, self._projection, step, *args)
        return self._states.sum(step, self._kept, *args)

    def sample(self, rng: np.random.RandomState) -> "Signals | None":
        """Random samples, in memory and white again. None if they would be a poor guide."""
        size = min(self.n_samples // _SAMPLE_SHARE, _SAMPLE_ENTRIES // self._rows.shape[1])
        if size < max(_FEWEST_SAMPLES, _SAMPLES_PER_SIGNAL * self.n_signals, self.n_signals**2):
            return None
        rows = self._rows.take(np.sort(rng.randint(self.n_samples, size=size, dtype=np.int64)))
        mean, matrix, dtype = self._projection
        variances, axes = np.linalg.eigh(Signals(rows, mean, matrix, dtype).sum(_gram) / size)
        if variances[0] < 1 / 4 or variances[-1] > 4:  # Rare events carry some direction.
            return None
        return Signals(rows, mean, axes / np.sqrt(variances) @ axes.T @ matrix, dtype)


def _on_new(block: NDArray, projection: Projection, step: Step, *args: Any) -> Any:
    return step(projection.of(block), *args)


def _cut(rows: Rows, n_signals: int) -> Rows:
    entries = rows.shape[0] * n_signals // _N_BLOCKS
    size = min(max(entries, _BLOCK_ENTRIES[0]), _BLOCK_ENTRIES[1]) // n_signals
    n_blocks = max(1, rows.shape[0] // size)
    return rows.evenly_cut(
        min(-(-rows.shape[0] // n_blocks), 1 + rows.affordable_entries // rows.shape[1])
    )


def _gram(block: SignalBlock) -> NDArray:
    return (block.values @ block.values.T).astype(np.float64)
