"""The refusal of jobs that cannot fit in memory."""

import functools
from pathlib import Path

_USABLE = 0.8  # Of the limit.
_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_room(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse what the system would grant page by page, and then kill the process for."""
    if n_bytes > 1e8 and n_bytes > _USABLE * (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB of memory, and this process may use "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def memory_limit() -> float:
    """In bytes: the least of the machine's memory, `ulimit -v` and the control groups' limits."""
    import psutil  # Only large jobs need it.

    limits = [psutil.virtual_memory().total, *_control_group_limits(_OWN_GROUPS, _ALL_GROUPS)]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)  # No limit is written as -1.


@functools.cache
def _control_group_limits(own_groups: Path, all_groups: Path) -> list[int]:
    """Containers, Slurm and systemd set them on Linux, on our own group or on one above it."""
    limits = []
    for line in own_groups.read_text().splitlines() if own_groups.exists() else []:
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Version 1, or 2.
        group = Path(own.lstrip("/"))
        for folder in group, *group.parents:
            path = all_groups / controllers / folder / name
            if path.exists() and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits
