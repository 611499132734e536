"""Which clusters of the condensed tree become the result.

Each rule marks candidates. Where marks are nested, the highest one wins.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import kernel
from skunsup._density.condensed import ROOT, Condensed


def excess_of_mass(tree: Condensed, allow_root: bool) -> NDArray:
    """The clusters that are at least as stable as the best choice among their descendants."""
    below = np.zeros(len(tree.parents))
    _best_below(tree.parents, tree.stabilities, below)
    is_marked = tree.stabilities >= below
    is_marked[ROOT] &= allow_root
    return is_marked


def leaves(tree: Condensed) -> NDArray:
    is_marked = np.ones(len(tree.parents), bool)
    is_marked[tree.parents] = False
    return is_marked


def without_splits_below(
    tree: Condensed, is_marked: NDArray, epsilon: float, allow_root: bool
) -> NDArray:
    """Raise each chosen cluster that was born below `epsilon` to its first ancestor born above."""
    stops = (tree.births > epsilon) | (tree.parents == ROOT) & (not allow_root)
    ancestors = _nearest_marked(tree.parents, stops)
    chosen = np.unique(highest_marked(tree, is_marked))
    chosen = chosen[chosen >= 0]
    raised = is_marked.copy()
    raised[ancestors[chosen[tree.births[chosen] < epsilon]]] = True
    return raised


def highest_marked(tree: Condensed, is_marked: NDArray) -> NDArray:
    """For each cluster, the highest marked one that holds it, or -1."""
    owners = np.where(is_marked, np.arange(len(is_marked)), -1)
    _inherit(tree.parents, owners)
    return owners


def _nearest_marked(parents: NDArray, is_marked: NDArray) -> NDArray:
    ancestors = np.where(is_marked, np.arange(len(parents)), parents)
    while ((above := ancestors[ancestors]) != ancestors).any():
        ancestors = above
    return ancestors


@kernel
def _best_below(parents: NDArray, stabilities: NDArray, below: NDArray) -> None:
    for cluster in range(len(parents) - 1, ROOT, -1):
        below[parents[cluster]] += max(stabilities[cluster], below[cluster])


@kernel
def _inherit(parents: NDArray, owners: NDArray) -> None:
    for cluster in range(len(parents)):
        if owners[parents[cluster]] >= 0:
            owners[cluster] = owners[parents[cluster]]
