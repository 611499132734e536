"""The board: shared integers on which one kernel posts its tasks, and threads claim them.

All of it runs without the GIL, so a task can be as short as a few microseconds.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.atomics import (
    atomic_add,
    atomic_load,
    atomic_store,
    call_task,
    compare_and_swap,
)
from skunsup._core.simd.jit import inline, kernel

# Entries that different threads write are 128 bytes apart, which is a cache line on some Arm CPUs.
_IN_USE, _UNCLAIMED, _N_DONE, N_PYTHON_JOBS, _JOB = range(0, 80, 16)
_CODE, _ARGS, _FIRST, _STOP, _SIZE, _N_TASKS, _FAILED = range(_JOB, _JOB + 7)
_THREAD_BITS = 16  # `_UNCLAIMED` holds the number of tasks above the number of threads allowed.

# In turns of `_pause`, of about 5 nanoseconds each.
_PATIENCE = 60_000
_HEAD_START = 2_000


def new_board() -> NDArray:
    return aligned_zeros((_FAILED + 1,), np.int64)


@inline
def run_tasks(
    board: NDArray, code: int, args: int, first: int, stop: int, size: int, n_threads: int
) -> bool:
    """Run a task from `bind_task` on each piece of a range. Return whether any of them failed.

    While another Python thread has the board, the caller runs them alone.
    """
    if n_threads == 1 or not compare_and_swap(board, _IN_USE, 0, 1):
        failed = False
        while first < stop:
            failed |= call_task(code, args, first, min(first + size, stop), 0)
            first += size
        return failed
    n_tasks = (stop - first + size - 1) // size
    board[_CODE], board[_ARGS], board[_FIRST], board[_STOP] = code, args, first, stop
    board[_SIZE], board[_N_TASKS], board[_FAILED], board[_N_DONE] = size, n_tasks, 0, 0
    atomic_store(board, _UNCLAIMED, n_tasks << _THREAD_BITS | n_threads)
    while atomic_load(board, _N_DONE) < n_tasks:
        _run_next_task(board, 0)
    failed = board[_FAILED] != 0
    atomic_store(board, _IN_USE, 0)
    return failed


@inline
def _run_next_task(board: NDArray, thread: int) -> bool:
    """Whether any was left for this thread. The job cannot end or change while one is claimed."""
    unclaimed = atomic_load(board, _UNCLAIMED)
    n_left, n_threads = unclaimed >> _THREAD_BITS, unclaimed & ((1 << _THREAD_BITS) - 1)
    if n_left == 0 or thread >= n_threads:
        return False
    if compare_and_swap(board, _UNCLAIMED, unclaimed, unclaimed - (1 << _THREAD_BITS)):
        start = board[_FIRST] + (board[_N_TASKS] - n_left) * board[_SIZE]
        stop = min(start + board[_SIZE], board[_STOP])
        if call_task(board[_CODE], board[_ARGS], start, stop, thread):
            atomic_store(board, _FAILED, 1)
        atomic_add(board, _N_DONE, 1)
    return True


@kernel
def serve(board: NDArray, thread: int, n_python_jobs: int, done: NDArray) -> float:
    """Run tasks until none has come for a while, or until another Python job is counted.

    First it sets `done`, now that the GIL is free for the thread that waits for that.
    """
    done[0], idle, clock = 1, 0, 1.0
    while idle < _PATIENCE and atomic_load(board, N_PYTHON_JOBS) == n_python_jobs:
        idle = 0 if _run_next_task(board, thread) else idle + 1
        clock = _pause(clock)
    for _ in range(_HEAD_START):  # To ask for the GIL while the caller holds it is to fall asleep.
        clock = _pause(clock)
    return clock


@kernel
def wait_briefly(done: NDArray) -> float:
    """Until `done` is set, or for about as long as it takes to fall asleep and wake again."""
    clock = 1.0
    for _ in range(_PATIENCE):
        if atomic_load(done, 0):
            break
        clock = _pause(clock)
    return clock


@inline
def _pause(clock: float) -> float:
    """A slow instruction, which leaves a shared core to its other thread. Return the result, or the
    compiler drops it.
    """
    return math.sqrt(clock + 2)
