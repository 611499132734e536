"""How far the clusterings under different settings agree."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline

from skunsup._core.base.randomness import Seed
from skunsup._steps import fit_through
from skunsup.model_selection._refit import (
    draw_seeds,
    partitions,
    run_jobs,
    seeded_steps,
)


class SensitivityResult(NamedTuple):
    """The result of :func:`cluster_sensitivity`.

    Attributes
    ----------
    params : list of dict
        The settings, in the order of :class:`~sklearn.model_selection.ParameterGrid`.
    labels : ndarray of shape (n_settings, n_samples)
        The clustering under each setting.
    agreement : ndarray of shape (n_settings, n_settings)
        The adjusted Rand index of each pair: 1 for the same partition, and near 0 for unrelated
        ones. Noise counts as one more group.
    """

    params: list[dict[str, Any]]
    labels: NDArray
    agreement: NDArray


def cluster_sensitivity(
    estimator: BaseEstimator,
    X: ArrayLike,
    param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> SensitivityResult:
    """Find whether a clustering survives another distance, linkage or scaling.

    Parameters
    ----------
    estimator : clusterer or Pipeline
        Copies of it are fitted. Settings that differ only in the clusterer share one fit of the
        earlier steps, and those that differ only in ``n_clusters`` share one tree.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data, or whatever the estimator takes.
    param_grid : dict or list of dicts
        The settings to compare, as for :class:`~sklearn.model_selection.GridSearchCV`. A whole
        step can be swapped, or set to ``"passthrough"``.
    n_jobs : int, default=None
        How many clusterers to fit at once, as in joblib. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds any step that has no seed of its own, alike in all the settings.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : SensitivityResult
        ``params``, ``labels`` and ``agreement``.

    Examples
    --------
    >>> from skunsup import LinkageClustering
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.model_selection import cluster_sensitivity
    >>> grid = {"linkage": ["ward", "complete", "single"]}
    >>> result = cluster_sensitivity(LinkageClustering(3), load_usarrests().data, grid)
    >>> result.agreement[0].round(1)
    array([1., 1., 0.])
    """
    settings = list(ParameterGrid(param_grid))
    if not settings:
        raise ValueError("param_grid is empty. Give the settings to compare, as for GridSearchCV.")
    (seed,) = draw_seeds(random_state, 1)

    inputs: dict[frozenset, ArrayLike] = {}
    clusterers, groups = [], defaultdict(list)
    for position, setting in enumerate(settings):
        candidate = clone(estimator).set_params(**clone(setting, safe=False))
        *earlier, clusterer = seeded_steps(candidate, seed)
        clusterers.append(clusterer)
        # The grid hands out the same objects each time, and they need not be hashable.
        choices = {name: id(value) for name, value in setting.items()}
        prefix = last_step_prefix(candidate)
        if is_tree_cut_by_count(clusterer):
            choices.pop(f"{prefix}n_clusters", None)
        upstream = frozenset(item for item in choices.items() if not item[0].startswith(prefix))
        if upstream not in inputs:
            inputs[upstream] = fit_through(earlier, X)
        groups[upstream, is_tree_cut_by_count(clusterer), frozenset(choices.items())].append(
            position
        )

    jobs = [([clusterers[i] for i in group], inputs[key[0]]) for key, group in groups.items()]
    found = run_jobs(cluster_group, jobs, n_jobs=n_jobs, verbose=verbose, label="Fits")
    labels = np.concatenate(found)[np.concatenate(list(groups.values())).argsort()]

    return SensitivityResult(settings, labels, adjusted_rand_indices(labels))


def adjusted_rand_indices(labelings: NDArray) -> NDArray:
    """Between each two (Hubert and Arabie 1985). scikit-learn's would take longer than the fits.

    If a and b of the N pairs of rows share a cluster in each labeling, and s of them in both, the
    index is (s - a b / N) / ((a + b) / 2 - a b / N).
    """

    def pairs_within(codes: NDArray) -> int:
        is_compact = codes.max() < 4 * len(codes)
        sizes = np.bincount(codes) if is_compact else np.unique_counts(codes).counts
        return int(sizes @ (sizes - 1)) // 2

    coded = [np.unique_inverse(labels).inverse_indices for labels in labelings]
    own, n_pairs = [pairs_within(codes) for codes in coded], math.comb(labelings.shape[1], 2)
    indices = np.ones((len(coded), len(coded)))
    for i, j in combinations(range(len(coded)), 2):
        shared = pairs_within(coded[i] * (coded[j].max() + 1) + coded[j])
        if not shared == own[i] == own[j]:
            expected, maximum = 2 * own[i] * own[j], n_pairs * (own[i] + own[j])
            indices[i, j] = indices[j, i] = (2 * n_pairs * shared - expected) / (maximum - expected)
    return indices


def last_step_prefix(estimator: BaseEstimator) -> str:
    """What the names of the last step's parameters start with."""
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{last_step_prefix(step)}"


def is_tree_cut_by_count(clusterer: BaseEstimator) -> bool:
    return hasattr(clusterer, "linkage") and isinstance(clusterer.n_clusters, Integral)


def cluster_group(clusterers: list[BaseEstimator], X: ArrayLike) -> list[NDArray]:
    """The labels from clusterers that differ in nothing but where they cut their tree."""
    if len(clusterers) > 1 and is_tree_cut_by_count(clusterers[0]):
        return list(partitions(clusterers[0], X, [each.n_clusters for each in clusterers]))
    return [clone(each).fit_predict(X) for each in clusterers]
