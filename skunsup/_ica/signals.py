"""Whitened data, laid out for many passes: one signal to a row, in blocks of samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import read_only
from skunsup._core.products import aligned_zeros
from skunsup._core.rows import Rows, Step
from skunsup._core.slabs import project
from skunsup._core.threads import parallel_sum

_BLOCK_ENTRIES = 2**17, 2**20  # Smaller is not worth a thread, and larger leaves the cache.
_N_BLOCKS = 32
_BLOCK_MULTIPLE = 32  # Whole vectors, on any machine.
_SAMPLE_SHARE, _SAMPLE_ENTRIES = 4, 2**22  # A sample is at most a quarter, and a few blocks.
_SAMPLES_PER_SIGNAL, _FEWEST_SAMPLES = 100, 4000


class SignalBlock(NamedTuple):
    """Some columns of a matrix. They are whole vectors, or else zeros follow them."""

    matrix: NDArray
    start: int
    stop: int

    @property
    def values(self) -> NDArray:
        return self.matrix[:, self.start : self.stop]


class Projection(NamedTuple):
    """`matrix @ (X - mean).T`, in the precision of X, and then rounded to `dtype`."""

    mean: NDArray
    matrix: NDArray
    dtype: DTypeLike

    def zeros(self, n_samples: int) -> NDArray:
        # With an odd number of vectors in a row, the rows do not compete for places in the cache.
        n_vectors = -(-n_samples // _BLOCK_MULTIPLE) | 1
        return aligned_zeros((len(self.matrix), n_vectors * _BLOCK_MULTIPLE), self.dtype)


class Signals:
    """The projected rows. They are kept where there is room, and else made on each pass."""

    def __init__(self, rows: Rows, mean: NDArray, matrix: NDArray, dtype: DTypeLike) -> None:
        self.n_signals, self.n_samples = len(matrix), rows.shape[0]
        self._rows = rows
        self._projection = Projection(
            read_only(mean, rows.dtype), read_only(matrix, rows.dtype), dtype
        )
        if rows.in_memory:
            kept = self._projection.zeros(self.n_samples)
            rows.sum(_project, self._projection, kept, rows.starts())
            self._blocks = _cut(kept, self.n_samples)
        else:
            projected = rows.derive(
                _projected_rows, self._projection, width=len(matrix), dtype=dtype
            )
            self._projected = projected.held()

    def sum(self, step: Step, *args: Any) -> Any:
        """The sum of `step(signal_block, *args)`."""
        if self._rows.in_memory:
            return parallel_sum(lambda block: step(block, *args), self._blocks)
        return self._projected.sum(_as_signals, self._projection, step, *args)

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


def _project(block: NDArray, projection: Projection, out: NDArray, start: int) -> None:
    project(block, projection.mean, 1.0, projection.matrix, out[:, start : start + len(block)].T)


def _projected_rows(block: NDArray, projection: Projection) -> NDArray:
    out = np.empty((len(block), len(projection.matrix)), projection.dtype)
    project(block, projection.mean, 1.0, projection.matrix, out)
    return out


def _as_signals(block: NDArray, projection: Projection, step: Step, *args: Any) -> Any:
    signals = projection.zeros(len(block))
    signals[:, : len(block)] = block.T
    return step(SignalBlock(signals, 0, len(block)), *args)


def _cut(matrix: NDArray, n_samples: int) -> list[SignalBlock]:
    entries = min(max(matrix.size // _N_BLOCKS, _BLOCK_ENTRIES[0]), _BLOCK_ENTRIES[1])
    n_blocks = max(1, matrix.size // entries)
    n_blocks += n_blocks % 2 if n_blocks > 1 else 0
    size = -(-n_samples // (n_blocks * _BLOCK_MULTIPLE)) * _BLOCK_MULTIPLE
    return [SignalBlock(matrix, t, min(t + size, n_samples)) for t in range(0, n_samples, size)]


def _gram(block: SignalBlock) -> NDArray:
    return (block.values @ block.values.T).astype(np.float64)
