"""A map of the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skunsup import DeflationPCA
from skunsup._labels import aligned, index_of
from skunsup._steps import (
    fitted_rows,
    fitted_steps,
    ignores_units,
    is_clusterer,
    labels_from,
    takes_pairs,
    transform_through,
)
from skunsup.inspection._names import column_names_of, names_entering, numbered_features
from skunsup.plot._canvas import axes_for
from skunsup.plot._coloring import CLUSTER, coloring_of
from skunsup.plot._inputs import (
    RowNames,
    aligned_options,
    as_floats,
    chosen_pair,
    component_names,
    plane_of,
    row_names_of,
)
from skunsup.plot._mixed import on_one_scale, uses_gower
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
class EmbeddingDisplay:
    """A scatter of the rows in two dimensions, coloured by any labels.

    Both axes have one scale, so that distances can be read. More than 50,000 rows are drawn as
    an image of their density, in which a lone row still shows.

    Parameters
    ----------
    embedding : array-like of shape (n_samples, 2)
        The rows' coordinates.
    labels : array-like of shape (n_samples,), default=None
        What to colour by. Missing values and -1 are grey. More than 20 distinct numbers or dates
        get a colour bar, unless they are categorical or number up to 60 clusters from 0 or 1. A
        Series is matched to a frame by its index.
    row_names : array-like of shape (n_samples,), default=None
        Names to write beside the points; an empty one is skipped. Of more than 100, only the 20
        farthest from the middle are written.
    axis_names : pair of str, default=("", "")
        The titles of the axes.
    legend_title : str, default=None
        The title of the colour key; by default, the name of a Series of labels.

    Attributes
    ----------
    scatter_ : matplotlib Artist
        The points, or the image of their density.
    texts_ : list of matplotlib Text
        The names of the rows.
    ellipses_ : list of matplotlib Ellipse
        One for each group of 3 or more rows, if they were asked for. Noise has none.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skunsup import DeflationPCA
    >>> from skunsup.plot import EmbeddingDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> EmbeddingDisplay.from_estimator(DeflationPCA().fit(X), X, labels=y).ax_.get_xlabel()
    'PC1 (92.5%)'
    """

    embedding: ArrayLike
    _: KW_ONLY
    labels: ArrayLike | None = None
    row_names: ArrayLike | None = None
    axis_names: Sequence[str] = ("", "")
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
        components: Sequence[int] = (0, 1),
        ellipses: bool = False,
        **scatter_kwargs: Any,
    ) -> Self:
        """Draw the rows as a fitted model sees them.

        Parameters
        ----------
        estimator : fitted estimator or Pipeline
            A transformer gives the coordinates. A clusterer gives the colours, and the coordinates
            are then its input: along the principal axes, if that has more than two columns and
            does not come straight from a reduction. Under Gower's distance, numbers are scaled to
            their ranges and categories become columns of 0 and 1. The columns of a mixture are
            standardised.
        X : array-like or sparse matrix of shape (n_samples, n_features), default=None
            The rows to draw. By default, those of the model's ``embedding_``.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        labels : array-like of shape (n_samples,), default=None
            What to colour by; by default the clusters, if any.
        row_names : array-like of shape (n_samples,) or bool, default=None
            By default a short frame's index, unless of integers. True takes any, and False none.
        components : pair of int, default=(0, 1)
            Which coordinates to draw.
        ellipses : bool, default=False
            Draw for each group the ellipse that holds 95% of a normal distribution with its mean
            and covariance.
        **scatter_kwargs
            Passed to :meth:`matplotlib.axes.Axes.scatter`.

        Returns
        -------
        display : EmbeddingDisplay
        """
        steps = fitted_steps(estimator)
        *earlier, model = steps
        if X is None and not hasattr(model, "embedding_"):
            raise ValueError(f"{type(model).__name__} keeps no embedding_. Pass the rows as X.")
        transformed = None if X is None else transform_through(earlier, X)
        by_cluster = labels is None and is_clusterer(model)
        if is_clusterer(model):
            coordinates, names = view_of_input(
                steps,
                transformed,
                column_names_of(X, None, steps[0]),
                max(np.max(components) + 1, 2),
            )
        else:
            if X is not None and hasattr(model, "transform"):
                coordinates = model.transform(transformed)
            else:
                coordinates = fitted_rows(model, "embedding_", transformed)
            names = component_names(model, coordinates.shape[1])
        pair = chosen_pair(components, coordinates.shape[1])
        return cls(
            plane_of(coordinates, pair),
            labels=labels_from(model, transformed)
            if by_cluster
            else aligned(labels, index_of(X), "labels"),
            row_names=row_names_of(X, row_names),
            axis_names=[names[i] for i in pair],
            legend_title=CLUSTER if by_cluster else None,
        ).plot(ax, ellipses=ellipses, **aligned_options(scatter_kwargs, X))

    def plot(
        self, ax: Axes | None = None, *, ellipses: bool = False, **scatter_kwargs: Any
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        ellipses : bool, default=False
            Draw for each group the ellipse that holds 95% of a normal distribution with its mean
            and covariance.
        **scatter_kwargs
            Passed to :meth:`matplotlib.axes.Axes.scatter`, for up to 50,000 rows.

        Returns
        -------
        display : EmbeddingDisplay
        """
        points = as_floats(self.embedding, "embedding").astype(np.float64)
        if points.shape[1] != 2:
            raise ValueError(f"embedding has {points.shape[1]} columns. Give the 2 to draw.")
        row_names = aligned(self.row_names, index_of(self.embedding), "row_names")
        labels = aligned(self.labels, index_of(self.embedding), "labels")
        coloring = coloring_of(labels, len(points), self.legend_title)
        side = 5.5 if row_names is None else 7
        ax = axes_for(
            ax, side + coloring.key_inches(max_legend_entries(row_names)), height_for(side, points)
        )
        self.scatter_ = draw_points(
            ax, points, coloring.colors, aligned_options(scatter_kwargs, self.embedding)
        )
        self.ellipses_ = draw_ellipses(ax, points, coloring) if ellipses else []
        self.texts_ = name_points(NamePlacer(ax), points, row_names, coloring.groups)
        coloring.add_key(ax, max_legend_entries(row_names))
        ax.margins(0.08 if self.texts_ else 0.04)
        label_plane(ax, self.axis_names)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def view_of_input(
    steps: list[BaseEstimator], X: ArrayLike | None, columns: Iterable | None, n_axes: int
) -> tuple[NDArray, list[str]]:
    """Coordinates for the rows that a clusterer was given, and the names of their axes."""
    if takes_pairs(steps[-1]):
        raise ValueError(
            "The clusterer takes a precomputed matrix, which has no coordinates. "
            "Draw an embedding of the rows, and pass the clusters as labels=."
        )
    names = None
    if uses_gower(steps[-1]):
        X, names = on_one_scale(steps[-1], X)
    rows = as_floats(X, "X", accept_sparse="csr", ensure_all_finite="allow-nan")
    width = rows.shape[1]
    if len(steps) > 1 and any(hasattr(steps[-2], mark) for mark in ("components_", "embedding_")):
        return rows, component_names(steps[-2], width)
    if width < n_axes or (width == n_axes and not np.isnan(rows.sum())):  # PCA fills any gaps.
        titles = names or names_entering(steps, columns)
        return rows, list(numbered_features(width) if titles is None else titles)
    scale = ignores_units(steps[-1]) and not uses_gower(steps[-1])
    pca = DeflationPCA(n_axes, scale=scale, random_state=0)
    return np.asarray(pca.fit_transform(rows)), component_names(pca, n_axes)
