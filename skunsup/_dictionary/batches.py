"""Which rows each step learns from."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.gather import gather
from skunsup._core.data.rows import Rows

_STEADY_ROWS, _STEADY_ROWS_PER_ATOM, _MAX_GROWTH = 1024, 4, 16
_LONGEST_SPARSE_ROW = 512
_ORDERED_AT_ONCE = 2**16  # Rows.
_SHIFTS = 4099  # A prime, so that their period is unlikely to be one of the table's.
_FETCHED_ENTRIES = 2**23  # A file or a Dask array of this size is simply brought into memory.
_SAMPLE_ENTRIES, _SAMPLE_ROWS, _SAMPLE_ROWS_PER_ATOM = 2**22, (2**11, 2**16), 32


class Part(NamedTuple):
    """One row from every run of consecutive rows. Each block can work out its own."""

    run_length: int
    places: NDArray  # In the first runs. Later runs repeat them.

    def between(self, start: int, stop: int) -> NDArray:
        runs = np.arange(start // self.run_length, -(-stop // self.run_length))
        indices = runs * self.run_length + self.places[runs % len(self.places)]
        return indices[(start <= indices) & (indices < stop)]


def random_parts(n_parts: int, rng: Generator) -> Iterator[Part]:
    """Together they have each row once, and each is well mixed however the rows are sorted."""
    shifts = rng.integers(n_parts, size=_SHIFTS)
    return (Part(n_parts, (shifts + turn) % n_parts) for turn in range(n_parts))


class Batches:
    """Rows in memory come as indices, epoch after epoch, and all others as a `Part`."""

    def __init__(self, rows: Rows, rng: Generator) -> None:
        self.rows, self.n_rows, self._rng = rows, rows.shape[0], rng
        self._orders, self._waiting = self._endless_orders(), np.arange(0)

    def draw(self, size: int) -> NDArray | Part:
        """The next rows. A batch of `n_rows` has each row once."""
        if not self.rows.in_memory:
            return next(random_parts(round(self.n_rows / size), self._rng))
        if size == self.n_rows:
            return np.arange(size)
        while len(self._waiting) < size:
            self._waiting = np.append(self._waiting, next(self._orders))
        indices, self._waiting = self._waiting[:size], self._waiting[size:]
        return indices

    def _endless_orders(self) -> Iterator[NDArray]:
        if self.n_rows <= _ORDERED_AT_ONCE:  # Shuffling is serial, and once is as good as often.
            yield from repeat(self._rng.permutation(self.n_rows))
        while True:
            for part in random_parts(-(-self.n_rows // _ORDERED_AT_ONCE), self._rng):
                yield self._rng.permutation(part.between(0, self.n_rows))


def steady_size(rows: Rows, n_atoms: int) -> int:
    """A batch that is large enough for a round's gain to be measured."""
    return min(max(_STEADY_ROWS, _STEADY_ROWS_PER_ATOM * n_atoms), rows.shape[0])


def batch_sizes(rows: Rows, steady: int, first: int | None) -> Iterator[int]:
    """For each round. They double up to the steady size, and then grow by that much."""
    size = first or steady
    largest = min(max(size, _MAX_GROWTH * steady), rows.shape[0])
    while True:
        yield min(size, largest) if rows.in_memory else largest
        size += min(size, steady)


def random_rows(rows: Rows, size: int, rng: Generator, dtype: DTypeLike | None = None) -> Block:
    """At most so many distinct rows."""
    return gather(rows, _random_indices(rows, size, rng), dtype or rows.dtype)


def rows_in_memory(rows: Rows, n_atoms: int, rng: Generator) -> Rows:
    """Rows for small batches: all of them, or a bounded sample of a large file or Dask array."""
    if rows.in_memory:
        return rows
    if rows.shape[0] <= rows_within(rows, _FETCHED_ENTRIES):
        return rows.take(np.arange(rows.shape[0]))
    size = int(np.clip(rows_within(rows, _SAMPLE_ENTRIES), *_SAMPLE_ROWS))
    return rows.take(_random_indices(rows, max(size, _SAMPLE_ROWS_PER_ATOM * n_atoms), rng))


def rows_within(rows: Rows, n_entries: int, row_entries: int = 0) -> int:
    """How many rows hold about so many entries, with `row_entries` more for each."""
    width = rows.n_entries // rows.shape[0] + 1
    if rows.is_sparse:  # Dask counts all the entries of sparse rows.
        width = min(width, _LONGEST_SPARSE_ROW)
    return max(n_entries // (width + row_entries), 1)


def _random_indices(rows: Rows, size: int, rng: Generator) -> NDArray:
    return np.sort(rng.choice(rows.shape[0], min(size, rows.shape[0]), replace=False))
