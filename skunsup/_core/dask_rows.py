"""The rows of a Dask array. Each chunk is a `LocalRows` in a task, and its state stays there."""

import copy
import functools
from collections import Counter, defaultdict
from itertools import groupby, pairwise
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

_SECTION = 32  # Chunks, or sums of chunks, that are added up in one place and in their order.


class _Parcel:
    """Values by chunk number, which Dask must not search for tasks, but whose size it must know."""

    def __init__(self, contents: Any, results: dict[int, Any] | None = None) -> None:
        self.contents, self.results = contents, results or {}

    def __sizeof__(self) -> int:
        return sizeof((self.contents, self.results))


class DaskRows(Rows):
    """A task serves a bundle of chunks, and a `PerBlock` has one lazy parcel for each bundle.

    The scheduler spends as long on a task as we do on a cheap step, so chunks that lie on the same
    worker share one. No result depends on that.
    """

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
        self._chunks = list(array.to_delayed(optimize_graph=False).ravel()[sizes > 0])
        self._edges = np.append(0, sizes[sizes > 0].cumsum())
        self._table_dtype = self.dtype
        self._layout = sizes[sizes > 0], array.shape[1], self.is_sparse
        self._bundles = [[c] for c in range(len(self._chunks))]

    def resident(self) -> Self:
        client = _client_with_room(self.table.nbytes)
        if client is None:
            return self
        chunks, persisted = self._chunks, {future.key for future in client.futures_of(self.table)}
        if any(chunk.key not in persisted for chunk in chunks):
            # Under keys of our own: later graphs may fuse X's keys into other tasks.
            chunks = [dask.delayed(to_table)(chunk) for chunk in chunks]
        chunks = client.persist(chunks, optimize_graph=False)
        return self._with(_chunks=chunks, _bundles=_bundle(client, chunks))

    def held(self) -> Self:
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if not self._derivations:
            return self
        if not (self._is_small_result() or _client_with_room(self.table.nbytes + size)):
            return self
        chunks = dask.persist(*self._per_chunk(_whole), optimize_graph=False)
        layout = self._layout[0], self.shape[1], self.is_sparse
        return self._with(_chunks=chunks, _table_dtype=self.dtype, _derivations=(), _layout=layout)

    def sum(self, step: Step, *args: Any) -> Any:
        return self._total(self._per_bundle(_sum, step, *args))

    def keep(self, step: Step, *args: Any) -> PerBlock:
        return _persisted(self._per_bundle(_keep, step, *args))

    def update(self, step: Step, state: PerBlock, *args: Any) -> Any:
        parts = _persisted(self._per_bundle(_update, step, state, *args)).parts
        total = self._total([dask.delayed(_results_alone)(part) for part in parts])
        state.parts = parts
        return total

    def apply(self, function: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        tasks = zip(self._per_chunk(function, *args), np.diff(self._edges).tolist(), strict=True)
        return da.concatenate([da.from_delayed(task, (n, *tail), dtype) for task, n in tasks])

    def split(self, values: Any) -> PerBlock:
        pieces = [values[a:b] for a, b in pairwise(self._edges.tolist())]
        split = functools.partial(dask.delayed(_split), self.block_rows)
        return _persisted([split(bundle, *[pieces[c] for c in bundle]) for bundle in self._bundles])

    def starts(self) -> PerBlock:
        starts = [list(range(a, b, self.block_rows)) for a, b in pairwise(self._edges.tolist())]
        return PerBlock([_sealed({c: starts[c] for c in bundle}) for bundle in self._bundles])

    def take(self, indices: NDArray) -> LocalRows:
        indices = np.asarray(indices, np.intp)
        owners = self._edges.searchsorted(indices, side="right") - 1
        tasks = [
            dask.delayed(_take)(self._chunks[c], indices[owners == c] - self._edges[c])
            for c in np.unique(owners).tolist()
        ]
        pieces = dask.compute(*tasks, optimize_graph=False)
        return _open(_stack(pieces)[owners.argsort(kind="stable").argsort()], *self._recipe())

    def _recipe(self) -> tuple[Any, ...]:
        return self._table_dtype, self.block_rows, self._derivations

    def _per_bundle(self, function: Step, *args: Any) -> list[Any]:
        """Parcels of the state and the result that `function(local_rows, *args)` returns."""
        call, states = self._prepare(function, args)
        run = functools.partial(dask.delayed(_run_bundle), call)
        return [
            run(bundle, [self._chunks[c] for c in bundle], *parcels)
            for bundle, *parcels in zip(self._bundles, *states, strict=True)
        ]

    def _per_chunk(self, function: Step, *args: Any) -> list[Any]:
        call, states = self._prepare(function, args)
        tasks = {
            c: dask.delayed(_run)(call, c, self._chunks[c], *parcels)
            for bundle, *parcels in zip(self._bundles, *states, strict=True)
            for c in bundle
        }
        return [tasks[c] for c in range(len(tasks))]

    def _prepare(self, function: Step, args: tuple[Any, ...]) -> tuple[Any, list[Any]]:
        states = {place: arg.parts for place, arg in enumerate(args) if type(arg) is PerBlock}
        shared = [None if place in states else arg for place, arg in enumerate(args)]
        # A copy, because Dask may run a task again after the driver has changed its arrays.
        call = _sealed(
            copy.deepcopy((function, shared, list(states), self._recipe(), self._layout))
        )
        return call, list(states.values())

    def _total(self, tasks: list[Any]) -> Any:
        """Add up the results in a tree whose shape depends on the number of chunks alone."""
        level = [(bundle[0], task) for bundle, task in zip(self._bundles, tasks, strict=True)]
        n_items = len(self._chunks)
        while n_items > _SECTION:
            sections = groupby(level, lambda item: item[0] // _SECTION)
            level = [
                (s, dask.delayed(_add_results)(s, *[task for _, task in items]))
                for s, items in sections
            ]
            n_items = len(level)
        parcels = dask.compute(*[task for _, task in level], optimize_graph=False)
        return _add_results(0, *parcels).results[0]


def _client_with_room(n_bytes: int) -> Any:
    """The active client of a cluster, if so many bytes are at most half of its memory."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    is_client = hasattr(client, "run_on_scheduler")
    return client if is_client and n_bytes <= client.run_on_scheduler(_cluster_memory) / 2 else None


def _bundle(client: Any, chunks: list[Any]) -> list[list[int]]:
    """Within each section, deal each worker's chunks out to its threads."""
    from distributed import wait

    wait(chunks)
    holders, n_threads = client.who_has(client.futures_of(chunks)), client.nthreads()
    bundles: dict[Any, list[int]] = defaultdict(list)
    n_dealt: Counter[Any] = Counter()
    for c, chunk in enumerate(chunks):
        worker = min(holders.get(chunk.key) or [c], key=n_dealt.__getitem__)
        bundles[c // _SECTION, worker, n_dealt[worker] % n_threads.get(worker, 1)].append(c)
        n_dealt[worker] += 1
    return list(bundles.values())


def _cluster_memory(dask_scheduler: Any) -> float:
    return sum(worker.memory_limit or np.inf for worker in dask_scheduler.workers.values())


def _sealed(contents: Any) -> Any:
    return dask.delayed(_Parcel(contents), traverse=False)


def _persisted(tasks: list[Any]) -> PerBlock:
    return PerBlock(list(dask.persist(*tasks, optimize_graph=False)))


def _open(chunk: Any, dtype: DTypeLike, block_rows: int, derivations: Any) -> LocalRows:
    rows = LocalRows(to_table(chunk), dtype).recut(block_rows)
    for step, args, width, derived_dtype in derivations:
        rows = rows.derive(step, *args, width=width, dtype=derived_dtype)
    return rows


def _run(call: _Parcel, c: int, chunk: Any, *states: _Parcel) -> Any:
    function, shared, places, recipe, (sizes, width, is_sparse) = call.contents
    if (chunk.shape, sparse.issparse(chunk)) != ((sizes[c], width), is_sparse):
        raise ValueError(
            f"A chunk of X is a {type(chunk).__name__} of shape {chunk.shape}, which is not what "
            "the Dask array declares. Give it the right chunks, and `meta=` if they are sparse."
        )
    own = {place: PerBlock(state.contents[c]) for place, state in zip(places, states, strict=True)}
    with own_threads(1):  # Dask already runs a task on each core.
        return function(_open(chunk, *recipe), *[own.get(*pair) for pair in enumerate(shared)])


def _run_bundle(call: _Parcel, bundle: list[int], chunks: list[Any], *states: _Parcel) -> _Parcel:
    parcel = _Parcel({})
    for c, chunk in zip(bundle, chunks, strict=True):
        parcel.contents[c], parcel.results[c] = _run(call, c, chunk, *states)
    return parcel


def _whole(rows: LocalRows) -> Any:
    return _stack(rows.collect(as_table))


def _stack(tables: Any) -> Any:
    return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.concatenate(tables)


def _sum(rows: LocalRows, step: Step, *args: Any) -> tuple[None, Any]:
    return None, rows.sum(step, *args)


def _keep(rows: LocalRows, step: Step, *args: Any) -> tuple[list[Any], None]:
    return rows.keep(step, *args).parts, None


def _update(rows: LocalRows, step: Step, state: PerBlock, *args: Any) -> tuple[list[Any], Any]:
    state = copy.deepcopy(state)  # The old state must outlive a task that dies or runs twice.
    return state.parts, rows.update(step, state, *args)


def _split(block_rows: int, bundle: list[int], *pieces: Any) -> _Parcel:
    parts = (
        [piece[a : a + block_rows] for a in range(0, piece.shape[0], block_rows)]
        for piece in pieces
    )
    return _Parcel(dict(zip(bundle, parts, strict=True)))


def _take(chunk: Any, indices: NDArray) -> Any:
    return to_table(chunk)[indices]


def _results_alone(parcel: _Parcel) -> _Parcel:
    return _Parcel(None, parcel.results)


def _add_results(number: int, *parcels: _Parcel) -> _Parcel:
    results = {c: result for parcel in parcels for c, result in parcel.results.items()}
    return _Parcel(None, {number: functools.reduce(add, map(results.get, sorted(results)))})
