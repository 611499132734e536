"""Race skunsup against its peers, each in a process of its own, and judge their outputs."""

import os
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_info

from . import results
from .harness import NoResult, Run, best_seconds, command_line, in_child, run_once, select
from .rows import OURS, ROWS, Row

BUDGET = 2.0  # Seconds of repeated fits. A longer fit is timed once.
# Libraries that have no such switch keep their own vectors, which can only lower our ratios.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt,+lzcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_L2_SIZE": "512",  # With a newer processor's cache size, those kernels can crash.
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
}


def share_blas_kernel() -> None:
    """Lend NumPy's kernel to the old OpenBLAS in faiss and h2pack, which misses newer CPUs."""
    for pool in threadpool_info():
        if pool["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = pool["architecture"]


def time_entrant(key: str, name: str) -> Run:
    share_blas_kernel()
    row = ROWS[key]
    X, fit = row.load(), row.entrants[name]
    # A slice warms a peer. Ours compiles on first use, and a slice may not reach every kernel.
    fit(X if name == OURS else X[: row.warm_up_rows])
    run = run_once(partial(fit, X))
    if run.seconds > BUDGET:
        return run
    return run._replace(seconds=min(run.seconds, best_seconds(partial(fit, X), BUDGET / 2)))


def enter(key: str, name: str, timeout: float) -> dict:
    row = ROWS[key]
    X = row.load()  # Here first, so that deriving it does not count against the timeout.
    try:
        run = in_child(time_entrant, key, name, timeout=timeout)
    except NoResult as reason:
        return {"failure": str(reason)}
    row.note(name, run.output)
    quality = row.quality(X, run.output)
    return {"seconds": run.seconds, "quality": quality, "megabytes": run.megabytes}


def format_entry(entry: dict) -> str:
    if "failure" in entry:
        return entry["failure"]
    return "{seconds:9.4g} s {megabytes:7.0f} MB   quality {quality:.8g}".format(**entry)


def format_verdict(row: Row, entries: dict[str, dict]) -> str:
    verdict = results.judge(row, entries)
    if verdict is None:
        return f"no ratio (goal {row.goal:g})"
    return (
        f"{verdict.ratio:.2f} times {verdict.peer} "
        f"(goal {row.goal:g}: {'met' if verdict.fast_enough else 'SHORT'}); "
        f"quality {abs(verdict.shortfall):.2g} {'behind' if verdict.shortfall > 0 else 'ahead'} "
        f"(tolerance {row.tolerance:g}: {'met' if verdict.good_enough else row.missed.upper()})"
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--list", action="store_true", help="list the rows and their entrants")
    parser.add_argument("--only", nargs="+", default=[], metavar="ENTRANT", help="run only these")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each entrant")
    parser.add_argument("--json", type=Path, help="file of results to create or update")
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors than these")
    args = parser.parse_args()
    if args.avx2:
        os.environ.update(AVX2)
    rows = {key: ROWS[key] for key in select(ROWS, args.patterns)}
    names = select({name: None for row in ROWS.values() for name in row.entrants}, args.only)
    if args.list:
        for key, row in rows.items():
            print(f"{key:24}{row.job} (goal {row.goal:g}): {', '.join(row.peers)}")
        return

    saved = results.read(args.json) if args.json and args.json.exists() else {"rows": {}}
    saved["machine"] = in_child(results.machine)
    for key, row in rows.items():
        print(f"\n{key}: {row.job}")
        earlier = saved["rows"].get(key, {})
        entries = saved["rows"][key] = {}
        for name in row.entrants:
            if name in names:
                entries[name] = enter(key, name, args.timeout)
                print(f"  {name:20}{format_entry(entries[name])}", flush=True)
            elif name in earlier:
                entries[name] = earlier[name]
                print(f"  {name:20}{format_entry(entries[name])}   (saved)")
        print(f"  {format_verdict(row, entries)}", flush=True)
        if args.json:
            results.write(args.json, saved)

    print("\nSummary")
    for key, row in rows.items():
        print(f"  {key:24}{format_verdict(row, saved['rows'][key])}")


if __name__ == "__main__":
    main()
