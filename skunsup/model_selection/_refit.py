"""Fit copies of an estimator many times: repeatably, in parallel, and with no tree built twice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.parallel import Parallel, delayed

from skunsup._core.base.progress import progress_bar
from skunsup._core.base.randomness import Seed, random_generator
from skunsup._steps import check_clusterer, steps_of

Result = TypeVar("Result")


def draw_seeds(random_state: Seed, count: int) -> list[int]:
    """One seed for each job, drawn beforehand so that no result depends on `n_jobs`."""
    return random_generator(random_state).randint(2**31 - 1, size=count).tolist()


def seeded_steps(estimator: BaseEstimator, seed: int) -> list[BaseEstimator]:
    """Unfitted copies of a clusterer's steps. Those that have no seed are given this one."""
    steps = steps_of(estimator)
    check_clusterer(steps[-1])
    return [seeded_copy(step, seed) for step in steps]


def seeded_copy(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    changes: dict[str, object] = {}
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            changes[name] = seed
        elif name.rpartition("__")[2] == "copy":  # X is used again, so none may overwrite it.
            changes[name] = True
    return clone(estimator).set_params(**changes)


def run_jobs(
    function: Callable[..., Result],
    arguments: Sequence[tuple],
    *,
    n_jobs: int | None,
    verbose: bool,
    label: str,
) -> list[Result]:
    parallel = Parallel(n_jobs=n_jobs, return_as="generator")
    results = []
    with progress_bar(verbose, label, len(arguments)) as advance:
        for result in parallel(delayed(function)(*job) for job in arguments):
            results.append(result)
            advance()
    return results


def resampled_rows(n_rows: int, seed: int) -> NDArray:
    """The distinct rows of a bootstrap draw: about 63% of them, in their order."""
    return np.unique(np.random.default_rng(seed).integers(n_rows, size=n_rows))


def size_parameter(clusterer: BaseEstimator) -> str | None:
    """The name of the parameter that sets the number of clusters, if there is one."""
    parameters = clusterer.get_params(deep=False)
    return next((name for name in ("n_clusters", "n_components") if name in parameters), None)


def partitions(clusterer: BaseEstimator, X: ArrayLike, sizes: Iterable[int]) -> Iterator[NDArray]:
    """The labels of X for each number of clusters."""
    clusterer = clone(clusterer)
    if hasattr(clusterer, "cut") and clusterer.linkage != "auto":
        clusterer.set_params(n_clusters=1).fit(X)
        yield from (clusterer.cut(size, X=X) for size in sizes)
    elif hasattr(clusterer, "compute_full_tree"):
        with TemporaryDirectory() as cache:
            clusterer.set_params(memory=cache, compute_full_tree=True)
            for size in sizes:
                yield clusterer.set_params(n_clusters=size).fit_predict(X)
    else:
        name = size_parameter(clusterer) or "n_clusters"
        for size in sizes:
            yield clone(clusterer).set_params(**{name: size}).fit_predict(X)
