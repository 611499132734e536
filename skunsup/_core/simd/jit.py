"""How our functions are compiled and cached.

Compiled code runs without numba's runtime, so it cannot allocate or return arrays: the caller
passes outputs and scratch space in. In return it compiles faster, and threads that share an array
do not contend for its reference count.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

import numba

from skunsup._core.simd.cache import KernelCache
from skunsup._core.simd.inlining import register_inlined

Compiled = Callable[..., Any]

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},  # Any more would reorder compensated sums or break sentinels.
    "no_cfunc_wrapper": True,
}
_INLINE_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}


def kernel(
    function: Callable[..., Any], *, cached_as: Callable[..., Any] | None = None
) -> Compiled:
    """Compile a function that Python calls: on first use, cached on disk, and free of the GIL.

    A generated function is `cached_as` the one that it was generated from.
    """
    if numba.config.DISABLE_JIT:
        return require_jit
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable, so each process compiles.
        dispatcher._cache = KernelCache(cached_as or function)
    dispatcher.compile = _collector_paused()(dispatcher.compile)
    return dispatcher


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a function into its callers. Python cannot call it."""
    return by_type(functools.wraps(function)(lambda *types: function))


def by_type(choose: Callable[..., Any]) -> Compiled:
    """Like `inline`, for a function that maps its arguments' numba types to an implementation."""

    @functools.wraps(choose)
    def compiled_only(*args: Any) -> Any:
        raise TypeError(f"{choose.__name__} can only be called from a kernel.")

    register_inlined(compiled_only, choose, _INLINE_OPTIONS)
    return compiled_only


def require_jit(*args: Any) -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "skunsup's kernels run only when numba compiles them, but NUMBA_DISABLE_JIT is set. "
            "Unset it, and start Python again."
        )


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes so many objects that collecting them is a seventh of its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
