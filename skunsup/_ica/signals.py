"""Whitened data, laid out for many passes: one signal to a row, in blocks of samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.products import padded_zeros
from skunsup._core.rows import Rows, Step
from skunsup._core.threads import parallel_sum

_SAMPLE_SHARE, _SAMPLE_ENTRIES = 8, 2**22  # A sample is at most an eighth, and a few blocks.
_SAMPLES_PER_SIGNAL, _FEWEST_SAMPLES = 100, 4000


class SignalBlock(NamedTuple):
    padded: NDArray  # Of shape (n_signals, at least n_samples), with zeros after the samples.
    n_samples: int


def project(block: NDArray, mean: NDArray, matrix: NDArray, dtype: DTypeLike) -> SignalBlock:
    """`matrix @ (block - mean).T`, rounded to `dtype` only at the end."""
    padded = padded_zeros(len(matrix), len(block), dtype)
    padded[:, : len(block)] = matrix @ (block - mean).T
    return SignalBlock(padded, len(block))


class Signals:
    """The projected rows. They are kept if the table is in memory, and else made on each pass."""

    def __init__(self, rows: Rows, mean: NDArray, matrix: NDArray, dtype: DTypeLike) -> None:
        self.n_signals, self.n_samples = len(matrix), rows.shape[0]
        self._rows = rows
        self._projection = mean.astype(rows.dtype), matrix.astype(rows.dtype), dtype
        self._kept = rows.collect(project, *self._projection) if rows.in_memory else None

    def sum(self, step: Step, *args: Any) -> Any:
        """The sum of `step(signal_block, *args)`."""
        if self._kept is None:
            return self._rows.sum(_on_projected, self._projection, step, *args)
        return parallel_sum(lambda block: step(block, *args), self._kept)

    def sample(self, rng: np.random.RandomState) -> "Signals | None":
        """Random samples, in memory and white again. None if they would be a poor guide."""
        size = min(self.n_samples // _SAMPLE_SHARE, _SAMPLE_ENTRIES // self._rows.shape[1])
        if size < max(_SAMPLES_PER_SIGNAL * self.n_signals, _FEWEST_SAMPLES):
            return None
        rows = self._rows.take(np.sort(rng.randint(self.n_samples, size=size, dtype=np.int64)))
        mean, matrix, dtype = self._projection
        variances, axes = np.linalg.eigh(Signals(rows, mean, matrix, dtype).sum(_gram) / size)
        if variances[0] < 1 / 4 or variances[-1] > 4:  # Rare events carry some direction.
            return None
        return Signals(rows, mean, axes / np.sqrt(variances) @ axes.T @ matrix, dtype)


def _on_projected(block: NDArray, projection: Any, step: Step, *args: Any) -> Any:
    return step(project(block, *projection), *args)


def _gram(block: SignalBlock) -> NDArray:
    return (block.padded @ block.padded.T).astype(np.float64)
