"""Cuts of a tree in which a branch below a least size is no cluster."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import kernel


class Branches:
    """A split counts only if both of its sides have `min_size` rows, or that total of `counts`."""

    def __init__(self, Z: NDArray, min_size: float, counts: NDArray | None = None) -> None:
        self.children = Z[:, :2].astype(np.int64)
        sizes = np.r_[np.ones(len(Z) + 1) if counts is None else counts, np.zeros(len(Z))]
        _add_up(self.children, sizes)
        self.splits = np.flatnonzero(sizes[self.children].min(axis=1) >= min_size)[::-1]

    @property
    def most_clusters(self) -> int:
        return len(self.splits) + 1

    def cut(self, n_clusters: int) -> NDArray:
        """The sides of the highest splits. Small branches that hang above them are labelled -1."""
        n = len(self.children) + 1
        is_split, labels = np.zeros(n - 1, bool), np.empty(2 * n - 1, np.int64)
        is_split[self.splits[: n_clusters - 1]] = True
        _label(self.children, is_split, np.zeros(2 * n - 1, bool), labels)
        return labels[:n]


@kernel
def _add_up(children: NDArray, sizes: NDArray) -> None:
    for step in range(len(children)):
        sizes[len(children) + 1 + step] = sizes[children[step, 0]] + sizes[children[step, 1]]


@kernel
def _label(children: NDArray, is_split: NDArray, is_divided: NDArray, labels: NDArray) -> None:
    """A node is divided if a split lies at or below it."""
    n, n_labels = len(children) + 1, 0
    for step in range(n - 1):
        a, b = children[step, 0], children[step, 1]
        is_divided[n + step] = is_split[step] or is_divided[a] or is_divided[b]
    labels[-1] = -1 if is_divided[-1] else 0
    for step in range(n - 2, -1, -1):
        for child in children[step]:
            labels[child] = labels[n + step]
            if is_split[step] and not is_divided[child]:
                labels[child], n_labels = n_labels, n_labels + 1
