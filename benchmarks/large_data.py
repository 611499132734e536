"""Fits on a memory map under a cap on memory, and on a Dask cluster beside memory and dask-ml."""

import os
import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .harness import NoResult, best_seconds, command_line, in_child, select
from .subjects import SUBJECTS, Model, synthetic

N_COLUMNS, CHUNK_ROWS = 256, 2**17
BUDGET = 5  # Seconds in which repeats of a fit may start.
METHODS = "pca", "kmeans", "nmf", "dictionary", "ica"
DASK_ML = {"pca": Model("dask_ml.decomposition:PCA"), "kmeans": Model("dask_ml.cluster:KMeans")}


def write_table(path: Path, gigabytes: float) -> None:
    n_chunks = round(gigabytes * 1e9 / (4 * N_COLUMNS * CHUNK_ROWS))
    table = np.lib.format.open_memmap(path, "w+", np.float32, (n_chunks * CHUNK_ROWS, N_COLUMNS))
    rows, rng = synthetic(CHUNK_ROWS, N_COLUMNS).astype(np.float32), np.random.default_rng(0)
    for chunk in np.split(table, n_chunks):
        chunk[:] = rows * rng.uniform(0.8, 1.2, (CHUNK_ROWS, 1)).astype(np.float32)


def fit_seconds(name: str, model: Model, X, warm_up) -> float:
    build = partial(SUBJECTS[name].build, model)
    build().fit(warm_up)
    return best_seconds(lambda: build().fit(X), BUDGET)


def in_memory(name: str, path: Path) -> float:
    X = np.load(path)
    return fit_seconds(name, SUBJECTS[name].ours, X, X[:CHUNK_ROWS])


def mapped(name: str, path: Path, cap: int) -> float:
    """The cap covers all that the process allocates, its imports included, but not mapped files."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    X = np.load(path, mmap_mode="r")
    return fit_seconds(name, SUBJECTS[name].ours, X, X[:CHUNK_ROWS])


def read_chunk(path: Path, start: int):
    return np.array(np.load(path, mmap_mode="r")[start : start + CHUNK_ROWS])


def with_dask(name: str, model: Model, path: Path) -> float:
    X = chunked(path).persist()
    return fit_seconds(name, model, X, X[::64])


def on_a_cluster(name: str, model: Model, path: Path) -> float:
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=os.cpu_count(), **options):
        return with_dask(name, model, path)


def chunked(path: Path):
    import dask
    import dask.array as da

    starts = range(0, len(np.load(path, mmap_mode="r")), CHUNK_ROWS)
    chunks = [dask.delayed(read_chunk)(path, start) for start in starts]
    return da.concatenate([da.from_delayed(c, (CHUNK_ROWS, N_COLUMNS), np.float32) for c in chunks])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="of the float32 table")
    parser.add_argument("--cap", type=float, default=1, help="gigabytes, for the memory map")
    parser.add_argument("--timeout", type=float, default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.npy"
        write_table(path, args.gigabytes)
        jobs = {}
        for name in METHODS:
            jobs[f"{name} in memory"] = in_memory, name, path
            jobs[f"{name} mapped"] = mapped, name, path, int(args.cap * 1e9)
            jobs[f"{name} threads"] = with_dask, name, SUBJECTS[name].ours, path
            jobs[f"{name} cluster"] = on_a_cluster, name, SUBJECTS[name].ours, path
            if name in DASK_ML:
                jobs[f"{name} dask-ml"] = on_a_cluster, name, DASK_ML[name], path
        for job in select(jobs, args.patterns):
            try:
                print(f"{job:22}{in_child(*jobs[job], timeout=args.timeout):8.2f} s", flush=True)
            except NoResult as failure:
                print(f"{job:22}{failure}", flush=True)


if __name__ == "__main__":
    main()
