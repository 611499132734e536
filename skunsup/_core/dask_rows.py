"""The rows of a Dask array. Each chunk is a `LocalRows` in a task, and its state stays there."""

import copy
import functools
from itertools import pairwise
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.blocks import as_table
from skunsup._core.rows import LocalRows, PerBlock, Rows, Step, default_block_rows
from skunsup._core.tables import to_table
from skunsup._core.threads import add, own_threads

_FAN_IN = 8  # Of the tree that adds up the chunks' results.


class _Parcel:
    """Contents that Dask must not search for tasks, with a size for its scheduler to weigh."""

    def __init__(self, contents: Any, result: Any = None) -> None:
        self.contents, self.result = contents, result

    def __sizeof__(self) -> int:
        return sizeof((self.contents, self.result))


class DaskRows(Rows):
    """A `PerBlock` of these rows has one part per chunk: a lazy parcel of its blocks' parts."""

    def __init__(self, array: Any, dtype: DTypeLike) -> None:
        if array.ndim != 2 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"Expected a 2D Dask array of real numbers, got {array.ndim}D of {array.dtype}."
            )
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        if 0 in array.shape:
            raise ValueError(f"X has shape {array.shape}, but needs at least one row and column.")
        if array.numblocks[1] > 1:
            array = array.rechunk(
                {0: min(max(array.chunks[0]), 1 + 2**24 // array.shape[1]), 1: -1}
            )
        self.table, self.shape, self.n_entries = array, array.shape, array.size
        self.dtype, self.block_rows = np.dtype(dtype), default_block_rows(array)
        self.is_sparse, self.in_memory = sparse.issparse(array._meta), False
        sizes = np.array(array.chunks[0])
        self._chunks = list(array.to_delayed().ravel()[sizes > 0])
        self._edges = np.append(0, sizes[sizes > 0].cumsum())
        self._table_dtype = self.dtype

    def resident(self) -> Self:
        if not _cluster_has_room(self.table.nbytes):
            return self
        return self._with(_chunks=dask.persist(*self._chunks, optimize_graph=False))

    def held(self) -> Self:
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if not self._derivations or not _cluster_has_room(self.table.nbytes + size):
            return self
        chunks = dask.persist(*self._tasks(_whole), optimize_graph=False)
        return self._with(_chunks=chunks, _table_dtype=self.dtype, _derivations=())

    def sum(self, step: Step, *args: Any) -> Any:
        return _tree_sum(self._tasks(_sum, step, *args)).compute(optimize_graph=False).result

    def keep(self, step: Step, *args: Any) -> PerBlock:
        return _persisted(self._tasks(_keep, step, *args))

    def update(self, step: Step, state: PerBlock, *args: Any) -> Any:
        tasks = self._tasks(_update, step, state, *args)
        total = _tree_sum([dask.delayed(_result_alone)(task) for task in tasks])
        total, *parts = dask.persist(total, *tasks, optimize_graph=False)
        result = total.compute(optimize_graph=False).result
        state.parts = parts
        return result

    def apply(self, function: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        tasks = zip(self._tasks(function, *args), np.diff(self._edges).tolist(), strict=True)
        return da.concatenate([da.from_delayed(task, (n, *tail), dtype) for task, n in tasks])

    def split(self, values: Any) -> PerBlock:
        pieces = (values[a:b] for a, b in pairwise(self._edges.tolist()))
        return _persisted([dask.delayed(_split)(piece, self.block_rows) for piece in pieces])

    def starts(self) -> PerBlock:
        ranges = (range(a, b, self.block_rows) for a, b in pairwise(self._edges.tolist()))
        return PerBlock([_sealed(list(starts)) for starts in ranges])

    def take(self, indices: NDArray) -> LocalRows:
        indices = np.asarray(indices, np.intp)
        owners = self._edges.searchsorted(indices, side="right") - 1
        tasks = [
            dask.delayed(_take)(self._chunks[c], indices[owners == c] - self._edges[c])
            for c in np.unique(owners).tolist()
        ]
        pieces = dask.compute(*tasks, optimize_graph=False)
        table = sparse.vstack(pieces, format="csr") if self.is_sparse else np.concatenate(pieces)
        return _open(table[owners.argsort(kind="stable").argsort()], *self._recipe())

    def _recipe(self) -> tuple[Any, ...]:
        return self._table_dtype, self.block_rows, self._derivations

    def _tasks(self, function: Step, *args: Any) -> list[Any]:
        """`function(local_rows, *args)` for each chunk."""
        states = {place: arg.parts for place, arg in enumerate(args) if type(arg) is PerBlock}
        shared = [None if place in states else arg for place, arg in enumerate(args)]
        # A copy, because Dask may run a task again after the driver has changed its arrays.
        call = _sealed(copy.deepcopy((function, shared, list(states), self._recipe())))
        run = dask.delayed(_run)
        return [run(call, *parts) for parts in zip(self._chunks, *states.values(), strict=True)]


def _cluster_has_room(n_bytes: int) -> bool:
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "run_on_scheduler"):
        return False
    return bool(n_bytes <= client.run_on_scheduler(_cluster_memory) / 2)


def _cluster_memory(dask_scheduler: Any) -> float:
    return sum(worker.memory_limit or np.inf for worker in dask_scheduler.workers.values())


def _sealed(contents: Any) -> Any:
    return dask.delayed(_Parcel(contents), traverse=False)


def _persisted(tasks: list[Any]) -> PerBlock:
    return PerBlock(list(dask.persist(*tasks, optimize_graph=False)))


def _tree_sum(tasks: list[Any]) -> Any:
    while len(tasks) > 1:
        groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
        tasks = [dask.delayed(_add_results)(*group) for group in groups]
    return tasks[0]


def _open(chunk: Any, dtype: DTypeLike, block_rows: int, derivations: Any) -> LocalRows:
    rows = LocalRows(to_table(chunk), dtype).recut(block_rows)
    for step, args, width, derived_dtype in derivations:
        rows = rows.derive(step, *args, width=width, dtype=derived_dtype)
    return rows


def _run(call: _Parcel, chunk: Any, *states: _Parcel) -> Any:
    function, shared, places, recipe = call.contents
    own = {place: PerBlock(state.contents) for place, state in zip(places, states, strict=True)}
    with own_threads(1):  # Dask already runs a task on each core.
        return function(_open(chunk, *recipe), *[own.get(*pair) for pair in enumerate(shared)])


def _whole(rows: LocalRows) -> Any:
    return as_table(rows.whole())


def _sum(rows: LocalRows, step: Step, *args: Any) -> _Parcel:
    return _Parcel(None, rows.sum(step, *args))


def _keep(rows: LocalRows, step: Step, *args: Any) -> _Parcel:
    return _Parcel(rows.keep(step, *args).parts)


def _update(rows: LocalRows, step: Step, state: PerBlock, *args: Any) -> _Parcel:
    state = copy.deepcopy(state)  # The old state must outlive a task that dies or runs twice.
    return _Parcel(state.parts, rows.update(step, state, *args))


def _split(values: Any, block_rows: int) -> _Parcel:
    return _Parcel([values[a : a + block_rows] for a in range(0, values.shape[0], block_rows)])


def _take(chunk: Any, indices: NDArray) -> Any:
    return to_table(chunk)[indices]


def _result_alone(parcel: _Parcel) -> _Parcel:
    return _Parcel(None, parcel.result)


def _add_results(*parcels: _Parcel) -> _Parcel:
    return _Parcel(None, functools.reduce(add, [parcel.result for parcel in parcels]))
