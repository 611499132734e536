"""The disk cache of compiled kernels.

numba's own notices an edit only to a kernel's own file, so it would serve stale machine code after
a change to a function or a constant that the kernel imports.
"""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from skunsup\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


class KernelCache(FunctionCache):
    """numba's cache, with one index per signature, and a stamp that covers what is imported."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source = Path(inspect.getfile(function))
        self._cache_file = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all its implementations, which finished kernels do not need.
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # As on a full disk. The next process compiles again.
            super().save_overload(signature, compiled)

    def load(self, key: Any) -> Any:
        return self._index(key).load(key)

    def save(self, key: Any, compiled: Any) -> None:
        self._index(key).save(key, compiled)

    def _index(self, key: Any) -> IndexDataCacheFile:
        # In a shared index, two processes can give one file name to different signatures.
        # numba writes the index first, so with the stamp only in there, a save that failed halfway
        # would leave a new index beside old code.
        stamp = source_stamp(self._source)
        variant = hashlib.sha256(repr((key, numba.config.BOUNDSCHECK, stamp)).encode()).hexdigest()
        name = f"{self._impl.filename_base}-{variant[:16]}"
        return IndexDataCacheFile(self.cache_path, name, stamp)


@functools.cache
def source_stamp(path: Path) -> str:
    """A digest of a file and, in turn, of our modules that it imports at its top level."""
    text = path.read_bytes()
    digest = hashlib.sha256(text)
    for module, names in _IMPORT.findall(text):
        source = _PACKAGE.joinpath(*module.decode().split("."))
        modules = (
            [source / name for name in re.findall(r"\w+", names.decode())]
            if source.is_dir()
            else [source]
        )
        for imported in filter(Path.exists, (module.with_suffix(".py") for module in modules)):
            digest.update(source_stamp(imported).encode())
    return digest.hexdigest()
