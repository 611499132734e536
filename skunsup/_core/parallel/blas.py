"""Holding BLAS to one thread while any of our calls runs, and leaving it as it was found."""

import functools
import sys
import threading

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS before we look for libraries.
from threadpoolctl import LibController, ThreadpoolController

Limits = dict[LibController, int]


class BlasHold:
    """Some libraries have one limit for the process, and others one for each thread.

    A process's limit is restored by the last holder to leave, and a thread's by that thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[int] = set()
        self._process_limits: Limits = {}

    def take(self, thread_limits: Limits, *, is_outermost: bool) -> None:
        """`thread_limits` stands for the holder, and receives the limits that it must restore.

        Only an outermost call holds the process's limits: a worker may outlive it after Ctrl-C.
        """
        with self._lock:
            if is_outermost:
                self._holders.add(id(thread_limits))
            for library in _libraries():
                is_per_thread = _is_per_thread(library)
                if (is_per_thread or is_outermost) and (limit := library.get_num_threads()) > 1:
                    (thread_limits if is_per_thread else self._process_limits)[library] = limit
                    _set_limits({library: 1})

    def release(self, thread_limits: Limits) -> None:
        """It may be repeated, and may follow a `take` that was cut short."""
        with self._lock:
            _set_limits(thread_limits)
            self._holders.discard(id(thread_limits))
            if not self._holders:
                self.restore()

    def restore(self) -> None:
        _set_limits(self._process_limits)
        self._process_limits = {}


@functools.cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: LibController) -> bool:
    """As threadpoolctl sets it. Microsoft's OpenMP has one limit for the process."""
    is_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api == "mkl" or (is_openmp and sys.platform != "win32")


def _set_limits(limits: Limits) -> None:
    for library, limit in limits.items():
        # For OpenBLAS, threadpoolctl 3.8's public setter obeys only the first thread that calls it.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(limit)
