"""Kernels whose tasks all the allowed threads share, without the GIL."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from skunsup._core.parallel.board import MOST_TASKS, MOST_THREADS, run_tasks
from skunsup._core.parallel.planner import STREAMED, Tasks, plan
from skunsup._core.parallel.threads import allowed_threads, pool
from skunsup._core.simd import vectors as v
from skunsup._core.simd.atomics import address_of, task_address
from skunsup._core.simd.jit import inline, kernel


class parallel_kernel:
    """Compile `function(start, stop, thread, *args)`, to be called as `function(tasks, *args)`.

    It runs once for each of the planner's `tasks`, in any order, and returns nothing. `thread` is
    below `n_threads_for(tasks)`, and picks scratch space by `slot_of`. No result may depend on it:
    a task's part of a sum goes to place `start // tasks.size`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        task = inline(function)

        def launch(board: NDArray, first: int, stop: int, size: int, n: int, *args: Any) -> bool:
            code = task_address(task, args)
            return run_tasks(board, code, address_of(args), first, stop, size, n)

        # numba names machine code after these, and cached kernels must not share a name.
        launch.__qualname__, launch.__module__ = (
            f"{function.__qualname__}_tasks",
            function.__module__,
        )
        self._launch = kernel(launch, cached_as=function)
        self.__name__, self.__module__ = function.__name__, function.__module__

    def __call__(self, tasks: Tasks, *args: Any) -> None:
        n_items, size, per_interrupt = tasks
        n_threads, workers = n_threads_for(tasks), pool()
        step = size * min(per_interrupt * n_threads, MOST_TASKS)
        for first in range(0, n_items, step):
            if n_threads > 1:
                workers.wake(n_threads - 1)
            if self._launch(
                workers.board, first, min(first + step, n_items), size, n_threads, *args
            ):
                raise IndexError(f"{self.__name__} failed a bounds check.")

    def __reduce__(self) -> str:
        return self.__name__


def n_threads_for(tasks: Tasks) -> int:
    return min(allowed_threads(), tasks.n_tasks, MOST_THREADS) if tasks.n_items > tasks.size else 1


def sum_of_parts(parts: NDArray) -> NDArray:
    """`parts.sum(axis=0)` for a C-ordered array of the tasks' partial sums. It overwrites them."""
    if len(parts) > 1:
        flat = parts.reshape(len(parts), -1)
        _add_to_first(plan(flat.shape[1], len(parts) * STREAMED, multiple=64), flat)
    return parts[0]


@parallel_kernel
def _add_to_first(start: int, stop: int, thread: int, parts: NDArray) -> None:
    for j in range(start, stop, v.lanes(v.wide(parts))):
        total = v.wide(parts)
        for part in range(len(parts)):
            total += v.load_first(parts, (part, j), stop - j, total)
        v.store_first(parts, (0, j), stop - j, total)
