"""How a pass is cut into tasks, and how their partial sums of the moments are added up."""

import functools
import math
from collections.abc import Callable

from numpy.typing import NDArray

from skunsup._core.parallel.kernels import n_threads_for, sum_of_parts
from skunsup._core.parallel.planner import SCALAR, Tasks, plan
from skunsup._core.simd.aligned import aligned_empty

_MOST_ENTRIES = 2**23  # Of all the partial sums, unless that leaves fewer than:
_LEAST_PARTS = 16


@functools.lru_cache
def plan_parts(n_rows: int, row_cost: float, part_entries: int, multiple: int) -> tuple[Tasks, int]:
    """The tasks, and how many partial sums they take turns at."""
    tasks = plan(n_rows, row_cost, overhead=SCALAR * part_entries, multiple=multiple)
    return tasks, min(tasks.n_tasks, max(_LEAST_PARTS, _MOST_ENTRIES // max(part_entries, 1)))


def sum_in_parts(
    launch: Callable[[Tasks, int, bool, NDArray], None],
    tasks: Tasks,
    n_parts: int,
    shape: tuple[int, ...],
) -> NDArray:
    """`launch(some, first_row, must_clear, parts)` adds each of `some` tasks to a part of its own.

    Large parts are made only as many at a time as there are threads, since fresh memory costs as
    much as the sums. They are added in one order, so that changes no bit.
    """
    (n_rows, size, per_interrupt), entries = tasks, math.prod(shape)
    at_once = max(n_threads_for(tasks), _MOST_ENTRIES // max(entries, 1))
    held = aligned_empty((min(n_parts, 1 + at_once), *shape), float)
    n_done = 0
    while n_done < n_parts:
        has_total = n_done > 0  # It is in the first place.
        count = min(at_once, n_parts - n_done)
        for first in range(n_done * size, n_rows, n_parts * size):
            some = Tasks(min(count * size, n_rows - first), size, per_interrupt)
            launch(some, first, first == n_done * size, held[int(has_total) :])
        if entries:
            sum_of_parts(held[: has_total + count])
        n_done += count
    return held[0]
