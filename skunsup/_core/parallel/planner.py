"""The one rule by which work is cut into tasks.

Callers estimate what an item costs, in nanoseconds on one core, from the prices below. An estimate
within a factor of three is good enough. The cut never depends on the number of threads, so sums
over tasks come out the same on every machine.
"""

import math
from typing import NamedTuple

MULTIPLY_ADD = 0.03  # In a register tile.
STREAMED = 0.2  # An entry that is read or written once, in vectors.
SCALAR = 1.0  # A step that is not vectorised, such as a sparse entry or a comparison.
PYTHON_CALL = 15_000.0  # A task that is started from Python.

_LEAST_TASK = 10_000.0  # A shorter one does not repay moving its data to another core.
_LEAST_SHARE_OF_WORK = 16  # How many times its overhead a task must work.
_MOST_TASKS = 256  # Four for each of 64 cores.
_BETWEEN_INTERRUPTS = 1e8  # Python sees Ctrl-C only between kernels.


class Tasks(NamedTuple):
    """`range(n_items)` in pieces of `size`. The piece from `start` is number `start // size`."""

    n_items: int
    size: int
    per_interrupt: int  # How many of them one thread can run before Ctrl-C is due a look.

    @property
    def n_tasks(self) -> int:
        return -(-self.n_items // self.size)


def plan(
    n_items: int, cost: float, *, overhead: float = 0, multiple: int = 1, most: int | None = None
) -> Tasks:
    """Cut items of about `cost` each into as many tasks as are worth having.

    `overhead` is what each task costs besides, such as a partial sum to clear and to add. A task
    has at `most` so many items, as a cache or a buffer allows, rounded up to a `multiple`.
    """
    worthwhile = n_items * cost / max(_LEAST_TASK, _LEAST_SHARE_OF_WORK * overhead)
    n_tasks = 2 ** int(math.log2(min(max(worthwhile, 1), _MOST_TASKS)))  # Cores share these evenly.
    longest = min(steps_per_interrupt(cost), max(n_items if most is None else most, 1))
    n_tasks *= max(math.ceil(n_items / (n_tasks * longest)), 1)
    size = max(math.ceil(n_items / (n_tasks * multiple)), 1) * multiple
    return Tasks(n_items, size, steps_per_interrupt(size * cost))


def steps_per_interrupt(cost: float) -> int:
    """How many steps of this cost a serial kernel may take before it returns to Python."""
    return 1 + int(_BETWEEN_INTERRUPTS / max(cost, SCALAR))
