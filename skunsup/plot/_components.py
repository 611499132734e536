"""What a model has learnt: atoms as images, spectra as curves, sources as maps, topics as bars."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._labels import index_of
from skunsup._steps import fitted_steps
from skunsup.inspection._names import as_text, checked_names, column_names_of, numbered_features
from skunsup.inspection._patterns import patterns_of
from skunsup.inspection._ranking import (
    cluster_importance,
    component_importance,
    is_sparse_non_negative,
    top_of,
)
from skunsup.plot._bars import draw_bars
from skunsup.plot._curves import limits_of, stack_curves
from skunsup.plot._groups import color_at
from skunsup.plot._images import as_images, draw_images
from skunsup.plot._inputs import as_floats, chosen, component_names
from skunsup.plot._maps import checked_sites, draw_maps

MOST_BY_DEFAULT = {"images": 400, "curves": 40, "maps": 40, "bars": 20}


@dataclass(eq=False, repr=False)
class ComponentsDisplay:
    """Components or cluster centres, as a grid of images, stacked curves, maps, or bars.

    Bars show the features of :func:`~skunsup.inspection.top_features`, on one scale. The curves
    and maps of clusters share one too. Those of components, and all images, each have their own.
    Zero is a grey line under a curve, white in a map, and mid-grey in an image of signed values.

    Parameters
    ----------
    components : array-like of shape (n_components, n_features)
        A row for each component.
    names : sequence of str, default=None
        The names of the components; by default, their positions.
    feature_names : sequence of str, default=None
        The names of the features.
    mean : array-like of shape (n_features,), default=None
        The mean row, if the components are cluster centres. Bars and maps then show the difference
        from it, and bars and curves take the clusters' colours.
    importance : array-like of shape (n_components, n_features), default=None
        What bars are chosen and ordered by; by default, as in ``top_features``.
    scale : array-like of shape (n_features,), default=None
        The features' standard deviations, if bars are to be drawn in them.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        For images: the whole grid, filled row by row.
    lines_ : list of matplotlib Line2D
        For curves: from the top down.
    axes_ : list of matplotlib Axes
        For bars and maps: a panel for each component, within the bounds of ``ax_``.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skunsup import DeflationPCA
    >>> from skunsup.plot import ComponentsDisplay
    >>> pca = DeflationPCA(16).fit(load_digits().data)
    >>> ComponentsDisplay.from_estimator(pca, image_shape=(8, 8)).image_.get_array().shape
    (35, 35, 4)
    """

    components: ArrayLike
    _: KW_ONLY
    names: Iterable | None = None
    feature_names: Iterable | None = None
    mean: ArrayLike | None = None
    importance: ArrayLike | None = None
    scale: ArrayLike | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        ax: Axes | None = None,
        *,
        names: Iterable | None = None,
        feature_names: Iterable | None = None,
        **options: Any,
    ) -> Self:
        """Draw the components or the centres of a fitted model.

        Parameters
        ----------
        estimator : fitted estimator or Pipeline
            A model with components or centres. They are mapped back through a Pipeline's PCA, as
            by :func:`~skunsup.inspection.top_features`. ICA shows the columns of ``mixing_``.
        X : DataFrame, default=None
            Only its column names are used.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        names : sequence of str, default=None
            A name for each component or cluster.
        feature_names : sequence of str, default=None
            By default, the names from a frame or a vectoriser.
        **options
            Passed to :meth:`plot`: ``kind``, ``image_shape``, ``positions``, ``n_features`` and
            ``components``.

        Returns
        -------
        display : ComponentsDisplay
        """
        steps = fitted_steps(estimator)
        weights, mean, features, importance, scale = patterns_of(
            estimator, column_names_of(X, feature_names, steps[0])
        )
        return cls(
            weights if mean is None else weights + mean,
            names=component_names(steps[-1], len(weights)) if names is None else names,
            feature_names=features,
            mean=mean,
            importance=importance,
            scale=scale,
        ).plot(ax, **options)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: str = "auto",
        image_shape: Sequence[int] | None = None,
        positions: ArrayLike | None = None,
        n_features: int = 10,
        components: int | Sequence[int] | None = None,
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        kind : {"auto", "images", "curves", "maps", "bars"}, default="auto"
            ``"auto"`` gives images with ``image_shape``, curves or maps with ``positions``, bars
            if the features are few or named in words, and otherwise curves.
        image_shape : (height, width) or (height, width, 3), default=None
            The shape of one image.
        positions : array-like of shape (n_features,) or (n_features, 2), default=None
            Where the features lie along the curves, such as their frequencies. Two columns, x and
            y, give maps over electrodes or sites. An index of the features' names is matched.
        n_features : int, default=10
            How many bars to draw for each component.
        components : int or sequence of int, default=None
            Which to draw: the first so many, or those at these positions. By default the first
            400 images, 40 curves or maps, or 20 panels of bars.

        Returns
        -------
        display : ComponentsDisplay
        """
        rows = as_floats(self.components, "components").astype(np.float64)
        check_scalar(n_features, "n_features", Integral, min_val=1)
        if kind == "auto":
            is_table = are_words(self.feature_names) or rows.shape[1] <= n_features
            kind = default_kind(image_shape, positions, is_table=is_table)
        if kind not in MOST_BY_DEFAULT:
            raise ValueError(f"kind={kind!r}: use 'auto', 'images', 'curves', 'maps' or 'bars'.")
        shown = chosen(MOST_BY_DEFAULT[kind] if components is None else components, len(rows))
        all_names = range(len(rows)) if self.names is None else self.names
        names = checked_names(all_names, len(rows), "names")[shown]
        features = numbered_features(rows.shape[1])
        if self.feature_names is not None:
            features = checked_names(self.feature_names, len(features), "feature_names")
            positions = by_feature_name(positions, features)
        are_centers = self.mean is not None
        weights = rows if self.mean is None else rows - np.asarray(self.mean)
        colors = [color_at(i if are_centers else 0) for i in shown]

        if kind == "images":
            images = as_images(rows[shown], image_shape)
            ax, self.image_ = draw_images(
                ax, images, is_signed=not are_centers and images.min() < 0
            )
        elif kind == "curves":
            x = np.arange(rows.shape[1]) if positions is None else np.asarray(positions)
            if x.shape != rows.shape[1:]:
                raise ValueError(f"positions has shape {x.shape}. Give {rows.shape[1]} of them.")
            limits = curve_limits(rows[shown], are_centers=are_centers)
            ax, self.lines_ = stack_curves(ax, x, rows[shown], limits, names, colors)
            ax.set_xlabel("Feature" if positions is None else "")
        elif kind == "maps":
            sites = checked_sites(positions, rows.shape[1])
            ax, self.axes_ = draw_maps(ax, sites, weights[shown], names, are_centers=are_centers)
        else:
            title = "Difference from the mean" if are_centers else "Weight"
            if self.scale is not None:
                weights, title = weights / np.asarray(self.scale), "Standard deviations"
            top = top_of(weights[shown], self._importance(weights)[shown], features, n_features)
            ax, self.axes_ = draw_bars(ax, top, names, colors, title)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _importance(self, weights: NDArray) -> NDArray:
        if self.importance is not None:
            return np.asarray(self.importance)
        if self.mean is None:
            return component_importance(weights)
        by_excess = is_sparse_non_negative(np.asarray(self.components))
        return cluster_importance(weights, by_excess=by_excess)


def default_kind(
    image_shape: Sequence[int] | None, positions: ArrayLike | None, *, is_table: bool
) -> str:
    if image_shape is not None:
        return "images"
    if positions is not None:
        return "maps" if np.ndim(positions) == 2 else "curves"
    return "bars" if is_table else "curves"


def are_words(names: Iterable | None) -> bool:
    """Names that are all numbers, such as wavelengths, stand for positions along a curve."""
    return names is not None and not all(n.replace(".", "", 1).isdigit() for n in as_text(names))


def by_feature_name(positions: Any, features: NDArray) -> ArrayLike | None:
    """A frame or Series that is indexed by the features' names, in the order of the features."""
    if index_of(positions) is None:
        return positions
    row_of = {name: row for row, name in enumerate(as_text(positions.index))}
    is_named = len(row_of) == len(positions) and all(name in row_of for name in features)
    return positions.iloc[[row_of[name] for name in features]] if is_named else positions


def curve_limits(rows: NDArray, *, are_centers: bool) -> NDArray:
    """Centres share one range, so that they can be compared. A component's reaches zero."""
    if are_centers:
        return np.tile([rows.min(), rows.max()], (len(rows), 1))
    return limits_of(np.pad(rows, [(0, 0), (0, 1)]))
