"""Worker threads, which run kernels' tasks from the board and Python jobs from a queue.

A worker stays awake for a moment after its last task, since waking it takes as long as a whole
iteration of many fits. BLAS and OpenMP wait in the same way, but for longer.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from skunsup._core.parallel.board import (
    N_PYTHON_JOBS,
    new_board,
    open_to_workers,
    serve,
    wait_briefly,
)

Item = TypeVar("Item")


class _Job:
    """A Python function for one worker to run."""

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
        wait_briefly(self.done)
        self._running.acquire()
        if error := self._error:
            self._error = None  # Its traceback holds the caller's arrays.
            raise error


class Pool:
    """The caller is thread 0, and the workers count from 1. A caller never waits for a worker that
    has not begun, so all work gets done even if none comes.
    """

    def __init__(self) -> None:
        self.board = new_board()
        self._jobs: deque[_Job] = deque()
        self._alarms: list[SimpleQueue[None]] = []
        self._asleep: set[int] = set()
        self._n_calls = 0
        self._starting = threading.Lock()

    def wake(self, n_workers: int) -> None:
        self._n_calls += 1
        if len(self._alarms) < n_workers:
            self._start(n_workers)
        for thread in self._asleep.copy():
            if thread <= n_workers and self._alarms[thread - 1].empty():
                self._alarms[thread - 1].put(None)

    def share(self, work: Callable[[], None], n_workers: int) -> None:
        """Run `work` here, and on the workers that arrive before it ends."""
        jobs = [_Job(work) for _ in range(n_workers)]
        try:
            self._jobs.extend(jobs)
            self.wake(n_workers)
            self.board[N_PYTHON_JOBS] += 1
            work()
        finally:  # After an error, as on Ctrl-C, nobody waits for the workers.
            started = [job for job in jobs if not self._withdraw(job)]
        for job in started:
            job.wait()

    def _withdraw(self, job: _Job) -> bool:
        try:
            self._jobs.remove(job)
        except ValueError:
            return False
        return True

    def _start(self, n_workers: int) -> None:
        open_to_workers(self.board)
        # Compiled here, as a forked child would hang if a worker had been left compiling.
        serve(self.board, 1, -1, np.zeros(1, np.int64))
        # No thread can start once Python is exiting, or beyond the system's limit.
        with self._starting, contextlib.suppress(RuntimeError):
            while (thread := len(self._alarms) + 1) <= n_workers:
                alarm: SimpleQueue[None] = SimpleQueue()
                name = f"skunsup-{thread}"
                threading.Thread(None, self._work, name, (thread, alarm), daemon=True).start()
                self._alarms.append(alarm)
                alarm.put(None)

    def _work(self, thread: int, alarm: "SimpleQueue[None]") -> None:
        unwatched = np.zeros(1, np.int64)
        alarm.get()
        while True:
            n_calls = self._n_calls
            if job := take_first(self._jobs):
                job.run()
            n_jobs = int(self.board[N_PYTHON_JOBS])
            # With a job already queued, no count matches, and `serve` only sets `done`.
            serve(self.board, thread, -1 if self._jobs else n_jobs, job.done if job else unwatched)
            self._asleep.add(thread)
            if n_calls == self._n_calls and not self._jobs:
                alarm.get()
            self._asleep.discard(thread)


def take_first(queue: deque[Item]) -> Item | None:
    """In one step, since another thread may empty the queue after a look at it."""
    try:
        return queue.popleft()
    except IndexError:
        return None
