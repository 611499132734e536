"""Dask's tasks, written out directly: `dask.delayed` takes longer to build than to schedule.

A handle stands for a result: a reference to a task, a future on a cluster, or else the value.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

Handle: TypeAlias = Any
Client: TypeAlias = Any  # `distributed` is optional.


class Graph:
    """New tasks, which may refer to each other and to the chunks of the `sources`.

    Its futures stay in `recent` until the next graph starts. A client sends messages 10 ms apart,
    so to release them any sooner would hold that graph back.
    """

    def __init__(self, sources: tuple[da.Array, ...], recent: list[Handle], client: Client) -> None:
        self._recent, self._client = recent, client
        self._sources, self._name = sources, f"skunsup-{uuid4().hex}"
        self._tasks: dict[Any, Any] = {}

    def add(self, function: Callable[..., Any], *args: Any, key: Any = None) -> Handle:
        key = key or (f"{function.__name__.strip('_')}-{self._name}", len(self._tasks))
        self._tasks[key] = Task(key, function, *args)
        self._tasks |= {arg.key: arg for arg in args if _is_future(arg)}
        return TaskRef(key)

    def start(self, tasks: list[Handle]) -> list[Handle]:
        """Run the tasks. A cluster keeps the results, and Dask's threads return them."""
        schedule = dask.base.get_scheduler(scheduler=self._client, cls=da.Array)
        handles = list(schedule(self._whole(), [task.key for task in tasks], sync=False))
        self._recent[:] = filter(_is_future, [*handles, *self._tasks.values()])
        return handles

    def compute(self, tasks: list[Handle]) -> list[Any]:
        return fetch(self.start(tasks))

    def as_array(self, tasks: list[Handle], chunks: tuple[Any, ...], dtype: DTypeLike) -> da.Array:
        """A lazy array whose chunks, one below the other, are the tasks' results."""
        for c, task in enumerate(tasks):
            last = self._tasks.pop(task.key)
            self.add(last.func, *last.args, key=(self._name, c, *[0] * (len(chunks) - 1)))
        return da.Array(self._whole(), self._name, chunks, dtype)

    def _whole(self) -> HighLevelGraph:
        return HighLevelGraph.from_collections(self._name, self._tasks, self._sources)


def chunks_of(array: da.Array) -> list[Handle]:
    """For an array that is cut into rows only."""
    return [TaskRef(key) for key in dask.core.flatten(array.__dask_keys__())]


def fetch(handles: list[Handle]) -> list[Any]:
    return handles[0].client.gather(handles) if _is_future(handles[0]) else handles


def client_of(array: da.Array) -> Client:
    """The client that holds some of the array's data, or None, which stands for Dask's default."""
    distributed = sys.modules.get("distributed")
    futures = distributed.futures_of(array) if distributed else []
    return futures[0].client if futures else None


def client_with_room(client: Client, n_bytes: int) -> Client:
    """The client, if there is a cluster and so many bytes are at most half of its memory."""
    client = client or getattr(dask.base.get_scheduler(), "__self__", None)
    is_client = hasattr(client, "run_on_scheduler")
    return client if is_client and n_bytes <= client.run_on_scheduler(_cluster_memory) / 2 else None


def bundle_by_thread(client: Client, futures: list[Handle], section: int) -> list[list[int]]:
    """The futures' numbers in bundles: one for each worker thread, in each `section` of futures."""
    from distributed import wait

    with client.as_current():
        wait(futures)
    holders, n_threads = client.who_has(futures), client.nthreads()
    bundles: dict[tuple[int, object, int], list[int]] = defaultdict(list)
    n_assigned: Counter[object] = Counter()
    for c, future in enumerate(futures):
        worker = min(holders.get(future.key) or [c], key=n_assigned.__getitem__)
        bundles[c // section, worker, n_assigned[worker] % n_threads.get(worker, 1)].append(c)
        n_assigned[worker] += 1
    return list(bundles.values())


def _is_future(handle: Handle) -> bool:
    return isinstance(handle, TaskRef) and hasattr(handle, "client")


def _cluster_memory(dask_scheduler: Any) -> float:
    return sum(worker.memory_limit or np.inf for worker in dask_scheduler.workers.values())
