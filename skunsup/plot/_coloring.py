"""Colour rows by their labels, as groups with a legend or as measurements with a colour bar."""

import math
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Normalize, to_rgb
from matplotlib.dates import AutoDateFormatter, AutoDateLocator, date2num
from numpy.typing import ArrayLike, NDArray

from skunsup._labels import as_numbers, categories_of, check_one_each
from skunsup.plot._canvas import LEGEND_ROWS, FullTicks, add_legend, longest_inches
from skunsup.plot._groups import GREY, PALETTE, Groups, groups_of

MAX_LEGEND_ENTRIES = 3 * LEGEND_ROWS
BAR_LENGTH, LEGEND_LINE = 1.3, 0.175  # In inches.
CLUSTER = "Cluster"  # The title of labels that come from a clusterer. They are always groups.


class Scale(NamedTuple):
    values: NDArray  # Floats, with NaN for gaps.
    mappable: ScalarMappable
    is_dates: bool

    def colors_of(self, values: NDArray) -> NDArray:
        return self.mappable.to_rgba(np.ma.masked_invalid(values))[:, :3]

    def label(self, bar: Colorbar, title: str | None) -> None:
        bar.set_label(title or "", parse_math=False)
        bar.formatter = FullTicks()
        if self.is_dates:
            bar.locator = locator = AutoDateLocator()
            bar.formatter = AutoDateFormatter(locator)


class Coloring(NamedTuple):
    """Each row's colour, and the groups or the scale that explain it."""

    colors: NDArray
    groups: Groups | None = None
    scale: Scale | None = None
    title: str | None = None

    @property
    def sort_keys(self) -> NDArray:
        if self.groups is not None:
            return self.groups.codes
        return np.zeros(len(self.colors)) if self.scale is None else self.scale.values

    def key_inches(self, max_entries: int = MAX_LEGEND_ENTRIES) -> float:
        if self.groups is not None and len(names := self.groups.names) <= max_entries:
            entries = math.ceil(len(names) / LEGEND_ROWS) * (0.5 + longest_inches(names, 9))
            return max(entries, 0.3 + longest_inches([self.title or ""], 10))
        return 0 if self.scale is None else 0.9

    def key_height(self) -> float:
        """In inches, with its title."""
        if self.groups is None:
            return BAR_LENGTH + 0.2
        count = len(self.groups.names)
        return (count <= MAX_LEGEND_ENTRIES) * (0.5 + LEGEND_LINE * min(count, LEGEND_ROWS))

    def add_key(self, ax: Axes, max_entries: int = MAX_LEGEND_ENTRIES) -> None:
        if self.groups is not None and len(self.groups.names) <= max_entries:
            add_legend(ax, self.groups.names, self.groups.colors, self.title)
        elif self.scale is not None:
            bar = ax.figure.colorbar(self.scale.mappable, ax=ax, shrink=0.8, aspect=30)
            self.scale.label(bar, self.title)


def coloring_of(
    labels: ArrayLike | None, n_rows: int, title: str | None, first_color: int = 0
) -> Coloring:
    if labels is None:
        return Coloring(np.broadcast_to(to_rgb(PALETTE[0]), (n_rows, 3)))
    check_one_each(labels, "labels", n_rows)
    scale = None if title == CLUSTER else scale_of(labels)
    if not title and isinstance(name := getattr(labels, "name", None), str):
        title = name or None
    if scale is not None:
        return Coloring(scale.colors_of(scale.values), scale=scale, title=title)
    groups = groups_of(labels, n_rows, first_color)
    return Coloring(groups.colors[groups.codes], groups, title=title)


def scale_of(labels: ArrayLike) -> Scale | None:
    """The scale of labels that are too many different numbers or dates to be groups."""
    numbers = as_numbers(labels) if categories_of(labels) is None else None
    if numbers is None:
        return None
    kind = numbers.dtype.kind
    if kind in "mM":
        numbers = date2num(numbers) if kind == "M" else numbers / np.timedelta64(1, "s")
    values = np.asarray(numbers, dtype=np.float64)
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= LEGEND_ROWS or (kind in "iu" and are_cluster_numbers(distinct)):
        return None
    colormap = mpl.colormaps["viridis"].with_extremes(bad=GREY)
    mappable = ScalarMappable(Normalize(distinct[0], distinct[-1]), colormap)
    return Scale(values, mappable, is_dates=kind == "M")


def are_cluster_numbers(distinct: NDArray) -> bool:
    """Whether these count up from noise's -1, or from 0 or 1 and are few enough for a key."""
    first, is_consecutive = distinct[0], distinct[-1] - distinct[0] == len(distinct) - 1
    return is_consecutive and (
        first == -1 or (first in (0, 1) and len(distinct) <= MAX_LEGEND_ENTRIES)
    )
