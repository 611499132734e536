"""The refusal of jobs that cannot fit in memory."""

import math
import os
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_USABLE = 0.8  # Of the machine's memory.


def check_room(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse what the system would grant page by page, and then kill the process for."""
    if n_bytes > 1e8 and n_bytes > _USABLE * (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def memory_limit() -> float:
    if not hasattr(os, "sysconf"):  # Windows refuses the allocation itself.
        return math.inf
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in texts if text.isdigit())])
