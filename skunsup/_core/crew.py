"""Pool threads that stay awake for a moment after a job, in case another follows.

To wake a thread and then be woken by it takes 60 microseconds, which is a whole iteration of many
fits. BLAS and OpenMP wait in the same way, but for longer.
"""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from skunsup._core.jit import kernel
from skunsup._core.vectors import peek

Item = TypeVar("Item")

# In turns of `_watch`, of about 5 nanoseconds each.
_PATIENCE = 40_000
_HEAD_START = 2_000  # For the caller to reach its kernel. To ask for a held GIL is to fall asleep.
_UNREAD = np.zeros(1, np.int64)  # For a `done` that nobody watches.


class _Job:
    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._context = work, copy_context()
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self.done = np.zeros(1, np.int64)

    def run(self) -> None:
        try:
            self._context.run(self._work)
        except BaseException as error:
            self._error = error
        del self._work  # The caller's arrays must not outlive its call.
        self._running.release()

    def wait(self) -> None:
        _watch(self.done, 0, _UNREAD, 0)
        self._running.acquire()
        if self._error:
            raise self._error


class Crew:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="skunsup")
        self._jobs: deque[_Job] = deque()
        self._n_calls = np.zeros(1, np.int64)
        self._free: set[object] = set()  # A badge for each idle helper that is awake or waking.

    def share(self, work: Callable[[], None], n_helpers: int) -> None:
        """Run `work` here, and on the helpers that arrive before it ends."""
        _compile_watch()
        jobs = [_Job(work) for _ in range(n_helpers)]
        self._jobs.extend(jobs)
        try:
            for _ in range(n_helpers - len(self._free)):
                self._free.add(badge := object())
                self._pool.submit(self._serve, badge)
            self._n_calls[0] += 1
            work()
        except BaseException:  # As on Ctrl-C. Nobody waits for the helpers.
            self._free.clear()  # A badge may have been left without its helper.
            raise
        finally:
            started = [job for job in jobs if not self._withdraw(job)]
        for job in started:
            job.wait()

    def _withdraw(self, job: _Job) -> bool:
        try:
            self._jobs.remove(job)
        except ValueError:
            return False
        return True

    def _serve(self, badge: object) -> None:
        while True:
            self._free.discard(badge)
            job = take_first(self._jobs)
            if job:
                job.run()
            elif self._free:  # One is enough to wait for jobs so short that helpers come too late.
                return
            self._free.add(badge)
            seen = int(self._n_calls[0])
            if self._jobs:  # Its call may already be counted.
                seen -= 1
            if not _watch(self._n_calls, seen, job.done if job else _UNREAD, _HEAD_START):
                self._free.discard(badge)
                if not self._jobs:
                    return


def take_first(queue: deque[Item]) -> Item | None:
    """In one step, since another thread may empty the queue after a look at it."""
    try:
        return queue.popleft()
    except IndexError:
        return None


@functools.cache
def _compile_watch() -> None:
    """In the caller. A forked child would hang if a helper had been left compiling."""
    _watch(_UNREAD, -1, _UNREAD, 0)


@kernel
def _watch(flag: NDArray, value: int, done: NDArray, delay: int) -> bool:
    """Whether `flag` soon differs from `value`. It returns `delay` turns after it finds out.

    First it sets `done`, now that the GIL is free for the thread that watches that.
    """
    done[0], idling = 1, 1.0
    for _ in range(_PATIENCE):
        if peek(flag, 0) != value:
            break
        idling = math.sqrt(idling + 2)  # A slow chain, which leaves the core to its other thread.
    for _ in range(delay):
        idling = math.sqrt(idling + 2)
    return idling > 0 and peek(flag, 0) != value
