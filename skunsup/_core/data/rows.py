"""The one operation that drivers are written against: apply a step to each block of rows.

A step is a function `step(block, *args)`. To run on a Dask worker it must pickle, and
change nothing but the state that `update` hands it. Wherever an argument is a `PerBlock`, the
step receives its own block's part.
"""

import functools
import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Table, as_block, cut_block
from skunsup._core.data.conversion import is_kernel_input
from skunsup._core.data.stored import StoredTable
from skunsup._core.data.value_range import ValueRange, block_range, checked_block, range_of
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import add, parallel_map, parallel_sum

Step = Callable[..., Any]

_BLOCK_ENTRIES = 2**20  # A larger block leaves one core's cache.
_LARGE_BLOCK_ENTRIES = 2**22  # Of a block that all threads share.
_ROW_MULTIPLE = 48  # Whole tiles and whole vectors.


@dataclass
class PerBlock:
    """Values that stay with their blocks. They fit only rows that are cut in the same way."""

    parts: list[Any]


class Derivation(NamedTuple):
    """The arguments of one call of `Rows.derive`."""

    step: Step
    args: tuple[Any, ...]
    width: int | None
    dtype: DTypeLike | None


class Rows(ABC):
    """A table, wherever it is stored, as read-only blocks of float32 or float64."""

    table: Table  # Or a StoredTable, or a Dask array.
    shape: tuple[int, int]
    dtype: np.dtype
    is_sparse: bool
    n_entries: int  # That the input stores. Of sparse Dask chunks, all are counted.
    block_rows: int
    in_memory: bool  # False for tables on disk and Dask arrays.
    _derivations: tuple[Derivation, ...] = ()
    _held: list[Block] | None = None
    _in_turn = False  # Whether the blocks are visited one after another, each with all threads.
    _row_entries = 0  # As given to `in_large_blocks`.

    @cached_property
    def value_range(self) -> ValueRange:
        return self._find_range()

    @abstractmethod
    def sum(self, step: Step, *args: Any) -> Any:
        """The sum of the steps' small results, in block order (see `threads.add`)."""

    @abstractmethod
    def keep(self, step: Step, *args: Any) -> PerBlock:
        """The steps' results, left with their blocks."""

    @abstractmethod
    def update(self, step: Step, state: PerBlock, *args: Any) -> Any:
        """Like `sum`, for a `step(block, state, *args)` that writes into its state's arrays."""

    @abstractmethod
    def apply(self, function: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        """A result of shape `(n_rows, *tail)` from `function(local_rows, *args)`.

        For a Dask array it is lazy, with one call per chunk.
        """

    @abstractmethod
    def split(self, values: Any) -> PerBlock:
        """An array with one entry per row, as each block's part."""

    @abstractmethod
    def starts(self) -> PerBlock:
        """The index of each block's first row."""

    @abstractmethod
    def take(self, indices: NDArray) -> "LocalRows":
        """These rows, brought into memory."""

    def derive(
        self, step: Step, *args: Any, width: int | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """Rows whose blocks are `step(block, *args)`, made on each use. It acts row by row."""
        derived = self._with(
            shape=(self.shape[0], width or self.shape[1]),
            dtype=np.dtype(dtype or self.dtype),
            _derivations=(*self._derivations, Derivation(step, args, width, dtype)),
        )
        vars(derived).pop("value_range", None)
        return derived

    def recut(self, block_rows: int) -> Self:
        """The same rows in blocks of another size, which must not depend on the thread count."""
        return self._with(block_rows=max(1, block_rows), _in_turn=False)

    def planned(self, row_cost: float = 0, *, block_cost: float = 0, row_entries: int = 0) -> Self:
        """In blocks that threads work on side by side, each calling the step from Python.

        The costs are in the planner's nanoseconds, besides reading the rows and calling the step.
        `row_entries` is how many temporary values the step makes for each row.
        """
        entries = self.entries_per_row
        cost, overhead = row_cost + STREAMED * entries, block_cost + PYTHON_CALL
        most = int(_BLOCK_ENTRIES / (entries + row_entries))
        return self.recut(plan(self.shape[0], cost, overhead=overhead, most=most).size)

    def in_large_blocks(self, *, row_entries: int = 0) -> Self:
        """In few blocks, visited in turn, for steps whose `parallel_kernel`s share out the rows.

        A table that needs no converting is one block, unless the step makes `row_entries` temporary
        values for each row.
        """
        entries = row_entries + (0 if self._is_ready() else self.entries_per_row)
        n_blocks = max(1, math.ceil(self.shape[0] * entries / _LARGE_BLOCK_ENTRIES))
        block_rows = -(-self.shape[0] // n_blocks)
        return self._with(block_rows=block_rows, _in_turn=True, _row_entries=row_entries)

    @property
    def entries_per_row(self) -> float:
        return max(self.n_entries / self.shape[0], 1)

    def _is_ready(self) -> bool:
        """Whether a block is a view of the table."""
        return False

    def _find_range(self) -> ValueRange:
        return self.in_large_blocks().sum(block_range)

    @abstractmethod
    def resident(self) -> Self:
        """For a fit: convert a small table once, and leave a Dask array on workers with room."""

    def held(self) -> Self:
        """For many passes: convert or derive the blocks once, if there is room for them."""
        return self

    def has_room_for(self, width: int, dtype: DTypeLike) -> bool:
        """Whether so many values for each row may be kept, beside the table."""
        return self.in_memory or 16 * self.shape[0] * width <= self.n_entries

    def states(self) -> Self:
        """For steps that take no block, but only its state. The table is not read."""
        return self._with(shape=(self.shape[0], 0))

    def collect(self, step: Step, *args: Any) -> list[Any]:
        """The steps' small results, in block order."""
        return self.sum(partial(_listed, step), *args)

    def fill(self, step: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        """A result of shape `(n_rows, *tail)`, which `step(block, out, *args)` writes."""
        return self.apply(_fill, step, tail, dtype, *args, tail=tail, dtype=dtype)

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        changed.__dict__ = {**vars(self), "_held": None, **changes}
        return changed


def default_block_rows(n_rows: int, n_entries: int) -> int:
    """For a step that states no cost: it is taken to do a scalar operation on each entry."""
    entries = max(n_entries / max(n_rows, 1), 1)
    most = int(_BLOCK_ENTRIES / entries)
    cost = SCALAR * entries
    return plan(n_rows, cost, overhead=PYTHON_CALL, multiple=_ROW_MULTIPLE, most=most).size


def _listed(step: Step, *args: Any) -> list[Any]:
    return [step(*args)]


def _copy(block: NDArray, out: NDArray) -> None:
    out[:] = block


def _fill(rows: Rows, step: Step, tail: tuple[int, ...], dtype: DTypeLike, *args: Any) -> NDArray:
    out = np.empty((rows.shape[0], *tail), dtype)
    rows.update(step, rows.split(out), *args)
    return out


class LocalRows(Rows):
    """An array of any type and layout, a memory map, a canonical CSR array or a table on disk."""

    def __init__(self, table: Table | StoredTable, dtype: DTypeLike | None = None) -> None:
        self.table, self.shape, self.n_entries = table, table.shape, table.size
        self.dtype = self._table_dtype = np.dtype(dtype or table.dtype)
        if isinstance(table, StoredTable):
            self.is_sparse, self.in_memory = table.is_sparse, False
        else:
            self.is_sparse = not isinstance(table, np.ndarray)
            self.in_memory = not _is_mapped(table)
        self.block_rows = default_block_rows(self.shape[0], self.n_entries)

    def whole(self) -> Block:
        """All the rows as one block."""
        return self._make_block(0, self.shape[0])

    def sum(self, step: Step, *args: Any) -> Any:
        if self.shape[0] <= self.block_rows:
            return self._on_block(step, args, 0)
        on_block, numbers = partial(self._on_block, step, args), range(len(self._starts))
        if self._in_turn:
            return functools.reduce(add, map(on_block, numbers))
        return parallel_sum(on_block, numbers)

    def keep(self, step: Step, *args: Any) -> PerBlock:
        on_block, numbers = partial(self._on_block, step, args), range(len(self._starts))
        return PerBlock(
            [*map(on_block, numbers)] if self._in_turn else parallel_map(on_block, numbers)
        )

    def update(self, step: Step, state: PerBlock, *args: Any) -> Any:
        return self.sum(step, state, *args)

    def apply(self, function: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        return function(self, *args)

    def split(self, values: Any) -> PerBlock:
        return PerBlock([values[start : start + self.block_rows] for start in self._starts])

    def starts(self) -> PerBlock:
        return PerBlock(list(self._starts))

    def take(self, indices: NDArray) -> "LocalRows":
        taken = LocalRows(self.table[indices], self._table_dtype)
        taken.shape, taken.dtype = (len(indices), self.shape[1]), self.dtype
        taken._derivations = self._derivations
        return taken

    def resident(self) -> Self:
        if self.is_sparse or not self.in_memory or self.table.size > _BLOCK_ENTRIES:
            return self
        return self._with(table=cut_block(self.table, 0, self.shape[0], self._table_dtype))

    def held(self) -> Self:
        if self._held is not None or not self.in_memory:
            return self
        if self._in_turn and not self.is_sparse and not self._is_ready():
            whole = self._converted().in_large_blocks(row_entries=self._row_entries)
            return whole.held()
        return self._with(_held=self.keep(lambda block: block).parts)

    def _converted(self) -> Self:
        """The same dense rows, as a table that needs no converting."""
        if self._keeps_values():
            table = self.whole()
        else:
            table = self.planned().fill(_copy, tail=self.shape[1:], dtype=self.dtype)
        return self._with(table=table, _table_dtype=self.dtype, _derivations=())

    def _keeps_values(self) -> bool:
        return all(derivation.step is checked_block for derivation in self._derivations)

    def _is_ready(self) -> bool:
        table = self.table
        if isinstance(table, StoredTable) or not self._keeps_values():
            return False
        is_laid_out = (
            table.indices.dtype == np.int32 if self.is_sparse else table.flags.c_contiguous
        )
        return is_laid_out and table.dtype == self._table_dtype

    def _find_range(self) -> ValueRange:
        """The values are read as they lie, in any order, unless converting could change them."""
        if not (self._derivations or isinstance(self.table, StoredTable)):
            values = self.table.data if self.is_sparse else self.table
            is_readable = values.flags.forc and is_kernel_input(values)
            if is_readable and np.can_cast(values.dtype, self._table_dtype):
                return range_of(values)
        return super()._find_range()

    @property
    def _starts(self) -> range:
        return range(0, self.shape[0], self.block_rows)

    def _make_block(self, start: int, stop: int) -> Block:
        if isinstance(self.table, StoredTable):
            block = as_block(self.table[start:stop], self._table_dtype)
        else:
            block = cut_block(self.table, start, min(stop, self.shape[0]), self._table_dtype)
        for step, args, *_ in self._derivations:
            if (derived := step(block, *args)) is not block:
                block = as_block(derived)
        return block

    def _on_block(self, step: Step, args: tuple[Any, ...], b: int) -> Any:
        start, own = b * self.block_rows, [a.parts[b] if type(a) is PerBlock else a for a in args]
        if not self.shape[1]:
            return step(*own)
        block = self._held[b] if self._held else self._make_block(start, start + self.block_rows)
        return step(block, *own)


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
