"""The order in which features describe a cluster or a component."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table

RARE = 0.05  # A share of the rows.


class TopFeatures(NamedTuple):
    """The result of :func:`top_features`: a row for each component or cluster, strongest first.

    Attributes
    ----------
    names : ndarray of str of shape (n_components, n)
        The features' names.
    weights : ndarray of shape (n_components, n)
        Their weights, with their signs.
    """

    names: NDArray
    weights: NDArray


def strongest(importance: NDArray, n: int) -> NDArray:
    """The positions of each row's n largest entries, largest first. Ties keep their order."""
    n = min(n, importance.shape[1])
    order = np.empty((len(importance), n), np.intp)
    for row, out in zip(np.fmax(importance, -np.inf), order, strict=True):  # NaN comes last.
        candidates = np.flatnonzero(row >= np.partition(row, -n)[-n])
        out[:] = candidates[np.argsort(-row[candidates], kind="stable")[:n]]
    return order


def top_of(weights: NDArray, importance: NDArray, names: NDArray, n: int) -> TopFeatures:
    order = strongest(importance, n)
    return TopFeatures(names[order], np.take_along_axis(weights, order, axis=1))


def cluster_importance(effects: NDArray, *, by_excess: bool) -> NDArray:
    """The absolute effect. In counts, most features are absent from any cluster: the excess."""
    # Of two effects that are opposite up to rounding, as of two categories, the positive leads.
    importance = effects if by_excess else np.abs(effects) + 1e-9 * effects
    return np.nan_to_num(importance, nan=-np.inf)


def category_discounts(effects: NDArray, stds: NDArray, columns: NDArray) -> NDArray:
    """Factors on the importance of categories, given the column that each comes from.

    A rare category has so small a standard deviation that two or three rows would lead a cluster.
    And of a pair, that a cluster has fewer of one only repeats that it has more of the other.
    """
    is_repeat = (np.bincount(columns)[columns] == 2) & (effects < 0)
    return np.where(is_repeat, 0, np.fmin(stds / math.sqrt(RARE * (1 - RARE)), 1))


def component_importance(components: NDArray) -> NDArray:
    """The absolute weight, or for non-negative components what is particular to each.

    With each scaled to a distribution p, and q their mean, that is the Pearson residual
    (p - q) / sqrt(q). A common feature then leads only where it is much more common than elsewhere.
    """
    if components.min() < 0 or np.count_nonzero(components.any(axis=1)) < 2:
        return np.abs(components)
    totals = components.sum(axis=1, keepdims=True, dtype=np.float64)
    p = components / np.where(totals > 0, totals, 1)
    q = p.sum(axis=0) / np.count_nonzero(totals)
    return np.divide(p - q, np.sqrt(q), out=np.full_like(p, -np.inf), where=p * q > 0)


def is_sparse_non_negative(table: Table) -> bool:
    """Whether it is like counts: nowhere negative, and stored as sparse or mostly zero."""
    if not isinstance(table, np.ndarray):
        return not (table.data < 0).any()
    return bool(np.fmin.reduce(table, axis=None) == 0 and 2 * np.count_nonzero(table) < table.size)
