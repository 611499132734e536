"""Tables that are read from disk by slicing: h5py and zarr arrays, and AnnData's backed `X`."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table, stack_rows
from skunsup._core.data.csr import canonical_csr
from skunsup._core.data.memory import check_room

_PAGE_ENTRIES = 2**21
_MOST_PAGE_ENTRIES = 2**25  # Chunks that hold whole columns would make the table one page.
_CACHED_PAGES = 3  # Threads take blocks in order, so they are never far apart.


def is_stored(X: object) -> bool:
    """Subclasses of NumPy's and SciPy's arrays, such as AnnData's views, are in memory."""
    if isinstance(X, np.ndarray) or sparse.issparse(X) or not hasattr(type(X), "dtype"):
        return False
    return any(c.__module__.split(".")[0] in ("h5py", "zarr", "anndata") for c in type(X).__mro__)


class StoredTable:
    """It reads pages of whole chunks and keeps the last few, since to read one row of a chunk
    decompresses all of it.
    """

    def __init__(self, source: Any) -> None:
        self.shape: tuple[int, int] = source.shape
        self.dtype = np.dtype(source.dtype)
        if len(self.shape) != 2 or 0 in self.shape or self.dtype.kind not in "biuf":
            raise ValueError(
                f"X is an array on disk of shape {self.shape} and type {self.dtype}. Expected a 2D "
                "array of real numbers, with at least one row and one column."
            )
        n_rows, n_columns = self.shape
        self.is_sparse = hasattr(source, "format")
        self.size = source.group["data"].shape[0] if self.is_sparse else n_rows * n_columns
        row_entries = 1 + self.size // n_rows
        chunk_rows = (getattr(source, "chunks", None) or (1,))[0]
        page_rows = chunk_rows * max(_PAGE_ENTRIES // (chunk_rows * row_entries), 1)
        self._page_rows = min(page_rows, 1 + _MOST_PAGE_ENTRIES // row_entries)
        self._source, self._lock = source, threading.Lock()
        read = functools.partial(_read_page, source, self._page_rows)
        self._cached_page = functools.lru_cache(_CACHED_PAGES)(read)

    def __getitem__(self, rows: slice | NDArray) -> Table:
        """Consecutive rows, or those with these indices, in memory."""
        size = self._page_rows
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            firsts = range(start - start % size, stop, size)
            return stack_rows([self._page(a)[max(start - a, 0) : stop - a] for a in firsts])
        order = np.argsort(rows, kind="stable")
        ascending = np.asarray(rows, np.intp)[order]
        by_page = np.split(ascending, 1 + np.flatnonzero(np.diff(ascending // size)))
        parts = [self._page(own.max(initial=0) // size * size)[own % size] for own in by_page]
        return stack_rows(parts)[order.argsort()]

    def astype(self, dtype: DTypeLike) -> Table:
        """The whole table, in memory."""
        entry_bytes = self.dtype.itemsize + 4 * self.is_sparse
        remedy = "Pass a sample of its rows, or reduce it first with DeflationPCA."
        check_room(self.size * entry_bytes, f"To load X, of shape {self.shape},", remedy)
        return _read_page(self._source, self.shape[0], 0).astype(dtype, copy=False)

    def _page(self, first_row: int) -> Table:
        with self._lock:  # Or threads that want the same page would each read it.
            return self._cached_page(int(first_row))


def _read_page(source: Any, n_rows: int, first_row: int) -> Table:
    page = source[first_row : min(first_row + n_rows, source.shape[0])]
    return canonical_csr(page) if sparse.issparse(page) else page
