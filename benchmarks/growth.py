"""By what factor do a fit's time and peak memory grow at ten times the rows, columns or K?"""

from typing import NamedTuple

from .harness import NoResult, Run, best_seconds, command_line, in_child, run_once, select
from .subjects import SUBJECTS, Subject, synthetic


class Shape(NamedTuple):
    rows: int
    columns: int
    k: int


# By name: the subject, the shape to grow from, and options.
CASES = {
    "pca": ("pca", Shape(50_000, 100, 5), {}),
    "kmeans": ("kmeans", Shape(50_000, 30, 20), {}),
    "linkage-ward": ("linkage", Shape(5_000, 20, 8), {}),
    "linkage-single": ("linkage", Shape(5_000, 20, 8), {"linkage": "single"}),
    "linkage-average": ("linkage", Shape(2_000, 20, 8), {"linkage": "average"}),
    "density": ("density", Shape(5_000, 20, 8), {}),
    "mixture": ("mixture", Shape(20_000, 10, 5), {}),
    "nmf": ("nmf", Shape(10_000, 100, 5), {}),
    "dictionary": ("dictionary", Shape(10_000, 40, 20), {}),
    "ica": ("ica", Shape(20_000, 60, 5), {}),
    "tsne": ("tsne", Shape(2_000, 20, 2), {}),
}
FIXED = {("tsne", "k")}  # A map has at most three dimensions.
N_SOURCES = 50  # Enough for ten times K to find structure, where it would otherwise fit noise.
NOISE_MEGABYTES = 1.0  # Smaller peaks count as this, since the allocator's noise is as large.


def time_fit(subject: Subject, shape: Shape, options: dict) -> Run:
    X = synthetic(shape.rows, shape.columns, N_SOURCES)

    def fit() -> None:
        subject.build(subject.ours, **{subject.size: shape.k}, **options).fit(X)

    fit()
    run = run_once(fit)
    return run if run.seconds > 1 else run._replace(seconds=best_seconds(fit, 0.5))


def report(case: str, timeout: float) -> None:
    name, shape, options = CASES[case]

    def measure(shape: Shape) -> Run:
        return in_child(time_fit, SUBJECTS[name], shape, options, timeout=timeout)

    base = measure(shape)
    print(f"  {'as given':14}{base.seconds:8.3f} s {base.megabytes:7.1f} MB")
    for axis, size in shape._asdict().items():
        if (name, axis) not in FIXED:
            run = measure(shape._replace(**{axis: 10 * size}))
            memory = max(run.megabytes, NOISE_MEGABYTES) / max(base.megabytes, NOISE_MEGABYTES)
            print(
                f"  10 x {axis:9}{run.seconds:8.3f} s {run.megabytes:7.1f} MB"
                f"   time x {run.seconds / base.seconds:<6.1f} memory x {memory:.1f}",
                flush=True,
            )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each shape")
    args = parser.parse_args()
    for case in select(CASES, args.patterns):
        print("{}: {:,} rows, {} columns, K = {}".format(case, *CASES[case][1]))
        try:
            report(case, args.timeout)
        except NoResult as reason:
            print(f"  {reason}")


if __name__ == "__main__":
    main()
