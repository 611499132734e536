"""Trees in SciPy's format: the rows are the first nodes, and each merge adds one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn.base import BaseEstimator

Value = TypeVar("Value")


def has_a_tree(model: BaseEstimator) -> bool:
    return hasattr(model, "linkage_matrix_") or hasattr(model, "children_")


def linkage_of(model: BaseEstimator) -> NDArray:
    if hasattr(model, "linkage_matrix_"):
        return model.linkage_matrix_.copy()
    if not has_a_tree(model):
        raise TypeError(f"{type(model).__name__} builds no tree. Pass a LinkageClustering.")
    if len(getattr(model, "distances_", ())) < model.n_leaves_ - 1:
        raise ValueError(
            f"This {type(model).__name__} did not keep the heights of all its merges. "
            "Fit it with compute_distances=True and compute_full_tree=True."
        )
    return with_sizes(model.children_, model.distances_)


def with_sizes(children: NDArray, heights: NDArray) -> NDArray:
    sizes = fold_upward(children, [1] * (len(children) + 1), lambda a, b: a + b)
    return np.column_stack([children, heights, sizes[len(children) + 1 :]]).astype(np.float64)


def checked_linkage(linkage: object, name: str) -> NDArray:
    merges = np.array(linkage, dtype=np.float64)
    is_valid_linkage(merges, throw=True, name=name)
    return with_sizes(merges[:, :2], merges[:, 2])


def fold_upward(
    merges: NDArray, of_rows: Sequence[Value], combine: Callable[[Value, Value], Value]
) -> list[Value]:
    """A value for every node: the rows' own, and for each merge those of its children combined."""
    values = list(of_rows)
    for left, right in merges[:, :2].astype(np.intp).tolist():
        values.append(combine(values[left], values[right]))
    return values


def node_sizes(merges: NDArray) -> NDArray:
    return np.concatenate([np.ones(len(merges) + 1), merges[:, 3]]).astype(np.intp)


def top_leaves(merges: NDArray, n_leaves: int) -> list[int]:
    """The nodes that remain when the last merges are undone, from left to right."""
    n_rows, n_nodes = len(merges) + 1, 2 * len(merges) + 1
    leaves, stack = [], [n_nodes - 1]
    while stack:
        node = stack.pop()
        if node > n_nodes - n_leaves:
            stack += [int(merges[node - n_rows, 1]), int(merges[node - n_rows, 0])]
        else:
            leaves.append(node)
    return leaves


def branches_above(
    merges: NDArray, leaves: Sequence[int], positions: Sequence[float]
) -> tuple[NDArray, list[int]]:
    """The corners of each branch as (position, height), and the node that it rises from."""
    n_rows, n_nodes = len(merges) + 1, 2 * len(merges) + 1
    points = {leaf: (position, 0.0) for leaf, position in zip(leaves, positions, strict=True)}
    branches, nodes = [], []
    for parent in range(n_nodes - len(leaves) + 1, n_nodes):
        pair, height = merges[parent - n_rows, :2].astype(int).tolist(), merges[parent - n_rows, 2]
        points[parent] = ((points[pair[0]][0] + points[pair[1]][0]) / 2, height)
        branches += [[points[child], (points[child][0], height), points[parent]] for child in pair]
        nodes += pair
    return np.reshape(branches, (-1, 3, 2)), nodes
