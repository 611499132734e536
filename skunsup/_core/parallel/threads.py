"""The limit on threads, and Python functions that run on the pool with results in a fixed order."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from skunsup._core.parallel.blas import BlasHold, Limits
from skunsup._core.parallel.pool import Pool, take_first
from skunsup._core.sklearn_private import effective_n_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed: ContextVar[int] = ContextVar("allowed_threads", default=0)


class _Process:
    """What all fits in a process share: the pool, and the hold on BLAS."""

    def __init__(self) -> None:
        self.pool = Pool()
        self.blas = BlasHold()


def _start_afresh() -> None:
    """A forked child has none of the pool's threads, nor the fits that held BLAS."""
    global _process
    _process.blas.restore()
    _process = _Process()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def pool() -> Pool:
    return _process.pool


def allowed_threads() -> int:
    return _allowed.get() or effective_n_threads()


class own_threads:  # A class, as `contextmanager` would add a tenth to a small call.
    """Give the allowed cores to our pool, and keep BLAS to one thread.

    LAPACK's last bits change with its thread count, and inside our threads it would oversubscribe.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._limit, self._before = limit or allowed_threads(), _allowed.get()
        self._blas = _process.blas
        self._found: Limits = {}

    def __enter__(self) -> None:
        self._blas.take(self._found, is_outermost=not self._before)
        _allowed.set(self._limit)

    def leave(self, *error: object) -> None:
        """Call it again after an error, since Ctrl-C can land within the entry or the exit."""
        _allowed.set(self._before)
        self._blas.release(self._found)

    __exit__ = leave


def scratch(make: Callable[..., Result]) -> Callable[..., Result]:
    """Give each thread its last result again, if the arguments are the same.

    NumPy lets go of the GIL to make zeros, and a thread that has to ask for it back falls asleep.
    """
    last = threading.local()

    @functools.wraps(make)
    def reuse(*args: Any) -> Result:
        if getattr(last, "args", None) != args:
            last.made, last.args = make(*args), args
        return last.made

    return reuse


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item. Calls within `function` run serially."""
    if len(items) == 1:
        return [function(items[0])]
    results: list[Result] = []
    _run_in_order(function, items, results.append)
    return results


def parallel_sum(function: Callable[[Item], Any], items: Sequence[Item]) -> Any:
    """The sum of `function` over the items, added in their order as the results arrive."""
    running = None

    def accumulate(result: Any) -> None:
        nonlocal running
        running = result if running is None else add(running, result)

    _run_in_order(function, items, accumulate)
    return running


def parallel_ranges(function: Callable[[int, int], Result], n: int, size: int) -> list[Result]:
    """`function(start, stop)` over `range(n)`, in pieces of `size`."""
    return parallel_map(lambda start: function(start, min(start + size, n)), range(0, n, size))


def sum_over_ranges(function: Callable[[int, int], Any], n: int, size: int) -> Any:
    """Like `parallel_ranges`, for results that are added up."""
    if n <= size:
        return function(0, n)
    return parallel_sum(lambda start: function(start, min(start + size, n)), range(0, n, size))


def add(first: Any, second: Any) -> Any:
    """Add two results: tuples field by field, None as nothing, and all else by `+`."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(add, first, second))
    return first + second


def _run_in_order(
    function: Callable[[Item], Result], items: Sequence[Item], receive: Callable[[Result], None]
) -> None:
    n_threads = min(len(items), allowed_threads())
    if n_threads <= 1:
        for item in items:
            receive(function(item))
        return

    waiting = deque(range(len(items)))
    finished: dict[int, Result] = {}
    lock, n_received = threading.Lock(), 0

    def work() -> None:
        nonlocal n_received
        serial = own_threads(1)
        try:
            with serial:
                while (position := take_first(waiting)) is not None:
                    finished[position] = function(items[position])
                    with lock:
                        while n_received in finished:
                            receive(finished.pop(n_received))
                            n_received += 1
        except BaseException:
            waiting.clear()  # The other threads stop too.
            serial.leave()
            raise

    caller = own_threads()
    try:
        with caller:
            _process.pool.share(work, n_threads - 1)
    except BaseException:
        waiting.clear()  # For a Ctrl-C that lands before the caller has begun its own work.
        caller.leave()
        raise
