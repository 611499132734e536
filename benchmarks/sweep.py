"""Time every call that users make beside scikit-learn's, and print the ratios, worst first.

A pattern picks cases by their labels, such as `kmeans`, `pca*sparse` or `"predict 1 "`.
"""

import math
from typing import NamedTuple

from .calls import Case, cases
from .harness import NoResult, best_seconds, command_line, describe, in_child, seconds, select
from .subjects import SUBJECTS, Model

BUDGET = 0.05  # Seconds of repeats of each call.
LONG = 0.3  # Seconds beyond which a peer's first call is as good as a warm one.


class Timing(NamedTuple):
    label: str
    ours: float | str  # Seconds, or what went wrong.
    peer: float | str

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
            timings += [Timing(label, ours[label], peer[label]) for label in ours]
        except NoResult as reason:
            timings.append(Timing(name, str(reason), ""))

    print(f"{'ratio':>7}  {'call':54}{'our ms':>12}{'peer ms':>12}")
    for timing in sorted(timings, key=lambda timing: timing.ratio):
        times = format_time(timing.ours) + format_time(timing.peer)
        ratio = f"{timing.ratio:.2f}" if 0 < timing.ratio < math.inf else "-"
        print(f"{ratio:>7}  {timing.label:54}{times}")


if __name__ == "__main__":
    main()
