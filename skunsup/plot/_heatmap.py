"""A table as colours, with its rows and columns in the order of their trees."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering
from skunsup._core.data.blocks import Table
from skunsup._labels import aligned, index_of, name_text
from skunsup._steps import (
    check_clusterer,
    fitted_rows,
    fitted_steps,
    ignores_units,
    labels_from,
    takes_pairs,
    transform_through,
)
from skunsup.inspection._columns import columns_of
from skunsup.inspection._names import checked_names, column_names_of, frame_names, names_entering
from skunsup.inspection._patterns import first_reduction
from skunsup.model_selection._indices import without_gaps
from skunsup.plot._canvas import DIVERGING
from skunsup.plot._coloring import CLUSTER, Coloring, coloring_of
from skunsup.plot._groups import GREY
from skunsup.plot._heatmap_layout import Side, add_keys, lay_out
from skunsup.plot._inputs import RowNames, as_floats, as_names, row_names_of
from skunsup.plot._mixed import on_one_scale, uses_gower
from skunsup.plot._ordering import Ordering, cell_means, order_by_tree
from skunsup.plot._tree import checked_linkage, has_a_tree, linkage_of

MAX_BANDS = 500  # About as many as there are pixels.
MAX_NAMES = 100
MAX_CELLS_MADE_DENSE = 20_000_000
Strips = ArrayLike | Mapping[str, ArrayLike] | None


@dataclass(eq=False, repr=False)
class HeatmapDisplay:
    """A table with the trees of its rows and columns, and strips of labels, as R's pheatmap.

    Branches are turned so that neighbours are as alike as they can be, by SciPy's
    :func:`~scipy.cluster.hierarchy.optimal_leaf_ordering`. Of more than 500 rows or columns, the
    top 500 branches are turned and drawn, and neighbours are averaged into 500 bands.

    Parameters
    ----------
    data : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        The numbers to draw. Missing values are grey, and count as their column's mean in the trees.
    row_linkage, column_linkage : "ward", array-like or None, default="ward"
        A tree in SciPy's format, or the name of a linkage to build it by, with Euclidean distances.
        With None there is no tree, and the order is that of the strips of labels, if any.
    labels : array-like of shape (n_samples,), DataFrame or dict of them, default=None
        Strips beside the rows, coloured as in :class:`EmbeddingDisplay`.
    column_labels : array-like of shape (n_features,), DataFrame or dict of them, default=None
        Strips above the columns.
    row_names, feature_names : sequence of str, default=None
        Written for up to 100 rows or columns; by default, those of a frame.
    scale : {"columns", "rows"} or None, default=None
        Standardise each column or row, before any tree is built. Mixed units need it.
    order_leaves : bool, default=True
        With False, the branches are not turned.

    Attributes
    ----------
    row_order_, column_order_ : ndarray of int
        The rows from the top down, and the columns from left to right.
    image_ : matplotlib AxesImage
        The cells.
    axes_ : dict of matplotlib Axes
        The panels within ``ax_``: ``"cells"``, ``"colorbar"``, and where they are drawn
        ``"row_tree"``, ``"column_tree"``, ``"row_labels"`` and ``"column_labels"``.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skunsup.datasets import load_usarrests
    >>> from skunsup.plot import HeatmapDisplay
    >>> X = load_usarrests(as_frame=True).data
    >>> display = HeatmapDisplay(X, scale="columns").plot()
    >>> X.columns[display.column_order_].tolist()
    ['UrbanPop', 'Rape', 'Assault', 'Murder']
    """

    data: ArrayLike
    _: KW_ONLY
    row_linkage: ArrayLike | str | None = "ward"
    column_linkage: ArrayLike | str | None = "ward"
    labels: Strips = None
    column_labels: Strips = None
    row_names: RowNames = None
    feature_names: Iterable | None = None
    scale: str | None = None
    order_leaves: bool = True

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        ax: Axes | None = None,
        *,
        labels: Strips = None,
        column_labels: Strips = None,
        row_names: RowNames = None,
        feature_names: Iterable | None = None,
        column_linkage: ArrayLike | str | None = "ward",
        scale: str | None = "auto",
        order_leaves: bool = True,
        **imshow_kwargs: Any,
    ) -> Self:
        """Draw the table that a fitted clusterer saw, with its tree and a strip of its clusters.

        Parameters
        ----------
        estimator : fitted clusterer or Pipeline
            The table is X after the earlier steps, but before a reduction such as PCA. If the
            clusterer has no tree, as k-means has not, the rows are grouped by cluster. Under
            Gower's distance, numbers are scaled to their ranges and each category has a column.
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            The training rows. For a precomputed metric, any table with those rows.
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        labels, column_labels, row_names, feature_names, column_linkage, order_leaves
            See :class:`HeatmapDisplay`.
        scale : {"auto", "columns", "rows"} or None, default="auto"
            ``"auto"`` standardises the columns of a dense table if the model did so itself, as a
            mixture and ``DeflationPCA(scale=True)`` do.
        **imshow_kwargs
            See :meth:`plot`.

        Returns
        -------
        display : HeatmapDisplay
        """
        steps = fitted_steps(estimator)
        model, first = steps[-1], first_reduction(steps)
        check_clusterer(model)
        has_tree, table = has_a_tree(model), transform_through(steps[:first], X)
        if has_tree or takes_pairs(model):
            clusters = fitted_rows(model, "labels_", table)
        else:
            clusters = labels_from(model, transform_through(steps[first:-1], table))
        if first > 0:
            columns = column_names_of(X, feature_names, steps[0])
            feature_names = names_entering(steps[: first + 1], columns)
        if uses_gower(model) and first >= len(steps) - 1:
            table, names = on_one_scale(model, table)
            feature_names = names if feature_names is None or first > 0 else feature_names
        elif scale == "auto" and ignores_units(steps[first]) and not sparse.issparse(table):
            scale = "columns"
        return cls(
            table,
            row_linkage=linkage_of(model) if has_tree else None,
            column_linkage=column_linkage,
            labels={CLUSTER: clusters, **strips_of(labels, index_of(X), "labels")},
            column_labels=strips_of(column_labels, column_index(X, table), "column_labels"),
            row_names=False if row_names is False else row_names_of(X, row_names),
            feature_names=feature_names,
            scale=None if scale == "auto" else scale,
            order_leaves=order_leaves,
        ).plot(ax, **imshow_kwargs)

    def plot(self, ax: Axes | None = None, **imshow_kwargs: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default, in a new figure.
        **imshow_kwargs
            Passed to :meth:`matplotlib.axes.Axes.imshow`, such as ``cmap``, ``vmin`` and ``vmax``.
            By default the colours leave out the most extreme 1% of the cells, and are centred on
            zero if there are both signs.

        Returns
        -------
        display : HeatmapDisplay
        """
        table = as_floats(self.data, "data", accept_sparse="csr", ensure_all_finite="allow-nan")
        table = standardized(table, self.scale)
        n_rows, n_columns = table.shape
        by_row = strips_of(self.labels, index_of(self.data), "labels")
        by_column = strips_of(self.column_labels, column_index(self.data, table), "column_labels")
        strips = colorings([(by_row, n_rows), (by_column, n_columns)])
        filled = without_gaps(table)
        transposed = filled.T if isinstance(filled, np.ndarray) else filled.T.tocsr()
        rows = Side(*self._order(filled, "row_linkage", strips[0]), strips[0], [])
        columns = Side(*self._order(transposed, "column_linkage", strips[1]), strips[1], [])

        row_names = row_names_of(self.data, self.row_names)
        if row_names is not None and n_rows <= MAX_NAMES:
            rows.names.extend(map(name_text, as_names(row_names, n_rows)[rows.order]))
        features = frame_names(self.data) if self.feature_names is None else self.feature_names
        if features is not None and n_columns <= MAX_NAMES:
            columns.names.extend(checked_names(features, n_columns, "feature_names")[columns.order])

        ax, self.axes_ = lay_out(ax, rows, columns)
        cells = cell_means(table, rows.order, columns.order, MAX_BANDS)
        style: dict[str, Any] = {
            "aspect": "auto",
            "interpolation": "nearest",
            "extent": (0, n_columns, n_rows, 0),
        }
        style |= color_scale(cells, imshow_kwargs) | imshow_kwargs
        self.image_ = self.axes_["cells"].imshow(cells, **style)
        title = "Standard deviations" if self.scale else ""
        add_keys(self.axes_["colorbar"], self.image_, title, [*strips[0], *strips[1]])
        self.row_order_, self.column_order_ = rows.order, columns.order
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _order(self, table: Table, parameter: str, strips: list[Coloring]) -> Ordering:
        linkage, n_rows = getattr(self, parameter), table.shape[0]
        if linkage is None or n_rows == 1:
            return Ordering(order_of_strips(strips, n_rows), None)
        if isinstance(linkage, str):
            linkage = LinkageClustering(1, linkage=linkage).fit(table).linkage_matrix_
        merges = checked_linkage(linkage, parameter)
        if len(merges) + 1 != n_rows:
            raise ValueError(
                f"{parameter} has {len(merges) + 1} leaves, but the table has {n_rows} "
                f"{parameter.removesuffix('_linkage')}s. Pass the table that the tree was built on."
            )
        return order_by_tree(table, merges, optimal=self.order_leaves)


def strips_of(labels: Any, index: object, name: str) -> dict[str, ArrayLike]:
    """Each strip's labels under its title, in the order of the table."""
    if labels is None:
        return {}
    if (titles := frame_names(labels)) is not None:
        labels = dict(zip(titles, columns_of(labels), strict=True))
    elif not isinstance(labels, Mapping):
        labels = {name_text(getattr(labels, "name", None)): labels}
    return {name_text(title): aligned(each, index, name) for title, each in labels.items()}


def column_index(X: Any, table: Table) -> object:
    """A pandas frame's columns, if they are still those of the table."""
    return X.columns if index_of(X) is not None and X.shape == table.shape else None


def colorings(sides: list[tuple[dict[str, ArrayLike], int]]) -> list[list[Coloring]]:
    """Each strip continues the palette where the last one stopped, so that no colour is shared."""
    result: list[list[Coloring]] = [[] for _ in sides]
    n_used = 0
    for strips, (labels, count) in zip(result, sides, strict=True):
        for title, values in labels.items():
            strips.append(coloring_of(values, count, title, first_color=n_used))
            n_used += 0 if (groups := strips[-1].groups) is None else (~groups.is_grey).sum()
    return result


def order_of_strips(strips: list[Coloring], n_rows: int) -> NDArray:
    """By the first strip, then by the second, and so on."""
    keys = [strip.sort_keys for strip in strips]
    return np.lexsort([np.arange(n_rows), *reversed(keys)])


def standardized(table: Table, scale: str | None) -> Table:
    if scale is None:
        return sparse.csr_array(table) if sparse.issparse(table) else table
    if scale not in ("columns", "rows"):
        raise ValueError(f"scale={scale!r}: use 'columns', 'rows' or None.")
    if not isinstance(table, np.ndarray):
        if math.prod(table.shape) > MAX_CELLS_MADE_DENSE:
            raise ValueError(
                f"scale={scale!r} would fill in a sparse table of shape {table.shape}. "
                "Keep only the columns of interest, such as those of top_features."
            )
        table = table.toarray()
    scaler = StandardScaler().set_output(transform="default")
    with np.errstate(invalid="ignore"):  # A column may be missing altogether.
        return (
            scaler.fit_transform(table) if scale == "columns" else scaler.fit_transform(table.T).T
        )


def color_scale(cells: NDArray, given: Mapping[str, object]) -> dict[str, Any]:
    known = cells[np.isfinite(cells)] if np.isfinite(cells).any() else np.zeros(1)
    low, high = np.quantile(known, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = known.min(), known.max()
    if is_signed := low < 0 < high:
        high = np.quantile(np.abs(known), 0.99, method="higher") or max(-low, high)
        low = -high
    colormap = mpl.colormaps[DIVERGING if is_signed else "viridis"].with_extremes(bad=GREY)
    return {"cmap": colormap} | ({} if "norm" in given else {"vmin": low, "vmax": high})
