"""Time every call that users make beside scikit-learn's, and print the ratios, worst first.

A pattern picks cases by their labels, such as `kmeans`, `pca*sparse` or `"predict 1 "`.
`--draw 0 20` times 20 random shapes for each estimator, in place of the fixed cases.
The floor is what no estimator could save: the time to read a large input and write its result, or
that of the same Pipeline or search around a model that does nothing.
"""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calls import Case, cases
from .drawn import drawn_cases
from .harness import NoResult, best_seconds, command_line, describe, in_child, seconds, select
from .subjects import IDLE, SUBJECTS, Model

BUDGET = 0.1  # Seconds of repeats of each call.
QUERIES = "transform", "inverse_transform", "predict"
WRAPPERS = "Pipeline", "GridSearchCV"
LARGE = 2**22  # Bytes.
LONG = 0.3  # Seconds beyond which a peer's first call is as good as a warm one.
N_SEARCHES = 8  # At the end of most parallel searches, but not all, joblib sleeps for 0.1 s.

Cases = Callable[[str], Iterator[Case]]


class Timing(NamedTuple):
    label: str
    ours: float | str  # Seconds, or what went wrong.
    peer: float | str
    floor: float | str = ""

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
        if "n_jobs=2" in case.label:  # The first call has started the workers.
            return best_seconds(call, 0, N_SEARCHES if first < 5 else 1)
        return first if first > LONG and not compiles else best_seconds(call, BUDGET)
    except Exception as error:
        return describe(error)


def time_cases(cases: Cases, name: str, labels: set[str], ours: bool) -> dict[str, float | str]:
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


def time_floors(cases: Cases, name: str, labels: set[str]) -> dict[str, float | str]:
    times: dict[str, float | str] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for case in (case for case in cases(name) if case.label in labels):
            method = case.label.split()[1]
            if method in WRAPPERS:
                times[case.label] = time_call(case, IDLE, compiles=False)
            elif method in QUERIES:
                X = (call := case.prepare(case.ours)).args[0]
                if isinstance(X, np.ndarray) and X.nbytes + (result := call()).nbytes > LARGE:
                    times[case.label] = best_seconds(partial(move_bytes, pool, X, result), 0, 5)
    return times


def format_time(time: float | str) -> str:
    return f"  {time[:60]}" if isinstance(time, str) else f"{1e3 * time:12.3f}"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--draw", nargs=2, type=int, metavar=("FIRST", "STOP"), help="seeds")
    args = parser.parse_args()
    chosen: Cases = partial(drawn_cases, seeds=range(*args.draw)) if args.draw else cases
    labels = select((case.label for name in SUBJECTS for case in chosen(name)), args.patterns)
    timings = []
    for name in dict.fromkeys(label.split()[0] for label in labels):
        try:
            # Apart, since BLAS and OpenMP threads keep a core busy for a while after a call.
            ours, peer = (
                in_child(time_cases, chosen, name, set(labels), side) for side in (True, False)
            )
            floors = in_child(
                time_floors, chosen, name, {k for k in peer if isinstance(peer[k], float)}
            )
            timings += [Timing(k, ours[k], peer[k], floors.get(k, "")) for k in ours]
        except NoResult as reason:
            timings.append(Timing(name, str(reason), ""))

    print(f"{'ratio':>7}  {'call':70}{'our ms':>12}{'peer ms':>12}{'floor ms':>12}")
    for timing in sorted(timings, key=lambda timing: timing.ratio):
        times = "".join(map(format_time, timing[1:]))
        ratio = f"{timing.ratio:.2f}" if 0 < timing.ratio < math.inf else "-"
        print(f"{ratio:>7}  {timing.label:70}{times}")


if __name__ == "__main__":
    main()
