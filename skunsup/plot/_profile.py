"""What sets each cluster apart, as a coloured table."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._labels import label_text
from skunsup.inspection import ClusterDescription, describe_clusters
from skunsup.inspection._patterns import describe_fit
from skunsup.inspection._ranking import strongest
from skunsup.plot._canvas import (
    AS_TYPED,
    DIVERGING,
    INK,
    NAME_SIZE,
    axes_for,
    longest_inches,
    number_texts,
    points_across,
    size_to_fit,
)

MAX_CLUSTERS_WITH_VALUES = 24
COLOR_LIMITS = 1, 3  # The scale's end, in standard deviations. Small effects should look small.


@dataclass(eq=False, repr=False)
class ProfileDisplay:
    """Each cluster's means as numbers in the table's own units, coloured by their effects.

    Red is higher than in the other rows and blue is lower, on one scale of standard deviations for
    all the clusters and features. Categories are given as percentages. The last column has the
    means of all the rows.

    Parameters
    ----------
    description : ClusterDescription
        From :func:`~skunsup.inspection.describe_clusters`.

    Attributes
    ----------
    features_ : ndarray of int
        The features drawn, from the top down, as positions in ``description.features``.
    image_ : matplotlib AxesImage
        The effects, with a row for each feature and a column for each cluster.
    texts_ : list of matplotlib Text
        The means, row by row, for up to 24 clusters.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup.datasets import load_penguins
    >>> from skunsup.plot import ProfileDisplay
    >>> display = ProfileDisplay.from_labels(*load_penguins(return_X_y=True), n_features=3)
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['bill_length_mm', 'island=Dream', 'flipper_length_mm']
    """

    description: ClusterDescription

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        ax: Axes | None = None,
        *,
        feature_names: Iterable | None = None,
        n_features: int = 25,
    ) -> Self:
        """Describe the clusters of a fitted model in the columns of X, and draw them.

        Parameters
        ----------
        estimator : fitted clusterer or Pipeline
            If it has no ``predict``, X must be its training rows.
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            What the first step takes. Texts are described by the vectoriser's features.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        feature_names : sequence of str, default=None
            By default, the names from a frame or a vectoriser.
        n_features : int, default=25
            See :meth:`plot`.

        Returns
        -------
        display : ProfileDisplay
        """
        return cls(describe_fit(estimator, X, feature_names)).plot(ax, n_features=n_features)

    @classmethod
    def from_labels(
        cls,
        X: ArrayLike,
        labels: ArrayLike,
        ax: Axes | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        feature_names: Iterable | None = None,
        n_features: int = 25,
    ) -> Self:
        """Describe groups with labels from anywhere, and draw them.

        Parameters
        ----------
        X, labels : array-like
            As for :func:`~skunsup.inspection.describe_clusters`.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.
        feature_names : sequence of str, default=None
            A name for each column; by default, those of a frame.
        n_features : int, default=25
            See :meth:`plot`.

        Returns
        -------
        display : ProfileDisplay
        """
        found = describe_clusters(X, labels, sample_weight, feature_names=feature_names)
        return cls(found).plot(ax, n_features=n_features)

    def plot(self, ax: Axes | None = None, *, n_features: int = 25) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        n_features : int, default=25
            How many features to draw at most: each cluster's strongest, then each one's second,
            and so on. They are grouped by the cluster that they mark most.

        Returns
        -------
        display : ProfileDisplay
        """
        check_scalar(n_features, "n_features", Integral, min_val=1)
        found = self.description
        shown = self.features_ = strongest_features(found.importance, n_features)
        effects, names = found.effects[:, shown].T, found.features[shown]
        has_values = len(found.clusters) <= MAX_CLUSTERS_WITH_VALUES
        cells = [cell_texts(found, feature) for feature in shown] if has_values else []
        headers = column_headers(found) if has_values else list(map(label_text, found.clusters))

        widest = longest_inches(text for row in cells for text in row)
        column = max(widest + 0.2, min(longest_inches(headers) + 0.12, 1.1)) if cells else 0.14
        width = min(column * len(headers), 16) + longest_inches(names) + 1.3
        ax = axes_for(ax, width, max(0.24 * len(shown) + 0.9, 2.6))
        limit = np.clip(np.abs(effects).max(), *COLOR_LIMITS)
        self.image_ = ax.imshow(effects, DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
        extend = "both" if np.abs(effects).max() > limit else "neither"
        bar = ax.figure.colorbar(self.image_, ax=ax, aspect=30, pad=0.03, extend=extend)
        bar.set_label("Effect (standard deviations)", size=NAME_SIZE)
        bar.ax.tick_params(labelsize=NAME_SIZE)

        across, up = points_across(ax)
        size = size_to_fit(len(shown), up)
        ax.set_yticks(range(len(shown)), names, fontsize=size, **AS_TYPED)
        rotation = 90 if longest_inches(headers) > column else 0
        header_size = size_to_fit(len(headers), across)
        ax.set_xticks(range(len(headers)), headers, size=header_size, rotation=rotation, **AS_TYPED)
        ax.set_xlim(-0.5, len(headers) - 0.5)
        ax.tick_params(length=0, labeltop=True, labelbottom=False)
        ax.spines[:].set_visible(False)
        self.texts_ = write_cells(ax, cells, np.abs(effects) > 0.6 * limit, size)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def strongest_features(importance: NDArray, count: int) -> NDArray:
    """The clusters choose in turn. The result is grouped by the cluster that each marks most."""
    turns = strongest(importance, count).T.ravel()
    shown = np.array(list(dict.fromkeys(turns))[:count])
    importance = importance[:, shown]
    return shown[np.lexsort((-importance.max(axis=0), importance.argmax(axis=0)))]


def column_headers(found: ClusterDescription) -> list[str]:
    names, sizes = [*map(label_text, found.clusters), "All"], [*found.sizes, found.sizes.sum()]
    style = ",.0f" if found.sizes.dtype.kind == "i" or found.sizes.min() >= 100 else ".3g"
    return [f"{name}\nn = {size:{style}}" for name, size in zip(names, sizes, strict=True)]


def cell_texts(found: ClusterDescription, feature: int) -> list[str]:
    means = np.append(found.means[:, feature], found.overall_means[feature])
    if found.is_share[feature]:
        return ["" if np.isnan(share) else f"{share:.0%}" for share in means]
    return number_texts(means, digits=3 if np.fmax.reduce(abs(means)) >= 1 else 2)


def write_cells(ax: Axes, cells: list[list[str]], is_dark: NDArray, size: float) -> list[Text]:
    is_dark = np.pad(is_dark, [(0, 0), (0, 1)])  # The column of all the rows has no colour.
    texts = []
    for (row, column), text in np.ndenumerate(np.array(cells, dtype=object, ndmin=2)):
        color = "white" if is_dark[row, column] else INK
        texts.append(ax.text(column, row, text, ha="center", va="center", size=size, color=color))
    return texts
