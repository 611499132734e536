"""The tree of a hierarchical clustering."""

import operator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._labels import aligned, index_of, name_text
from skunsup._steps import fitted_steps
from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    NAME_SIZE,
    axes_for,
    longest_inches,
    points_across,
    size_to_fit,
)
from skunsup.plot._coloring import CLUSTER, Coloring, coloring_of
from skunsup.plot._inputs import RowNames, as_names, row_names_of
from skunsup.plot._tree import (
    branches_above,
    checked_linkage,
    fold_upward,
    linkage_of,
    node_sizes,
    top_leaves,
)

MAX_ROWS_IN_FULL = 100
LEAVES_WHEN_TRUNCATED = 40
MAX_NAMED_LEAVES = 300
MIXED = -1


@dataclass(eq=False, repr=False)
class DendrogramDisplay:
    """A tree of merges, with its branches in the colours of the clusters.

    Parameters
    ----------
    linkage_matrix : array-like of shape (n_samples - 1, 4)
        The tree, in SciPy's format.
    labels : array-like of shape (n_samples,), default=None
        What to colour by. A branch is coloured if all its rows have one label, or for measurements
        by their mean.
    row_names : array-like of shape (n_samples,), default=None
        The names of the leaves; by default, their row numbers.
    cut_height : float, default=None
        Where to draw a dashed line.
    legend_title : str, default=None
        The title of the colour key; by default, the name of a Series of labels.

    Attributes
    ----------
    leaves_ : ndarray of int
        The nodes at the foot of the drawing, in order. Those below ``n_samples`` are rows; the
        others stand for several, and are marked with their count in brackets.
    lines_ : matplotlib LineCollection
        The branches: two for each merge that is drawn, from a child up and across to its parent.
    cut_line_ : matplotlib Line2D or None
        The dashed line.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup import LinkageClustering
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import DendrogramDisplay
    >>> X = load_usarrests(as_frame=True).data
    >>> display = DendrogramDisplay.from_estimator(LinkageClustering(3).fit(X), X)
    >>> len(display.leaves_)
    50
    """

    linkage_matrix: ArrayLike
    _: KW_ONLY
    labels: ArrayLike | None = None
    row_names: ArrayLike | None = None
    cut_height: float | None = None
    legend_title: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        ax: Axes | None = None,
        *,
        labels: ArrayLike | None = None,
        row_names: RowNames = None,
        max_leaves: int | None = None,
        orientation: str = "vertical",
    ) -> Self:
        """Draw the tree of a fitted clusterer, and its cut.

        Where the tree has inversions, so that no one height gives the clusters, the colours alone
        show the cut.

        Parameters
        ----------
        estimator : fitted clusterer or Pipeline
            A ``LinkageClustering``, a ``DensityClustering``, or an
            ``AgglomerativeClustering(compute_distances=True)``.
        X : DataFrame, default=None
            The training rows. Only their index is used.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        labels : array-like of shape (n_samples,), default=None
            What to colour by; by default, ``labels_``.
        row_names : array-like of shape (n_samples,) or False, default=None
            By default, the index of X. False gives the row numbers.
        max_leaves : int, default=None
            See :meth:`plot`.
        orientation : {"vertical", "horizontal"}, default="vertical"
            See :meth:`plot`.

        Returns
        -------
        display : DendrogramDisplay
        """
        model = fitted_steps(estimator)[-1]
        return cls(
            linkage_of(model),
            labels=model.labels_ if labels is None else aligned(labels, index_of(X), "labels"),
            row_names=row_names_of(X, row_names, any_index=True),
            cut_height=height_of_cut(model),
            legend_title=CLUSTER if labels is None else None,
        ).plot(ax, max_leaves=max_leaves, orientation=orientation)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        max_leaves: int | None = None,
        orientation: str = "vertical",
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure that grows with the leaves.
        max_leaves : int, default=None
            Draw only the top of the tree, down to this many leaves. By default a tree of up to 100
            rows is drawn whole, and a larger one to 40 leaves: fewer in small axes, or up to 100 to
            reach the cut.
        orientation : {"vertical", "horizontal"}, default="vertical"
            The direction of the height axis. Long names read better in a horizontal tree.

        Returns
        -------
        display : DendrogramDisplay
        """
        if orientation not in ("vertical", "horizontal"):
            raise ValueError(f"orientation={orientation!r}: use 'vertical' or 'horizontal'.")
        merges = checked_linkage(self.linkage_matrix, "linkage_matrix")
        n_rows = len(merges) + 1
        upright = orientation == "vertical"
        length = points_across(ax)[0 if upright else 1] if isinstance(ax, Axes) else np.inf
        leaves = top_leaves(merges, self._count_leaves(merges[:, 2], max_leaves, length))
        names = self._leaf_names(merges, leaves) if len(leaves) <= MAX_NAMED_LEAVES else []
        key = coloring_of(self.labels, n_rows, self.legend_title)
        colors = node_colors(merges, key)
        if key.groups is not None and len(key.groups.names) == 1:
            key = key._replace(groups=None)

        along = max(4, 0.14 * len(names) + 0.8) if names else 8
        across = 3.8 + longest_inches(names)
        width, height = (along, across) if upright else (across + 0.7, along)
        ax = axes_for(ax, width + key.key_inches(), max(height, key.key_height() + 0.3))
        branches, nodes = branches_above(merges, leaves, range(len(leaves)))
        self.lines_ = LineCollection(
            list(branches if upright else branches[..., ::-1]),
            colors=colors[nodes],
            linewidths=1.3 if names else 0.5,
            clip_on=False,
        )
        ax.add_collection(self.lines_)
        self.cut_line_ = None
        if self.cut_height is not None:
            draw_line = ax.axhline if upright else ax.axvline
            self.cut_line_ = draw_line(self.cut_height, color=INK, linestyle="--", linewidth=0.8)
        top = 1.03 * max(merges[:, 2].max(), self.cut_height or 0) or 1
        label_axes(ax, names, len(leaves), top, upright=upright)
        if len(leaves) < n_rows:
            (ax.set_xlabel if upright else ax.set_ylabel)("In brackets: the rows in a branch")
        key.add_key(ax)
        self.leaves_, self.ax_, self.figure_ = np.array(leaves), ax, ax.figure
        return self

    def _count_leaves(self, heights: NDArray, max_leaves: int | None, length: float) -> int:
        n_rows = len(heights) + 1
        if max_leaves is not None:
            return min(check_scalar(max_leaves, "max_leaves", Integral, min_val=2), n_rows)
        if n_rows <= MAX_ROWS_IN_FULL:
            return n_rows
        at_cut = 1 if self.cut_height is None else 1 + (heights > self.cut_height).sum()
        legible = np.clip(length / (NAME_SIZE + 1), 2, LEAVES_WHEN_TRUNCATED)
        return int(np.clip(at_cut, legible, MAX_ROWS_IN_FULL))

    def _leaf_names(self, merges: NDArray, leaves: list[int]) -> list[str]:
        n_rows, sizes = len(merges) + 1, node_sizes(merges)
        names = range(n_rows) if self.row_names is None else as_names(self.row_names, n_rows)
        return [name_text(names[i]) if i < n_rows else f"({sizes[i]:,})" for i in leaves]


def node_colors(merges: NDArray, coloring: Coloring) -> NDArray:
    """The colour of the group that a node's rows share, or of their mean measurement."""
    if coloring.scale is not None:
        values = coloring.scale.values
        known = np.isfinite(values)
        sums, counts = (
            np.array(fold_upward(merges, each.tolist(), operator.add), dtype=np.float64)
            for each in (np.where(known, values, 0), known.astype(int))
        )
        return coloring.scale.colors_of(sums / np.where(counts > 0, counts, np.nan))
    if coloring.groups is None:
        return np.broadcast_to(coloring.colors[0], (2 * len(merges) + 1, 3))
    codes = fold_upward(merges, coloring.groups.codes.tolist(), lambda a, b: a if a == b else MIXED)
    return np.vstack([coloring.groups.colors, to_rgb("#777777")])[codes]  # MIXED picks the last.


def height_of_cut(model: BaseEstimator) -> float | None:
    """A height between the merges that were made and those that were not, if there is one."""
    if getattr(model, "min_cluster_size", None):  # Its clusters end at different heights.
        return getattr(model, "distance_threshold", None)
    made, undone = np.split(model.distances_, [model.n_leaves_ - model.n_clusters_])
    low, high = made.max(initial=0), undone.min(initial=np.inf)
    if model.distance_threshold is not None and low <= model.distance_threshold <= high < np.inf:
        return model.distance_threshold
    return float(low + high) / 2 if low <= high < np.inf else None


def label_axes(ax: Axes, names: list[str], n_leaves: int, top: float, *, upright: bool) -> None:
    size = size_to_fit(n_leaves, points_across(ax)[0 if upright else 1])
    if upright:
        ax.set(xlim=(-1, n_leaves), ylim=(0, top), ylabel="Height")
        ax.set_xticks(range(len(names)), names, rotation=90, fontsize=size, **AS_TYPED)
    else:
        ax.set(ylim=(n_leaves, -1), xlim=(0, top), xlabel="Height")
        ax.set_yticks(range(len(names)), names, fontsize=size, **AS_TYPED)
    ax.tick_params(axis="x" if upright else "y", length=0)
    ax.spines["bottom" if upright else "left"].set_visible(False)
