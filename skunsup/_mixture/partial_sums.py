"""How a pass is cut into tasks, each with a partial sum of the moments."""

import functools
from collections.abc import Iterator

from skunsup._core.parallel.planner import SCALAR, Tasks, plan

_MOST_ENTRIES = 2**23  # Of all the partial sums, unless that leaves fewer than:
_LEAST_PARTS = 16


@functools.lru_cache
def plan_parts(n_rows: int, row_cost: float, part_entries: int, multiple: int) -> tuple[Tasks, int]:
    """The tasks, and how many partial sums they share."""
    tasks = plan(n_rows, row_cost, overhead=SCALAR * part_entries, multiple=multiple)
    return tasks, min(tasks.n_tasks, max(_LEAST_PARTS, _MOST_ENTRIES // max(part_entries, 1)))


def launches(tasks: Tasks, n_parts: int) -> Iterator[tuple[int, Tasks]]:
    """The first row and the tasks of each launch. No two tasks of one launch share a part."""
    step = n_parts * tasks.size
    for first in range(0, tasks.n_items, step):
        yield first, Tasks(min(step, tasks.n_items - first), tasks.size, tasks.per_interrupt)
