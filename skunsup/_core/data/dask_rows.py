"""The rows of a Dask array. Each chunk is a `LocalRows` in a task, and its state stays there."""

import functools
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table, as_table, stack_rows
from skunsup._core.data.dask_graph import (
    Graph,
    Handle,
    bundle_by_thread,
    chunks_of,
    client_of,
    client_with_room,
    fetch,
)
from skunsup._core.data.rows import Derivation, LocalRows, PerBlock, Rows, Step, default_block_rows
from skunsup._core.data.snapshot import Snapshot, copied, snapshot
from skunsup._core.data.tables import float_type, to_table
from skunsup._core.parallel.threads import add, own_threads

_SECTION = 32  # Chunks, or sums of chunks, that are added up in one place and in their order.
_EMBEDDED_BYTES = 2**20  # Up to here each task holds the call, which saves a trip between workers.


class _ByChunk:
    """The states and results of some chunks, by chunk number. Dask must know their size."""

    def __init__(self, states: Any, results: dict[int, Any] | None = None) -> None:
        self.states, self.results = states, results or {}

    def __sizeof__(self) -> int:
        return sizeof((self.states, self.results))


class _Reading(NamedTuple):
    """How a chunk becomes `LocalRows`."""

    dtype: np.dtype
    block_rows: int
    derivations: tuple[Derivation, ...]


class _Layout(NamedTuple):
    """What the Dask array declares of its chunks."""

    heights: NDArray
    width: int
    is_sparse: bool


class _Call(NamedTuple):
    """What all the tasks of a pass have in common."""

    function: Step
    shared: list[Any]  # The arguments, with None in place of each `PerBlock`.
    places: list[int]  # The positions of those.
    reading: _Reading
    layout: _Layout


class DaskRows(Rows):
    """A task serves a bundle of chunks, and a `PerBlock` has a handle for each bundle.

    The scheduler spends as long on a task as we do on a cheap step, so chunks that lie on the same
    worker share one. No result depends on that.
    """

    def __init__(self, array: da.Array, dtype: DTypeLike | None = None) -> None:
        if array.ndim != 2 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"Expected a 2D Dask array of real numbers, got {array.ndim}D of {array.dtype}."
            )
        self._client = client_of(array)
        if np.isnan(array.shape).any():
            with dask.config.set({"scheduler": self._client} if self._client else {}):
                array = array.copy().compute_chunk_sizes()
        if 0 in array.shape:
            raise ValueError(f"X has shape {array.shape}, but needs at least one row and column.")
        if array.numblocks[1] > 1:
            array = array.rechunk(
                {0: min(max(array.chunks[0]), 1 + 2**24 // array.shape[1]), 1: -1}
            )
        self.table, self.shape, self.n_entries = array, array.shape, array.size
        self.dtype = np.dtype(dtype or float_type(array.dtype))
        self.block_rows = default_block_rows(self.shape[0], self.n_entries)
        self.is_sparse, self.in_memory = sparse.issparse(array._meta), False
        sizes = np.array(array.chunks[0])
        self._chunks = [chunk for chunk, size in zip(chunks_of(array), sizes, strict=True) if size]
        self._sources: tuple[da.Array, ...] = (array,)  # Whose graph makes the chunks.
        self._recent: list[Handle] = []
        self._edges = np.append(0, sizes[sizes > 0].cumsum())
        self._table_dtype = self.dtype
        self._layout = _Layout(sizes[sizes > 0], array.shape[1], self.is_sparse)
        self._bundles = [[c] for c in range(len(self._chunks))]

    def resident(self) -> Self:
        client = client_with_room(self._client, self.table.nbytes)
        if client is None:
            return self
        persisted = {future.key: future for future in client.futures_of(self.table)}
        chunks = [persisted.get(chunk.key) for chunk in self._chunks]
        if None in chunks:
            # Under keys of our own: later graphs may fuse X's keys into other tasks.
            graph = self._graph()
            chunks = graph.start([graph.add(to_table, chunk) for chunk in self._chunks])
        return self._with(
            _chunks=chunks, _sources=(), _bundles=bundle_by_thread(client, chunks, _SECTION)
        )

    def held(self) -> Self:
        if not (self._derivations and self.has_room_for(self.shape[1], self.dtype)):
            return self
        graph = self._graph()
        return self._with(
            _chunks=graph.start(self._per_chunk(graph, _whole)),
            _sources=(),
            _table_dtype=self.dtype,
            _derivations=(),
            _layout=_Layout(self._layout.heights, self.shape[1], self.is_sparse),
        )

    def has_room_for(self, width: int, dtype: DTypeLike) -> bool:
        n_bytes = self.table.nbytes + self.shape[0] * width * np.dtype(dtype).itemsize
        return super().has_room_for(width, dtype) or bool(client_with_room(self._client, n_bytes))

    def states(self) -> Self:
        layout = _Layout(self._layout.heights, 0, False)
        chunks = [np.empty((size, 0)) for size in layout.heights]
        return self._with(_chunks=chunks, _sources=(), _derivations=(), _layout=layout)

    def sum(self, step: Step, *args: Any) -> Any:
        graph = self._graph()
        outputs = self._per_bundle(graph, _sum, step, *args)
        return _total(graph.compute(self._partial_sums(graph, outputs)))

    def keep(self, step: Step, *args: Any) -> PerBlock:
        graph = self._graph()
        return PerBlock(graph.start(self._per_bundle(graph, _keep, step, *args)))

    def update(self, step: Step, state: PerBlock, *args: Any) -> Any:
        graph = self._graph()
        outputs = self._per_bundle(graph, _update, step, state, *args)
        sums = self._partial_sums(graph, [graph.add(_results_alone, output) for output in outputs])
        handles = graph.start(outputs + sums)
        total = _total(fetch(handles[len(outputs) :]))
        state.parts = handles[: len(outputs)]
        return total

    def apply(self, function: Step, *args: Any, tail: tuple[int, ...], dtype: DTypeLike) -> Any:
        graph = self._graph()
        return graph.as_array(self._per_chunk(graph, function, *args), self._cuts(tail), dtype)

    def split(self, values: Any) -> PerBlock:
        cuts, is_lazy = self._cuts(values.shape[1:]), isinstance(values, da.Array)
        values = values.rechunk(cuts) if is_lazy else da.from_array(values, cuts, name=False)
        graph, pieces = Graph((values,), self._recent, self._client), chunks_of(values)
        tasks = [
            graph.add(_split, self.block_rows, bundle, *[pieces[c] for c in bundle])
            for bundle in self._bundles
        ]
        return PerBlock(graph.start(tasks))

    def starts(self) -> PerBlock:
        starts = [range(a, b, self.block_rows) for a, b in pairwise(self._edges.tolist())]
        return PerBlock([_ByChunk({c: starts[c] for c in bundle}) for bundle in self._bundles])

    def take(self, indices: NDArray) -> LocalRows:
        indices, graph = np.asarray(indices, np.intp), self._graph()
        owners = self._edges.searchsorted(indices, side="right") - 1
        order, places = owners.argsort(kind="stable"), indices - self._edges[owners]
        wanted = np.split(order, owners[order].searchsorted(np.arange(1, len(self._chunks))))
        groups = [[c for c in bundle if len(wanted[c])] for bundle in self._bundles]
        tasks = [
            graph.add(_take, [places[wanted[c]] for c in group], *[self._chunks[c] for c in group])
            for group in groups
            if group
        ]
        positions = np.concatenate([wanted[c] for group in groups for c in group])
        return _open(stack_rows(graph.compute(tasks))[positions.argsort()], self._reading())

    def _graph(self) -> Graph:
        return Graph(self._sources, self._recent, self._client)

    def _reading(self) -> _Reading:
        return _Reading(self._table_dtype, self.block_rows, self._derivations)

    def _cuts(self, tail: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
        return tuple(np.diff(self._edges).tolist()), *((size,) for size in tail)

    def _per_bundle(self, graph: Graph, function: Step, *args: Any) -> list[Handle]:
        """For each bundle, the states and results that `function(local_rows, *args)` returns."""
        call, states = self._prepare(graph, function, args, len(self._bundles))
        return [
            graph.add(_run_bundle, call, bundle, *[self._chunks[c] for c in bundle], *own)
            for bundle, *own in zip(self._bundles, *states, strict=True)
        ]

    def _per_chunk(self, graph: Graph, function: Step, *args: Any) -> list[Handle]:
        call, states = self._prepare(graph, function, args, len(self._chunks))
        tasks = {
            c: graph.add(_run_chunk, call, c, self._chunks[c], *own)
            for bundle, *own in zip(self._bundles, *states, strict=True)
            for c in bundle
        }
        return [tasks[c] for c in range(len(tasks))]

    def _prepare(
        self, graph: Graph, function: Step, args: tuple[Any, ...], n_tasks: int
    ) -> tuple[Handle, list[list[Handle]]]:
        states = {place: arg.parts for place, arg in enumerate(args) if type(arg) is PerBlock}
        shared = [None if place in states else arg for place, arg in enumerate(args)]
        # Dask may run a task again after the driver has changed its arrays.
        call = snapshot(_Call(function, shared, list(states), self._reading(), self._layout))
        is_embedded = n_tasks * call.n_bytes <= _EMBEDDED_BYTES
        return call if is_embedded else graph.add(Snapshot, *call), list(states.values())

    def _partial_sums(self, graph: Graph, outputs: list[Handle]) -> list[Handle]:
        """Add up the results in a tree whose shape depends on the number of chunks alone."""
        level = [(bundle[0], task) for bundle, task in zip(self._bundles, outputs, strict=True)]
        n_items = len(self._chunks)
        while n_items > _SECTION:
            sections = groupby(level, lambda item: item[0] // _SECTION)
            level = [
                (s, graph.add(_add_results, s, *[task for _, task in items]))
                for s, items in sections
            ]
            n_items = len(level)
        return [task for _, task in level]


def frame_as_array(frame: Any) -> da.Array:
    """A Dask DataFrame's numbers, with NaN for nulls."""
    sample = to_table(frame._meta_nonempty)  # This refuses a column of text by its name.
    return frame.astype(float_type(sample.dtype)).to_dask_array()


def _open(chunk: Table, reading: _Reading) -> LocalRows:
    dtype, block_rows, derivations = reading
    rows = LocalRows(to_table(chunk) if chunk.shape[1] else chunk, dtype).recut(block_rows)
    for step, args, width, derived_dtype in derivations:
        rows = rows.derive(step, *args, width=width, dtype=derived_dtype)
    return rows


def _run(call: _Call, c: int, chunk: Table, states: list[dict[int, Any]]) -> Any:
    function, shared, places, reading, (sizes, width, is_sparse) = call
    if (chunk.shape, sparse.issparse(chunk)) != ((sizes[c], width), is_sparse):
        raise ValueError(
            f"A chunk of X is a {type(chunk).__name__} of shape {chunk.shape}, which is not what "
            "the Dask array declares. Give it the right chunks, and `meta=` if they are sparse."
        )
    own = {place: PerBlock(state[c]) for place, state in zip(places, states, strict=True)}
    with own_threads(1):  # Dask already runs a task on each core.
        return function(_open(chunk, reading), *[own.get(*pair) for pair in enumerate(shared)])


def _run_chunk(sent: Snapshot, c: int, chunk: Table, *states: _ByChunk) -> Any:
    return _run(sent.restored(), c, chunk, [state.states for state in states])


def _run_bundle(sent: Snapshot, bundle: list[int], *inputs: Any) -> _ByChunk:
    call, output, chunks = sent.restored(), _ByChunk({}), inputs[: len(bundle)]
    states = [state.states for state in inputs[len(bundle) :]]
    if call.function is _update:  # The old state must outlive a task that dies or runs twice.
        states[0] = copied(states[0])
    for c, chunk in zip(bundle, chunks, strict=True):
        output.states[c], output.results[c] = _run(call, c, chunk, states)
    return output


def _whole(rows: LocalRows) -> Table:
    return stack_rows(rows.collect(as_table))


def _sum(rows: LocalRows, step: Step, *args: Any) -> tuple[None, Any]:
    return None, rows.sum(step, *args)


def _keep(rows: LocalRows, step: Step, *args: Any) -> tuple[list[Any], None]:
    return rows.keep(step, *args).parts, None


def _update(rows: LocalRows, step: Step, state: PerBlock, *args: Any) -> tuple[list[Any], Any]:
    return state.parts, rows.update(step, state, *args)


def _split(block_rows: int, bundle: list[int], *pieces: Any) -> _ByChunk:
    parts = (
        [piece[a : a + block_rows] for a in range(0, piece.shape[0], block_rows)]
        for piece in pieces
    )
    return _ByChunk(dict(zip(bundle, parts, strict=True)))


def _take(places: list[NDArray], *chunks: Table) -> Table:
    return stack_rows([to_table(chunk)[own] for chunk, own in zip(chunks, places, strict=True)])


def _results_alone(output: _ByChunk) -> _ByChunk:
    return _ByChunk(None, output.results)


def _add_results(number: int, *outputs: _ByChunk) -> _ByChunk:
    results = {c: result for output in outputs for c, result in output.results.items()}
    return _ByChunk(None, {number: functools.reduce(add, map(results.get, sorted(results)))})


def _total(outputs: list[_ByChunk]) -> Any:
    return _add_results(0, *outputs).results[0]
