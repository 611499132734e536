"""Each job's speed-up over one thread: measured on the cores that there are, and modelled on more.

The jobs are the race's fits, and each estimator's large queries. `trace.py` has the model.
"""

import json
import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from .harness import NoResult, best_seconds, command_line, in_child, select
from .rows import ROWS
from .subjects import SUBJECTS, synthetic
from .trace import Region, modelled_seconds, trace

CORES = 2, 4, 8, 16, 32, 64
GOALS = {8: (6.5, 5), 16: (11, 8)}  # The median and the least.
LEAST_SECONDS = 0.1  # A shorter fit has no goal.
QUERIES = {  # Training rows, query rows, columns and K, and the methods.
    "pca": (20_000, 400_000, 256, 32, "transform score"),
    "kmeans": (20_000, 400_000, 256, 64, "predict transform score"),
    "linkage": (5_000, 50_000, 32, 8, "predict transform score"),
    "density": (5_000, 50_000, 32, 20, "predict"),
    "mixture": (20_000, 400_000, 32, 16, "predict_proba score"),
    "nmf": (5_000, 100_000, 128, 16, "transform score"),
    "dictionary": (5_000, 50_000, 64, 64, "transform score"),
    "ica": (20_000, 400_000, 128, 12, "transform score"),
    "tsne": (3_000, 20_000, 32, 2, "transform"),
}


def fit(key: str) -> Callable:
    return partial(ROWS[key].ours, ROWS[key].load())


def query(name: str, method: str) -> Callable:
    (n_training, n_rows, n_columns, k, _), subject = QUERIES[name], SUBJECTS[name]
    X = synthetic(n_training + n_rows, n_columns)
    model = subject.build(subject.ours, **{subject.size: k}).fit(X[:n_training])
    return partial(getattr(model, method), X[n_training:])


JOBS = {key: partial(fit, key) for key in ROWS} | {
    f"query-{name}-{method}": partial(query, name, method)
    for name, (*_, methods) in QUERIES.items()
    for method in methods.split()
}


def study(job: str, measure: bool) -> dict:
    call = JOBS[job]()
    call()  # It compiles.
    measured = {}
    for n_cores in (1, *CORES):
        if measure and n_cores <= cpu_count():
            with threadpool_limits(n_cores):
                measured[n_cores] = best_seconds(call, budget=1)
    regions = trace(call, n_runs=1)
    if modelled_seconds(regions, 1) < 1:  # Its regions are short, so noise would show.
        regions = trace(call, n_runs=3)
    one = modelled_seconds(regions, 1)
    return {
        "seconds": measured.get(1, one),
        "measured": {n: measured[1] / measured[n] for n in measured if n > 1},
        "modelled": {n: one / modelled_seconds(regions, n) for n in CORES},
        "profile": profile(regions),
    }


def profile(regions: list[Region], n_cores: int = 16) -> list[str]:
    """Where the time goes on many cores, the longest first."""
    alone, shared, calls, n_tasks = Counter(), Counter(), Counter(), Counter()
    for region in regions:
        for label, one, many, n in [
            (f"serial, before {region.place}", region.before, region.before, 1),
            (region.place, region.seconds(1), region.seconds(n_cores), len(region.tasks)),
        ]:
            alone[label] += one
            shared[label] += many
            calls[label] += 1
            n_tasks[label] += n
    return [
        f"{1e3 * seconds:9.2f} ms on {n_cores}, {1e3 * alone[label]:9.2f} on 1: "
        f"{calls[label]:6} x {n_tasks[label] / calls[label]:4.0f} tasks, {label}"
        for label, seconds in shared.most_common(12)
    ]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--measure", action="store_true", help="on an idle machine, measure too")
    parser.add_argument("--profile", action="store_true", help="show what binds on 16 cores")
    parser.add_argument("--json", type=Path, help="file of results to write")
    args, found = parser.parse_args(), {}
    for job in select(JOBS, args.patterns):
        try:
            result = found[job] = in_child(study, job, args.measure)
        except NoResult as reason:
            print(f"{job:26}{reason}")
            continue
        speed_ups = (
            f"  {kind} " + " ".join(f"{n}:{speed_up:4.1f}" for n, speed_up in result[kind].items())
            for kind in ("measured", "modelled")
            if result[kind]
        )
        print(f"{job:26}{result['seconds']:8.3f} s{''.join(speed_ups)}", flush=True)
        if args.profile:
            print(*result["profile"], sep="\n")
    if args.json:
        args.json.write_text(json.dumps(found, indent=1) + "\n")
    judged = [r for job, r in found.items() if job not in ROWS or r["seconds"] >= LEAST_SECONDS]
    for n_cores, (median, least) in GOALS.items():
        if speed_ups := [result["modelled"][n_cores] for result in judged]:
            print(
                f"Modelled on {n_cores} cores: median {statistics.median(speed_ups):.1f} "
                f"(goal {median}), least {min(speed_ups):.1f} (goal {least})"
            )


if __name__ == "__main__":
    main()
