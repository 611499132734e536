"""What a model has learnt: atoms as images, spectra as curves, topics as bars."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_scalar

from skunsup._steps import fitted_steps
from skunsup.inspection import Patterns, patterns_of
from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    NAME_SIZE,
    axes_for,
    longest_inches,
    points_across,
    size_to_fit,
)
from skunsup.plot._curves import stack_curves
from skunsup.plot._groups import PALETTE, color_at
from skunsup.plot._inputs import chosen, column_names_of, component_names

MOST_BY_DEFAULT = {"images": 400, "curves": 40, "bars": 20}


@dataclass(eq=False, repr=False)
class ComponentsDisplay:
    """Components or cluster centres, as a grid of images, stacked curves, or bars.

    Each image and each curve has a scale of its own. In images of signed components, zero is
    mid-grey. Bars show the features of :func:`~skunsup.inspection.top_features`.

    Parameters
    ----------
    components : array-like of shape (n_components, n_features)
        A row for each component.
    names : sequence of str, default=None
        The names of the components; by default, their positions.
    feature_names : sequence of str, default=None
        The names of the features.
    mean : array-like of shape (n_features,), default=None
        The mean row, if the components are cluster centres. Bars then show the excess over it,
        and bars and curves take the clusters' colours.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        For images: the whole grid, filled row by row.
    lines_ : list of matplotlib Line2D
        For curves: from the top down.
    axes_ : list of matplotlib Axes
        For bars: a panel for each component, within the bounds of ``ax_``.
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
    names: Any = None
    feature_names: Any = None
    mean: ArrayLike | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any = None,
        ax: Axes | None = None,
        *,
        names: Any = None,
        feature_names: Any = None,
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
        weights, mean, features = patterns_of(
            estimator, column_names_of(X, feature_names, steps[0])
        )
        return cls(
            weights if mean is None else weights + mean,
            names=component_names(steps[-1], len(weights)) if names is None else names,
            feature_names=features,
            mean=mean,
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
        kind : {"auto", "images", "curves", "bars"}, default="auto"
            ``"auto"`` gives images with ``image_shape``, curves with ``positions``, bars if the
            features have names or are few, and otherwise curves.
        image_shape : (height, width) or (height, width, 3), default=None
            The shape of one image.
        positions : array-like of shape (n_features,), default=None
            Where the features lie along the curves, such as their frequencies.
        n_features : int, default=10
            How many bars to draw for each component.
        components : int or sequence of int, default=None
            Which to draw: the first so many, or those at these positions. By default the first
            400 images, 40 curves or 20 panels of bars.

        Returns
        -------
        display : ComponentsDisplay
        """
        rows = check_array(self.components, dtype=np.float64, input_name="components")
        check_scalar(n_features, "n_features", Integral, min_val=1)
        if kind == "auto":
            is_table = self.feature_names is not None or rows.shape[1] <= n_features
            kind = "bars" if is_table and positions is None else "curves"
            kind = kind if image_shape is None else "images"
        if kind not in MOST_BY_DEFAULT:
            raise ValueError(f"kind={kind!r}: use 'auto', 'images', 'curves' or 'bars'.")
        shown = chosen(MOST_BY_DEFAULT[kind] if components is None else components, len(rows))
        all_names = list(range(len(rows)) if self.names is None else self.names)
        if len(all_names) != len(rows):
            raise ValueError(
                f"names has {len(all_names)} entries. Give one for each of {len(rows)}."
            )
        names = [str(all_names[i]) for i in shown]
        colors = [PALETTE[0] if self.mean is None else color_at(i) for i in shown]

        if kind == "images":
            ax = self._draw_images(ax, as_images(rows[shown], image_shape))
        elif kind == "curves":
            x = np.arange(rows.shape[1]) if positions is None else np.asarray(positions)
            if x.shape != rows.shape[1:]:
                raise ValueError(f"positions has shape {x.shape}. Give {rows.shape[1]} of them.")
            ax, self.lines_ = stack_curves(ax, x, rows[shown], names, colors)
            ax.set_xlabel("Feature" if positions is None else "")
        else:
            ax = self._draw_bars(ax, rows[shown], names, colors, n_features)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_images(self, ax: Axes | None, images: NDArray) -> Axes:
        grid = mosaic(images, is_signed=self.mean is None and images.min() < 0)
        inches = min(1.5 * math.sqrt(len(images)) + 0.5, 6.5) / max(grid.shape)
        ax = axes_for(ax, inches * grid.shape[1] + 0.1, inches * grid.shape[0] + 0.1)
        self.image_ = ax.imshow(grid, interpolation="nearest" if max(grid.shape) < 500 else None)
        ax.set_axis_off()
        return ax

    def _draw_bars(
        self, ax: Axes | None, rows: NDArray, names: list[str], colors: list, n_features: int
    ) -> Axes:
        mean = None if self.mean is None else np.asarray(self.mean)
        features = (
            None if self.feature_names is None else np.array(list(map(str, self.feature_names)))
        )
        top = Patterns(rows if mean is None else rows - mean, mean, features).top(n_features)
        margin = 0.2 + longest_inches(top.names.ravel())
        given = None if ax is None else np.divide(points_across(axes_for(ax, 0, 0)), 72)
        across = 11 // (margin + 1.1) if given is None else given[0] // (margin + 0.7)
        n_rows = math.ceil(len(rows) / np.clip(across, 1, 5))
        n_columns = math.ceil(len(rows) / n_rows)
        wanted = max(n_columns * (margin + 1.2), 3), n_rows * (0.7 + 0.16 * top.names.shape[1])
        inches = wanted if given is None else given
        ax = axes_for(ax, *inches)
        ax.set_axis_off()
        # Each panel's cell has room for its names on the left, its ticks below and its title above.
        cell = np.divide(1, (n_columns, n_rows))
        before = np.minimum(np.divide((margin, 0.42), inches), 0.5 * cell)
        size = cell - before - np.minimum(np.divide((0.12, 0.25), inches), 0.2 * cell)
        font_size = size_to_fit(top.names.shape[1], 72 * size[1] * inches[1])
        self.axes_ = []
        for i, (features, weights) in enumerate(zip(*top, strict=True)):
            corner = cell * (i % n_columns, n_rows - 1 - i // n_columns) + before
            panel = ax.inset_axes((*corner, *size))
            panel.barh(range(len(weights)), weights, height=0.72, color=colors[i])
            panel.axvline(0, color=INK, linewidth=0.6)
            panel.set_yticks(range(len(weights)), features, **AS_TYPED)
            panel.set_ylim(len(weights) - 0.4, -0.6)
            panel.set_title(names[i], fontsize=NAME_SIZE + 1, fontweight="bold", **AS_TYPED)
            panel.locator_params(axis="x", nbins=2, min_n_ticks=2)
            panel.tick_params(labelsize=NAME_SIZE, left=False, pad=1)
            panel.tick_params(axis="y", labelsize=font_size)
            panel.spines[["top", "right", "left"]].set_visible(False)
            if i >= len(rows) - n_columns:
                panel.set_xlabel("Weight" if mean is None else "Above the mean", size=NAME_SIZE)
            self.axes_.append(panel)
        return ax


def as_images(rows: NDArray, shape: Sequence[int] | None) -> NDArray:
    is_image = shape is not None and np.ndim(shape) == 1 and tuple(shape[2:]) in ((), (1,), (3,))
    if shape is None or not is_image or len(shape) < 2 or math.prod(shape) != rows.shape[1]:
        raise ValueError(
            f"image_shape={shape!r} does not describe components of {rows.shape[1]} features. "
            "Give (height, width) or (height, width, 3), with that product."
        )
    return rows.reshape(len(rows), shape[0], shape[1], -1)


def mosaic(images: NDArray, *, is_signed: bool) -> NDArray:
    """The images side by side in one RGBA picture, with clear gaps between them."""
    count, height, width, _ = images.shape
    high = (np.abs(images) if is_signed else images).max(axis=(1, 2, 3), keepdims=True)
    low = -high if is_signed else images.min(axis=(1, 2, 3), keepdims=True)
    shades = np.divide(images - low, high - low, out=np.full_like(images, 0.5), where=high > low)

    n_rows = max(1, math.floor(math.sqrt(count * width / height)))
    # Prefer a full last row, if a grid up to three times as wide as tall has one.
    n_rows = next(
        (n for n in range(n_rows, 0, -1) if count % n == 0 and 3 * n**2 >= n_rows**2), n_rows
    )
    n_columns = math.ceil(count / n_rows)
    gap = max(1, max(height, width) // 24)
    grid = np.zeros((math.ceil(count / n_columns) * (height + gap), n_columns * (width + gap), 4))
    grid[..., :3] = 1
    for position, shade in enumerate(shades):
        top, left = np.multiply(divmod(position, n_columns), (height + gap, width + gap))
        grid[top : top + height, left : left + width, :3] = shade
        grid[top : top + height, left : left + width, 3] = 1
    return grid[:-gap, :-gap]
