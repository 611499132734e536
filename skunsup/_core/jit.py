"""How our functions are compiled and cached.

Compiled code runs without numba's runtime, so it cannot allocate or return arrays: the caller
passes outputs and scratch space in. In return it compiles faster, and threads that share an array
do not fight over its reference count.
"""

import contextlib
import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import overload

Compiled = Callable[..., Any]

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},  # Any more would reorder compensated sums or break sentinels.
    "no_cfunc_wrapper": True,
}
_INLINE_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls: on first use, cached on disk, and free of the GIL."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable, so each process compiles.
        dispatcher._cache = _KernelCache(function)
    dispatcher.compile = _collector_paused()(dispatcher.compile)
    return dispatcher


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


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a function into its callers. Python cannot call it."""
    return by_type(functools.wraps(function)(lambda *types: function))


def by_type(choose: Callable[..., Any]) -> Compiled:
    """Like `inline`, for a function that maps its arguments' numba types to an implementation."""

    @functools.wraps(choose)
    def compiled_only(*args: Any) -> Any:
        raise TypeError(f"{choose.__name__} can only be called from a kernel.")

    overload(compiled_only, jit_options=_INLINE_OPTIONS, strict=False)(choose)
    return compiled_only


class _KernelCache(FunctionCache):
    """numba's disk cache, with one index per signature and a stamp that covers what we inline."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._folder = Path(function.__code__.co_filename).parent
        self._cache_file = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all its implementations, which finished kernels do not need.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def load(self, key: Any) -> Any:
        return self._index(key).load(key)

    def save(self, key: Any, compiled: Any) -> None:
        self._index(key).save(key, compiled)

    def _index(self, key: Any) -> IndexDataCacheFile:
        # In a shared index, two processes can give one file name to different signatures.
        variant = hashlib.sha256(repr((key, numba.config.BOUNDSCHECK)).encode()).hexdigest()[:16]
        stamp = _stamp(self._folder), _stamp(Path(__file__).parent)
        return IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}-{variant}", stamp)


@functools.cache
def _stamp(folder: Path) -> str:
    """A digest of the files in `folder` that hold compiled code."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(
        b"".join(text for text in sources if b"numba" in text or b".jit " in text)
    ).hexdigest()
