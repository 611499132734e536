"""A trace of a call's serial stretches and tasks on one core, and its replay on many.

The replay deals each region's tasks to the first free thread. It counts as serial all time between
regions, all time that a Python task holds the GIL, and the adding of Python tasks' results. It has
no limit on memory bandwidth, so it flatters jobs that only stream their table.
"""

import ctypes
import heapq
import random
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import thread_time
from typing import Any
from unittest.mock import patch

import numba
import numba.extending
import numpy as np

from skunsup._core.parallel import threads
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import Tasks

HAND_OFF = 3e-6  # Seconds to post tasks to spinning threads, and to see that they are done.
AWAKE = 1e-3  # How long an idle worker spins.
WAKE_UP = 6e-5  # How late a sleeping worker comes.
TURN_AT_GIL = 1e-5  # Each worker that starts from Python has to wait for those before it.
_SAMPLING = 2e-4
_TRACED_THREADS = 16  # What the call is told that it has, for the size of its scratch space.


@dataclass
class Region:
    """Tasks that may run side by side, and the serial stretch before them."""

    place: str
    before: float
    tasks: list[float] = field(default_factory=list)
    is_python: bool = False
    serial: float = 0  # Seconds within the region, besides its tasks.

    def seconds(self, n_cores: int) -> float:
        """From its start to its end."""
        n_threads = min(n_cores, len(self.tasks))
        if n_threads <= 1:
            return self.serial + sum(self.tasks)
        is_asleep = self.before > AWAKE
        turn = TURN_AT_GIL if is_asleep or self.is_python else 0
        workers = [HAND_OFF + WAKE_UP * is_asleep + turn * w for w in range(1, n_threads)]
        free_at, end = [0.0, *workers], 0.0
        for task in self.tasks:
            end = max(end, free_at[0] + task)
            heapq.heapreplace(free_at, free_at[0] + task)
        return self.serial + end


def modelled_seconds(regions: list[Region], n_cores: int) -> float:
    return sum(region.before + region.seconds(n_cores) for region in regions)


def trace(call: Callable, n_runs: int) -> list[Region]:
    """Each time is the least of several runs, as one interrupt would set a short region's end."""
    regions, *repeats = (_trace_once(call) for _ in range(n_runs))
    for region, *others in zip(regions, *repeats, strict=True):
        for other in others:
            region.before, region.serial = (
                min(region.before, other.before),
                min(region.serial, other.serial),
            )
            region.tasks = list(map(min, region.tasks, other.tasks))
    return regions


def _trace_once(call: Callable) -> list[Region]:
    with _gil_samples() as samples:
        tracer = _Tracer(samples)
        with (
            patch.object(threads, "effective_n_threads", lambda: _TRACED_THREADS),
            patch.object(threads, "_run_in_order", tracer.run_in_order),
            patch.object(parallel_kernel, "__call__", lambda *args: tracer.launch(*args)),
        ):
            tracer.resumed = thread_time()
            call()
            tracer.open_region("the end")
    for region in tracer.regions:
        if region.is_python:
            released, held = tracer.samples_by_place[region.place]
            share = held / (held + released) if held + released else 1
            region.serial += share * sum(region.tasks)
            region.tasks = [(1 - share) * task for task in region.tasks]
    return tracer.regions


class _Tracer:
    """It stands in for the pool. The clock is CPU time, which other processes hardly disturb."""

    def __init__(self, samples: np.ndarray) -> None:
        self.regions: list[Region] = []
        self.samples, self.resumed = samples, 0.0
        self.samples_by_place: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2, int))

    def open_region(self, name: str) -> Region:
        before = thread_time() - self.resumed
        self.regions.append(Region(f"{name} in {_caller()}", before))
        return self.regions[-1]

    def launch(self, kernel: parallel_kernel, tasks: Tasks, *args: Any) -> None:
        def timed(start: int, stop: int) -> float:
            began = thread_time()
            kernel._launch(board, start, stop, size, 1, *args)
            return thread_time() - began

        (n_items, size, _), board = tasks, threads.pool().board
        if threads.allowed_threads() == 1 or n_items <= size:
            kernel._launch(board, 0, n_items, size, 1, *args)
            return
        region = self.open_region(kernel.__name__)
        region.serial, empty = timed(0, 0), timed(0, 0)
        for start in range(0, n_items, size):
            region.tasks.append(max(timed(start, min(start + size, n_items)) - empty, 0))
        self.resumed = thread_time()

    def run_in_order(self, function: Callable, items: Sequence, receive: Callable) -> None:
        if threads.allowed_threads() == 1 or len(items) <= 1:
            for item in items:
                receive(function(item))
            return
        region = self.open_region("Python tasks")
        region.is_python = True
        with threads.own_threads(1), _ticking():
            for item in items:
                earlier, began = self.samples.copy(), thread_time()
                result = function(item)
                region.tasks.append(thread_time() - began)
                self.samples_by_place[region.place] += self.samples - earlier
                began = thread_time()
                receive(result)
                region.serial += thread_time() - began
        self.resumed = thread_time()


def _caller() -> str:
    """The innermost line outside the machinery."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.endswith(("/trace.py", "/threads.py", "/data/rows.py")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('skunsup/')[2]}:{frame.f_lineno}"


@contextmanager
def _ticking() -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, _SAMPLING), _SAMPLING)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def _gil_samples() -> Iterator[np.ndarray]:
    """Running counts of the ticks of a timer at which the GIL was free, and was held."""
    samples = np.zeros(2, np.int64)
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    address = samples.ctypes.data

    @numba.cfunc("void(intc)")
    def count(_: int) -> None:  # Python's own handlers run only when it has the GIL.
        numba.carray(_as_pointer(address), 2, np.int64)[holds_gil()] += 1

    ctypes.CDLL(None).signal(signal.SIGALRM, count.ctypes)
    try:
        yield samples
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


@numba.extending.intrinsic
def _as_pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(call.return_type))

    return numba.types.voidptr(address), emit
