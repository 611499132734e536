"""Copies of a step's arguments and state, for a task that Dask may run elsewhere, or twice."""

import pickle
from itertools import accumulate
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from skunsup._core.simd.aligned import aligned_zeros


class Snapshot(NamedTuple):
    """A pickle, with the arrays' contents beside it."""

    header: bytes
    buffers: list[Any]

    @property
    def n_bytes(self) -> int:
        return len(self.header) + sum(map(len, self.buffers))

    def restored(self) -> Any:
        """A new copy. Its arrays start on cache lines, and share one allocation."""
        starts = [0, *accumulate(len(buffer) + -len(buffer) % 64 for buffer in self.buffers)]
        space, parts = aligned_zeros((starts[-1],), np.uint8), []
        for start, buffer in zip(starts, self.buffers, strict=False):
            parts.append(space[start : start + len(buffer)])
            parts[-1][:] = np.frombuffer(buffer, np.uint8)
        return pickle.loads(self.header, buffers=parts)


def snapshot(value: Any) -> Snapshot:
    """It does not change when the arrays in `value` do."""
    header, buffers = _view(value)
    return Snapshot(header, [bytes(buffer) for buffer in buffers])


def copied(value: Any) -> Any:
    """Many times faster than `copy.deepcopy`."""
    return _view(value).restored()


def _view(value: Any) -> Snapshot:
    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return Snapshot(header, [buffer.raw() for buffer in buffers])
