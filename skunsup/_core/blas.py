"""Holding BLAS to one thread while any of our calls runs, and leaving it as it was found."""

import functools
import threading
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS before we look for libraries.
from threadpoolctl import ThreadpoolController


class BlasHold:
    """Some libraries have one limit for the process, and others one for each thread.

    A process's limit is restored by the last holder to leave, and a thread's by that thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[int] = set()
        self._process_limits: dict[Any, int] = {}

    def take(self, found: dict[Any, int]) -> None:
        """`found` stands for the holder, and receives the limits before they are lowered."""
        with self._lock:
            found |= {blas: n for blas in _libraries() if (n := blas.get_num_threads()) > 1}
            if not self._holders:
                self._process_limits = found.copy()
            else:
                for library in found:  # The others' hold has not reached this thread.
                    self._process_limits.pop(library, None)
            self._holders.add(id(found))
            for library in found:
                _set_limit(library, 1)

    def release(self, found: dict[Any, int]) -> None:
        """It may be repeated, and may follow a `take` that was cut short."""
        with self._lock:
            if id(found) not in self._holders:
                return
            for library, limit in found.items():
                if library not in self._process_limits:
                    _set_limit(library, limit)
            if len(self._holders) == 1:
                self.restore()
            self._holders.remove(id(found))

    def restore(self) -> None:
        for library, limit in self._process_limits.items():
            _set_limit(library, limit)
        self._process_limits = {}


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_limit(library: Any, limit: int) -> None:
    # For OpenBLAS, threadpoolctl 3.8's public setter obeys only the first thread that calls it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(limit)
