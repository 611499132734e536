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
        self._n_holders = 0
        self._process_limits: dict[Any, int] = {}

    def take(self) -> dict[Any, int]:
        """Return the limits that were lowered, for `release`."""
        with self._lock:
            found = {library: n for library in _libraries() if (n := library.get_num_threads()) > 1}
            if not self._n_holders:
                self._process_limits = found.copy()
            else:
                for library in found:  # The others' hold has not reached this thread.
                    self._process_limits.pop(library, None)
            self._n_holders += 1
            for library in found:
                _set_limit(library, 1)
        return found

    def release(self, found: dict[Any, int]) -> None:
        with self._lock:
            for library, limit in found.items():
                if library not in self._process_limits:
                    _set_limit(library, limit)
            self._n_holders -= 1
            if not self._n_holders:
                self.restore()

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
