"""Pool threads that stay awake for a moment after a job, in case another follows.

To wake a thread and then be woken by it takes 60 microseconds, which is a whole iteration of many
fits. BLAS and OpenMP wait in the same way, but for hundreds of times longer.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
from numpy.typing import NDArray

from skunsup._core.jit import kernel
from skunsup._core.vectors import peek

_PATIENCE = 40_000  # Looks at a flag, which take about 0.2 ms in all.
_HEAD_START = 2_000  # For the caller to reach its kernel. To ask for a held GIL is to fall asleep.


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
        _watch(self.done, 0, _NOBODY, 0)
        self._running.acquire()
        if self._error:
            raise self._error


_NOBODY = np.zeros(1, np.int64)


class Crew:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="skunsup")
        self._jobs: deque[_Job] = deque()
        self._n_calls = np.zeros(1, np.int64)
        self._awake: set[int] = set()

    def share(self, work: Callable[[], None], n_helpers: int) -> None:
        """Run `work` here, and on the helpers that arrive before it ends."""
        if not _watch.signatures:  # A fork would hang if a helper were left compiling.
            _watch(_NOBODY, 1, _NOBODY, 0)
        jobs = [_Job(work) for _ in range(n_helpers)]
        self._jobs.extend(jobs)
        for _ in range(n_helpers - len(self._awake)):
            self._pool.submit(self._serve)
        self._n_calls[0] += 1
        try:
            work()  # If it raises, as on Ctrl-C, nobody waits for the helpers.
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

    def _serve(self) -> None:
        is_called, me = True, threading.get_ident()
        while is_called or self._jobs:
            done = self._run_next()
            self._awake.add(me)
            n_calls = int(self._n_calls[0])
            is_called = _watch(self._n_calls, -1 if self._jobs else n_calls, done, _HEAD_START)
            self._awake.remove(me)

    def _run_next(self) -> NDArray:
        try:
            job = self._jobs.popleft()
        except IndexError:
            return _NOBODY
        job.run()
        return job.done


@kernel
def _watch(flag: NDArray, value: int, done: NDArray, delay: int) -> bool:
    """Set `done`, now that the GIL is free for whoever waits. Return whether `flag` changes.

    It returns `delay` turns after the change.
    """
    done[0], idling = 1, 1.0
    for _ in range(_PATIENCE):
        if peek(flag, 0) != value:
            break
        idling = math.sqrt(idling + 2)  # A slow chain, which leaves the core to its other thread.
    for _ in range(delay):
        idling = math.sqrt(idling + 2)
    return idling > 0 and peek(flag, 0) != value
