"""Rows and features in one picture."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._labels import aligned, index_of
from skunsup._steps import fitted_steps, is_clusterer, labels_from, transform_through
from skunsup.inspection._names import (
    checked_names,
    column_names_of,
    names_entering,
    numbered_features,
)
from skunsup.inspection._patterns import directions_of
from skunsup.plot._canvas import INK, FullTicks, axes_for
from skunsup.plot._coloring import CLUSTER, coloring_of
from skunsup.plot._groups import PALETTE
from skunsup.plot._inputs import (
    RowNames,
    aligned_options,
    as_floats,
    chosen_pair,
    component_names,
    last_reduction,
    plane_of,
    row_names_of,
)
from skunsup.plot._placement import NamePlacer
from skunsup.plot._points import (
    draw_ellipses,
    draw_points,
    height_for,
    label_plane,
    max_legend_entries,
    name_points,
)


@dataclass(eq=False, repr=False)
class BiplotDisplay:
    """The rows' scores on two components as points, and the features' loadings as arrows.

    Scores are read on the bottom and left axes, and loadings on the top and right. A row far
    along an arrow is high in that feature.

    Parameters
    ----------
    scores : array-like of shape (n_samples, 2)
        The rows' coordinates.
    loadings : array-like of shape (n_features, 2)
        The features' weights in the two components.
    feature_names : sequence of str, default=None
        The names of the arrows; by default ``x0``, ``x1``, and so on.
    labels, row_names : array-like of shape (n_samples,), default=None
        Colours and names for the rows, as in :class:`EmbeddingDisplay`.
    axis_names : pair of str, default=("PC1", "PC2")
        The titles of the axes.
    legend_title : str, default=None
        The title of the colour key; by default, the name of a Series of labels.

    Attributes
    ----------
    scatter_ : matplotlib Artist
        The points, or the image of their density.
    texts_ : list of matplotlib Text
        The names of the rows.
    arrows_ : list of matplotlib FancyArrowPatch
        The arrows, in the order of their features.
    arrow_texts_ : list of matplotlib Text
        Their names, each anchored at its arrow's tip.
    arrow_scale_ : float
        The length on the score axes of a loading of 1.
    ellipses_ : list of matplotlib Ellipse
        One for each group of 3 or more rows, if they were asked for. Noise has none.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup import DeflationPCA
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import BiplotDisplay
    >>> X = load_usarrests(as_frame=True).data
    >>> display = BiplotDisplay.from_estimator(DeflationPCA(scale=True).fit(X), X)
    >>> [text.get_text() for text in display.arrow_texts_]
    ['Murder', 'Assault', 'UrbanPop', 'Rape']
    """

    scores: ArrayLike
    loadings: ArrayLike
    _: KW_ONLY
    feature_names: Iterable | None = None
    labels: ArrayLike | None = None
    row_names: ArrayLike | None = None
    axis_names: Sequence[str] = ("PC1", "PC2")
    legend_title: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        ax: Axes | None = None,
        *,
        labels: ArrayLike | None = None,
        row_names: RowNames = None,
        feature_names: Iterable | None = None,
        components: Sequence[int] = (0, 1),
        n_arrows: int = 15,
        ellipses: bool = False,
        **scatter_kwargs: Any,
    ) -> Self:
        """Draw the biplot of a fitted PCA.

        Parameters
        ----------
        estimator : fitted estimator or Pipeline
            A model with ``components_``, or a Pipeline with one in it.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to draw.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        labels : array-like of shape (n_samples,), default=None
            What to colour by; by default the clusters, if the Pipeline ends in a clusterer.
        row_names : array-like of shape (n_samples,) or bool, default=None
            By default a short frame's index, unless of integers. True takes any, and False none.
        feature_names : sequence of str, default=None
            By default, the names from a frame or a vectoriser.
        components : pair of int, default=(0, 1)
            Which components to draw.
        n_arrows : int, default=15
            How many arrows to draw at most. The longest are kept.
        ellipses : bool, default=False
            Draw for each group the ellipse that holds 95% of a normal distribution with its mean
            and covariance.
        **scatter_kwargs
            Passed to :meth:`matplotlib.axes.Axes.scatter`.

        Returns
        -------
        display : BiplotDisplay
        """
        steps = fitted_steps(estimator)
        end = last_reduction(steps, "components_") + 1
        directions = directions_of(steps[end - 1])
        pair = chosen_pair(components, len(directions))
        scores = transform_through(steps[:end], X)
        if by_cluster := labels is None and is_clusterer(steps[-1]):
            labels = labels_from(steps[-1], transform_through(steps[end:-1], scores))
        axis_names = component_names(steps[end - 1], len(directions))
        return cls(
            plane_of(scores, pair),
            directions[pair].T,
            feature_names=names_entering(steps[:end], column_names_of(X, feature_names, steps[0])),
            labels=aligned(labels, index_of(X), "labels"),
            row_names=row_names_of(X, row_names),
            axis_names=[axis_names[i] for i in pair],
            legend_title=CLUSTER if by_cluster else None,
        ).plot(ax, n_arrows=n_arrows, ellipses=ellipses, **aligned_options(scatter_kwargs, X))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        n_arrows: int = 15,
        ellipses: bool = False,
        **scatter_kwargs: Any,
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        n_arrows : int, default=15
            How many arrows to draw at most. The longest are kept.
        ellipses : bool, default=False
            Draw for each group the ellipse that holds 95% of a normal distribution with its mean
            and covariance.
        **scatter_kwargs
            Passed to :meth:`matplotlib.axes.Axes.scatter`, for up to 50,000 rows.

        Returns
        -------
        display : BiplotDisplay
        """
        check_scalar(n_arrows, "n_arrows", Integral, min_val=1)
        scores = as_floats(self.scores, "scores").astype(np.float64)
        loadings = as_floats(self.loadings, "loadings").astype(np.float64)
        names = numbered_features(len(loadings))
        if self.feature_names is not None:
            names = checked_names(self.feature_names, len(loadings), "feature_names")
        row_names = aligned(self.row_names, index_of(self.scores), "row_names")
        labels = aligned(self.labels, index_of(self.scores), "labels")
        coloring = coloring_of(labels, len(scores), self.legend_title)
        lengths = np.hypot(*loadings.T)
        longest = np.sort(np.argsort(-lengths, kind="stable")[:n_arrows])
        scale = 0.85 * (np.hypot(*scores.T).max() or 1) / (lengths.max() or 1)
        side = 6.4 if row_names is None else 7.8
        height = height_for(side, np.vstack([scores, scale * loadings[longest]]))
        ax = axes_for(ax, side + coloring.key_inches(max_legend_entries(row_names)), height)

        color = PALETTE[5] if self.labels is None else INK
        placer = NamePlacer(ax)
        self.arrow_scale_, self.arrows_, self.arrow_texts_ = scale, [], []
        for feature in longest:
            tip = scale * loadings[feature]
            arrow = FancyArrowPatch((0, 0), tuple(tip), arrowstyle="-|>", shrinkA=0, shrinkB=0)
            arrow.set(color=color, linewidth=1.1, mutation_scale=10, zorder=2)
            ax.add_artist(arrow)  # `add_patch` would count its head, in points, as data.
            self.arrows_.append(arrow)
            style = {"color": color, "fontsize": 9, "fontweight": "bold"}
            self.arrow_texts_.append(placer.write(names[feature], tip, toward=tip, **style))
            placer.avoid(np.linspace(0, tip, 30))
        ax.update_datalim([(0, 0), *(1.1 * scale * loadings[longest])])

        self.scatter_ = draw_points(
            ax, scores, coloring.colors, aligned_options(scatter_kwargs, self.scores)
        )
        self.ellipses_ = draw_ellipses(ax, scores, coloring) if ellipses else []
        self.texts_ = name_points(placer, scores, row_names, coloring.groups)
        coloring.add_key(ax, max_legend_entries(row_names))
        ax.margins(0.09, 0.06)
        label_plane(ax, self.axis_names)
        add_loading_axes(ax, scale, color)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def add_loading_axes(ax: Axes, scale: float, color: str) -> None:
    for draw_line in (ax.axhline, ax.axvline):
        draw_line(0, color="0.85", linewidth=0.6, zorder=0)
    # Not lambdas, so that the figure pickles.
    functions = (partial(np.multiply, 1 / scale), partial(np.multiply, scale))
    top = ax.secondary_xaxis("top", functions=functions)
    right = ax.secondary_yaxis("right", functions=functions)
    top.set_xlabel("Loading", color=color)
    for axis in (top.xaxis, right.yaxis):
        axis.set_tick_params(colors=color, labelsize=8)
        axis.set_major_formatter(FullTicks())
    if legend := ax.get_legend():
        legend.borderaxespad = 3.5  # Clear of the right-hand ticks.
        legend.set_loc("center left")
        legend.set_bbox_to_anchor((1, 0.5))
