"""How well each row sits in its cluster."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skunsup._labels import aligned, index_of, name_text
from skunsup._steps import (
    check_clusterer,
    fitted_steps,
    labels_from,
    metric_of,
    transform_through,
)
from skunsup.model_selection._indices import as_float_rows, is_trivial, silhouettes
from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    LEGEND_ROWS,
    add_legend,
    axes_for,
    longest_inches,
    points_across,
    size_to_fit,
)
from skunsup.plot._groups import groups_of
from skunsup.plot._inputs import RowNames, as_names, row_names_of

MAX_NAMED_ROWS = 80
MAX_NAMED_CLUSTERS = 60
MAX_STEPS = 500  # In a cluster's outline. The values are sorted, so more would not show.


@dataclass(eq=False, repr=False)
class SilhouetteDisplay:
    """Rousseeuw's silhouette plot: a bar for each row, sorted within its cluster.

    A value near 1 means that the row is far nearer to its own cluster than to the next, and a
    negative one that it is nearer to another.

    Parameters
    ----------
    silhouettes : array-like of shape (n_samples,)
        Each row's silhouette.
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    row_names : array-like of shape (n_samples,), default=None
        The names of the bars, written for up to 80 rows.

    Attributes
    ----------
    bars_ : list of matplotlib StepPatch
        The bars of each cluster, as one shape.
    mean_line_ : matplotlib Line2D
        The dashed line at the mean silhouette.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup import LloydKMeans
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import SilhouetteDisplay
    >>> X = load_usarrests().data
    >>> display = SilhouetteDisplay.from_estimator(LloydKMeans(2, random_state=0).fit(X), X)
    >>> print(display.silhouettes.mean().round(2))
    0.59
    """

    silhouettes: ArrayLike
    labels: ArrayLike
    _: KW_ONLY
    row_names: ArrayLike | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        ax: Axes | None = None,
        *,
        labels: ArrayLike | None = None,
        row_names: RowNames = None,
    ) -> Self:
        """Draw the silhouettes of a fitted clusterer, in its own space and metric.

        The time is quadratic in the rows. Rows of noise count as 0.

        Parameters
        ----------
        estimator : fitted clusterer or Pipeline
            If it has no ``predict``, X must be its training rows.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to measure.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        labels : array-like of shape (n_samples,), default=None
            The groups to measure, such as known classes or the clusters under other names. By
            default, the clusters.
        row_names : array-like of shape (n_samples,) or bool, default=None
            By default a short frame's index, unless of integers. True takes any, and False none.

        Returns
        -------
        display : SilhouetteDisplay
        """
        *earlier, clusterer = fitted_steps(estimator)
        check_clusterer(clusterer)
        transformed = transform_through(earlier, X)
        labels = (
            labels_from(clusterer, transformed)
            if labels is None
            else aligned(labels, index_of(X), "labels")
        )
        rows = as_float_rows(transformed, clusterer)
        groups = groups_of(labels, rows.shape[0])
        codes = np.where(groups.is_grey[groups.codes], -1, groups.codes)
        if is_trivial(codes):
            raise ValueError(
                "Silhouettes need at least 2 clusters, and fewer clusters than rows, but these "
                f"rows fall into {np.count_nonzero(~groups.is_grey)}. Fit another number."
            )
        values = silhouettes(rows, codes, metric_of(clusterer, rows))
        return cls(values, labels, row_names=row_names_of(X, row_names)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.

        Returns
        -------
        display : SilhouetteDisplay
        """
        values = np.asarray(self.silhouettes)
        row_names = aligned(self.row_names, index_of(self.silhouettes), "row_names")
        groups = groups_of(aligned(self.labels, index_of(self.silhouettes), "labels"), len(values))
        order, sizes = np.lexsort((-values, groups.codes)), np.bincount(groups.codes)
        names = [f"{name} (n = {size:,})" for name, size in zip(groups.names, sizes, strict=True)]
        has_row_names = row_names is not None and len(values) <= MAX_NAMED_ROWS
        # A small cluster still takes the room of its name.
        min_height = 0 if has_row_names else len(values) / max(25, len(sizes))
        slots = np.maximum(sizes, min_height) + (0.6 if has_row_names else 0.15 * min_height)
        starts = slots.cumsum() - (slots + sizes) / 2

        if has_row_names:
            within = np.arange(len(values)) - np.repeat(sizes.cumsum() - sizes, sizes)
            ticks, n_lines = np.repeat(starts, sizes) + within + 0.5, slots.sum()
            tick_names = list(map(name_text, as_names(row_names, len(values))[order]))
        else:
            shown = slice(None if len(sizes) <= MAX_NAMED_CLUSTERS else 0)
            ticks, tick_names = (starts + sizes / 2)[shown], names[shown]
            n_lines = slots.sum() / slots.min() if tick_names else np.float64(1)
        has_legend = has_row_names and len(sizes) <= LEGEND_ROWS
        width = 4.6 + longest_inches(tick_names) + has_legend * (0.5 + longest_inches(names, 9))
        ax = axes_for(ax, width, max(4.2, 0.13 * n_lines + 0.8))

        self.bars_ = []
        clusters = np.split(values[order], sizes.cumsum()[:-1])
        for cluster, start, color in zip(clusters, starts, groups.colors, strict=True):
            n_steps = min(len(cluster), MAX_STEPS)
            steps = cluster[np.linspace(0, len(cluster) - 1, n_steps).round().astype(int)]
            edges = start + np.linspace(0, len(cluster), n_steps + 1)
            bars = ax.stairs(steps, edges, orientation="horizontal", fill=True, color=color)
            self.bars_.append(bars)
        self.mean_line_ = ax.axvline(values.mean(), color=INK, linestyle="--", linewidth=0.8)
        ax.axvline(0, color=INK, linewidth=0.6)
        ax.set(xlim=(min(values.min(), 0) - 0.02, 1), ylim=(slots.sum(), 0))
        ax.set_xlabel(f"Silhouette (mean {values.mean():.2f}, dashed)")
        ax.set_ylabel("" if has_row_names else "Cluster")
        size = size_to_fit(n_lines, points_across(ax)[1])
        ax.set_yticks(ticks, tick_names, fontsize=size, **AS_TYPED)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        if has_legend:
            add_legend(ax, names, groups.colors, "Cluster")
        self.ax_, self.figure_ = ax, ax.figure
        return self
