"""The results of a race as plain data: the verdict on a row, the machine, and the JSON file."""

import json
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count
from threadpoolctl import threadpool_info

from .rows import OURS, Row

PACKAGES = {
    *("skunsup", "numba", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu"),
    *("fastcluster", "quitefastmst", "spams-bin", "python-picard", "opentsne", "tsne-h2pack"),
    *("manifolds-rs", "superkmeans", "hdbscan-rs", "fast-hdbscan", "k-means-constrained"),
}


class Verdict(NamedTuple):
    peer: str  # The fastest.
    ratio: float
    shortfall: float  # Of our quality, relative to the best peer's. Negative is better.
    fast_enough: bool
    good_enough: bool


def judge(row: Row, entries: dict[str, dict]) -> Verdict | None:
    """Compare ours with the peers, or return None if either side has no result."""
    peers = {
        name: entry
        for name, entry in entries.items()
        if "seconds" in entry and name not in row.unraced
    }
    ours = peers.pop(OURS, None)
    if not ours or not peers:
        return None
    fastest = min(peers, key=lambda name: peers[name]["seconds"])
    ratio = peers[fastest]["seconds"] / ours["seconds"]
    sign = -1 if row.higher_is_better else 1
    best = min(sign * entry["quality"] for entry in peers.values())
    shortfall = (sign * ours["quality"] - best) / abs(best)
    return Verdict(fastest, ratio, shortfall, ratio >= row.goal, shortfall <= row.tolerance)


def machine() -> dict:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {package.name.lower().replace("_", "-"): package for package in distributions()}
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": cpu_count(),
        "blas": sorted({f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in blas}),
        "python": platform.python_version(),
        "versions": {name: versions[name].version for name in sorted(PACKAGES & set(versions))},
    }


def read(path: Path) -> dict:
    return json.loads(path.read_text())


def write(path: Path, results: dict) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n")
