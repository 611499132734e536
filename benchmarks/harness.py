"""What all the benchmarks share: choosing cases, fresh processes, time and peak memory."""

import argparse
import ctypes
import gc
import multiprocessing
import os
import re
import warnings
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

# Some containers pin OpenBLAS to an older CPU's kernels, which would handicap the peers.
BLAS_OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"


class NoResult(Exception):
    """A child process failed, crashed or ran out of time."""


class Run(NamedTuple):
    output: Any
    seconds: float
    megabytes: float


def command_line(description: str | None) -> argparse.ArgumentParser:
    for name in BLAS_OVERRIDES:
        os.environ.pop(name, None)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("patterns", nargs="*", help="parts of names, or globs (default: all)")
    return parser


def select(names: Iterable[str], patterns: list[str]) -> list[str]:
    names = list(names)
    chosen = set()
    for pattern in patterns or ["*"]:
        matches = {name for name in names if fnmatch(name.lower(), f"*{pattern.lower()}*")}
        if not matches:
            raise SystemExit(f"{pattern!r} matches none of: {', '.join(names)}.")
        chosen |= matches
    return [name for name in names if name in chosen]


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:120]


def in_child(function: Callable, *args: Any, timeout: float | None = None) -> Any:
    """Return `function(*args)`, computed in a fresh process."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_reply, args=(sender, function, args))
    child.start()
    sender.close()
    try:
        if not receiver.poll(timeout):
            raise NoResult(f"too slow: over {timeout:g} s")
        reply = receiver.recv()
        child.join(5)
    except EOFError:
        child.join()
        raise NoResult(f"did not run: exit code {child.exitcode}") from None
    finally:
        child.kill()
        child.join()
    if isinstance(reply, NoResult):
        raise reply
    return reply


def _reply(sender: Connection, function: Callable, args: tuple) -> None:
    warnings.simplefilter("ignore")
    try:
        sender.send(function(*args))
    except Exception as error:
        sender.send(NoResult(f"did not run: {describe(error)}"))


def seconds(call: Callable) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def best_seconds(call: Callable, budget: float, at_least: int = 1) -> float:
    """The shortest of as many calls as start within `budget` seconds."""
    deadline = perf_counter() + budget
    best = min(seconds(call) for _ in range(at_least))
    while perf_counter() < deadline:
        best = min(best, seconds(call))
    return best


def run_once(call: Callable) -> Run:
    """Time a call, and find how far it raises the process's resident memory (Linux only)."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Else the call reuses freed pages, and they go uncounted.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak_megabytes()
    start = perf_counter()
    output = call()
    return Run(output, perf_counter() - start, _peak_megabytes() - before)


def _peak_megabytes() -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
