"""The board: shared integers on which one kernel posts its tasks, and threads claim them.

All of it runs without the GIL, so a task can be as short as a few microseconds. Each thread begins
with its own share of the range, so that it meets the same rows in every iteration, and finds them
in its own cache. Then it takes what is left of the others' shares, from their far ends.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.atomics import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_store,
    call_task,
    compare_and_swap,
    task_address,
)
from skunsup._core.simd.jit import inline, kernel

# Entries that different threads write are 128 bytes apart, which is a cache line on some Arm CPUs.
_LINE = 16
_IN_USE, _N_DONE, N_PYTHON_JOBS, _N_POSTED, _SHARES = range(0, 5 * _LINE, _LINE)
_CODE, _ARGS, _FIRST, _STOP, _SIZE, _N_THREADS, _FAILED = range(_N_POSTED + 1, _N_POSTED + 8)
_POST = _IN_USE + 1  # The address of `_post`, so that it is not compiled into every kernel.

# A share is three numbers in one integer: the threads allowed, the next task, and the end.
_BITS = 24
MOST_THREADS, MOST_TASKS = 1024, (1 << _BITS) - 1

# In turns of `_pause`, of about 5 nanoseconds each.
_PATIENCE = 200_000  # Longer than the NumPy between two kernels of an iteration.
_HEAD_START = 2_000


def new_board() -> NDArray:
    return aligned_zeros((_SHARES + MOST_THREADS * _LINE,), np.int64)


@kernel
def open_to_workers(board: NDArray) -> None:
    """Call it before any job asks for more than one thread."""
    board[_POST] = task_address(_post, (board,))


@inline
def run_tasks(
    board: NDArray, code: int, args: int, first: int, stop: int, size: int, n_threads: int
) -> bool:
    """Run a task on each piece of a range. Return whether any of them failed.

    While another Python thread has the board, the caller runs them alone.
    """
    failed = False
    if n_threads > 1 and compare_and_swap(board, _IN_USE, 0, 1):
        board[_CODE], board[_ARGS], board[_SIZE] = code, args, size
        call_task(board[_POST], address_of((board,)), first, stop, n_threads)
        failed, first = board[_FAILED] != 0, stop
        atomic_store(board, _IN_USE, 0)
    while first < stop:
        failed |= call_task(code, args, first, min(first + size, stop), 0)
        first += size
    return failed


@inline
def _post(first: int, stop: int, n_threads: int, board: NDArray) -> None:
    """Deal out the tasks, join in, and wait for the last one to end."""
    n_tasks = (stop - first + board[_SIZE] - 1) // board[_SIZE]
    board[_FIRST], board[_STOP], board[_N_THREADS] = first, stop, n_threads
    board[_FAILED] = board[_N_DONE] = 0
    for thread in range(n_threads):
        begin, end = n_tasks * thread // n_threads, n_tasks * (thread + 1) // n_threads
        atomic_store(board, _SHARES + thread * _LINE, (n_threads << _BITS | begin) << _BITS | end)
    atomic_store(board, _N_POSTED, board[_N_POSTED] + 1)
    _run_shares(board, 0)
    while atomic_load(board, _N_DONE) < n_tasks:
        pass


@inline
def _run_shares(board: NDArray, thread: int) -> bool:
    """Whether this thread ran any task. The job cannot end or change while one is claimed."""
    n_threads, ran = atomic_load(board, _N_THREADS), False
    for turn in range(n_threads if thread < n_threads else 0):
        place, n_done = _SHARES + (thread + turn) % n_threads * _LINE, 0
        while True:
            share = atomic_load(board, place)
            begin, end = share >> _BITS & MOST_TASKS, share & MOST_TASKS
            if begin == end or thread >= share >> 2 * _BITS:
                break
            if compare_and_swap(board, place, share, share - 1 if turn else share + (1 << _BITS)):
                start = board[_FIRST] + (end - 1 if turn else begin) * board[_SIZE]
                stop = min(start + board[_SIZE], board[_STOP])
                if call_task(board[_CODE], board[_ARGS], start, stop, thread):
                    atomic_store(board, _FAILED, 1)
                n_done += 1
        if n_done:
            atomic_add(board, _N_DONE, n_done)
            ran = True
    return ran


@kernel
def serve(board: NDArray, thread: int, n_python_jobs: int, done: NDArray) -> float:
    """Run tasks until none has come for a while, or until another Python job is counted.

    First it sets `done`, now that the GIL is free for the thread that waits for that.
    """
    done[0], idle, clock, n_seen = 1, 0, 1.0, 0
    while idle < _PATIENCE and atomic_load(board, N_PYTHON_JOBS) == n_python_jobs:
        n_posted = atomic_load(board, _N_POSTED)
        idle = 0 if n_posted != n_seen and _run_shares(board, thread) else idle + 1
        clock, n_seen = _pause(clock), n_posted
    for _ in range(_HEAD_START):  # To ask for the GIL while the caller holds it is to fall asleep.
        clock = _pause(clock)
    return clock


@kernel
def wait_briefly(done: NDArray) -> float:
    """Until `done` is set, or for as long as an idle worker stays awake."""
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
