"""Time every call that users make beside scikit-learn's, and print the ratios, worst first.

A pattern picks cases by their labels, such as `kmeans`, `pca*sparse` or `"predict 1 "`.
For large arrays, the last column is the time just to read the input and write the result.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calls import Case, cases
from .harness import NoResult, best_seconds, command_line, describe, in_child, seconds, select
from .subjects import SUBJECTS, Model

BUDGET = 0.1  # Seconds of repeats of each call.
QUERIES = "transform", "inverse_transform", "predict"
LARGE = 2**22  # Bytes.
LONG = 0.3  # Seconds beyond which a peer's first call is as good as a warm one.


class Timing(NamedTuple):
    label: str
    ours: float | str  # Seconds, or what went wrong.
    peer: float | str
    memory: float | str = ""

    @property
    def ratio(self) -> float:
        """How many times faster ours is: 0 if it failed, and infinite if only the peer did."""
        if isinstance(self.ours, str):
            return 0
        return math.inf if isinstance(self.peer, str) else self.peer / self.ours


def time_call(case: Case, model: Model, compiles: bool) -> float | str:
    try:
        call = case.prepare(model)
        first = seconds(call)
        is_warm = first > LONG and not compiles and "n_jobs=2" not in case.label  # Starts workers.
        return first if is_warm else best_seconds(call, BUDGET)
    except Exception as error:
        return describe(error)


def time_cases(name: str, labels: set[str], ours: bool) -> dict[str, float | str]:
    return {
        case.label: time_call(case, case.ours if ours else case.peer, compiles=ours)
        for case in cases(name)
        if case.label in labels
    }


def move_bytes(pool: ThreadPoolExecutor, X: NDArray, result: NDArray) -> None:
    """Read X, and write a new array of the result's size."""
    fresh = np.empty_like(result.ravel())
    list(pool.map(np.max, np.array_split(X.ravel(), os.cpu_count())))
    list(pool.map(lambda part: part.fill(1), np.array_split(fresh, os.cpu_count())))


def time_memory(name: str, labels: set[str]) -> dict[str, float]:
    """For queries that move a lot of bytes: the time to move them, on all cores."""
    queries = [c for c in cases(name) if c.label in labels and c.label.split()[1] in QUERIES]
    times = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for case in queries:
            call = case.prepare(case.ours)
            X = call.args[0]
            if isinstance(X, np.ndarray) and X.nbytes + (result := call()).nbytes > LARGE:
                times[case.label] = best_seconds(partial(move_bytes, pool, X, result), BUDGET)
    return times


def format_time(time: float | str) -> str:
    return f"  {time[:60]}" if isinstance(time, str) else f"{1e3 * time:12.3f}"


def main() -> None:
    patterns = command_line(__doc__).parse_args().patterns
    labels = select((case.label for name in SUBJECTS for case in cases(name)), patterns)
    timings = []
    for name in dict.fromkeys(label.split()[0] for label in labels):
        try:
            # Apart, since BLAS and OpenMP threads keep a core busy for a while after a call.
            ours, peer = (in_child(time_cases, name, set(labels), side) for side in (True, False))
            memory = in_child(time_memory, name, {k for k in peer if isinstance(peer[k], float)})
            timings += [Timing(k, ours[k], peer[k], memory.get(k, "")) for k in ours]
        except NoResult as reason:
            timings.append(Timing(name, str(reason), ""))

    print(f"{'ratio':>7}  {'call':60}{'our ms':>12}{'peer ms':>12}{'memory ms':>12}")
    for timing in sorted(timings, key=lambda timing: timing.ratio):
        times = "".join(map(format_time, timing[1:]))
        ratio = f"{timing.ratio:.2f}" if 0 < timing.ratio < math.inf else "-"
        print(f"{ratio:>7}  {timing.label:60}{times}")


if __name__ == "__main__":
    main()
