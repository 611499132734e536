"""Rows in a random order, epoch after epoch, wherever they are stored."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from skunsup._core.rows import Rows

_MIN_ROWS = 48
_GROUPS = 2**16
_POOL_ENTRIES = 2**23  # Fetched at once from a file or a cluster.

Piece = tuple[Rows, NDArray]  # Rows in memory, and the indices of some of them.


class Batches:
    """The order depends on the number of rows and the seed, and not on the container."""

    _waiting: NDArray  # The places in the pool of the rows to come.

    def __init__(self, rows: Rows, rng: Generator) -> None:
        (self.n_rows, self.n_features), self.n_drawn = rows.shape, 0
        self._pool_rows = rows_within(rows, _POOL_ENTRIES)
        if not rows.in_memory and self.n_rows <= self._pool_rows:
            rows = rows.take(np.arange(self.n_rows))
        self._rows, self._rng = rows, rng
        self._start_epoch()

    def draw(self, size: int) -> Iterator[Piece]:
        """The next rows, in one or more pieces. A batch of `n_rows` has each row once."""
        if size == self.n_rows:
            self._start_epoch()
        while size > 0:
            if not len(self._waiting):
                self._pool, self._waiting = next(self._pools)
            indices, self._waiting = self._waiting[:size], self._waiting[size:]
            self.n_drawn, size = self.n_drawn + len(indices), size - len(indices)
            yield self._pool, indices

    def sample(self, size: int) -> Any:
        """Distinct rows as one block, apart from the epochs."""
        indices = self._rng.choice(self.n_rows, min(size, self.n_rows), replace=False)
        return self._rows.take(np.sort(indices)).whole()

    def _start_epoch(self) -> None:
        self._pools = self._fetch(_shuffled(self.n_rows, self._rng))
        self._pool, self._waiting = self._rows, np.arange(0)

    def _fetch(self, orders: Iterator[NDArray]) -> Iterator[Piece]:
        for order in orders:
            if self._rows.in_memory:
                yield self._rows, order
                continue
            for start in range(0, len(order), self._pool_rows):
                wanted, places = np.unique(order[start:][: self._pool_rows], return_inverse=True)
                yield self._rows.take(wanted), places


def rows_within(rows: Rows, n_entries: int) -> int:
    """How many rows store about so many entries. Dask does not know that of sparse rows."""
    width = rows.n_entries // rows.shape[0] + 1
    return max(n_entries // (min(width, 512) if rows.is_sparse else width), _MIN_ROWS)


def _shuffled(n_rows: int, rng: Generator) -> Iterator[NDArray]:
    """Endless permutations in bounded memory: each part has one row from every group of rows."""
    length = -(-n_rows // _GROUPS)
    starts = np.arange(0, n_rows, length)
    while True:
        shifts = rng.integers(length, size=len(starts))
        for turn in range(length):
            part = starts + (shifts + turn) % length
            yield rng.permutation(part[part < n_rows])
