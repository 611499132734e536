"""Draw rows as points in the plane: a handful with their names, or millions as their density."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize, to_rgb
from numpy.typing import NDArray

from skunsup.plot._canvas import AS_TYPED, add_legend, longest_inches, points_across
from skunsup.plot._groups import (
    GREY,
    MAX_LEGEND_ENTRIES,
    PALETTE,
    Groups,
    check_one_each,
    groups_of,
    is_measurement,
    title_of,
)
from skunsup.plot._inputs import MAX_ROW_NAMES, as_names, name_text
from skunsup.plot._placement import NamePlacer

MAX_MARKERS = 50_000
OUTLYING_ROW_NAMES = 20
GROUPS_NAMED_IN_PLACE = range(7, 61)  # More than colour alone tells apart, and few enough to fit.


class Coloring(NamedTuple):
    """Each row's colour, and the groups or the scale that explain it."""

    colors: NDArray
    groups: Groups | None = None
    scale: ScalarMappable | None = None
    title: str | None = None

    @property
    def has_legend(self) -> bool:
        return self.groups is not None and len(self.groups.names) <= MAX_LEGEND_ENTRIES

    def key_inches(self) -> float:
        if self.groups is not None and self.has_legend:
            return 0.5 + longest_inches([*self.groups.names, self.title or ""], 9)
        return 0 if self.scale is None else 0.9

    def add_key(self, ax: Axes) -> None:
        if self.groups is not None and self.has_legend:
            add_legend(ax, self.groups.names, self.groups.colors, self.title)
        elif self.scale is not None:
            bar = ax.figure.colorbar(self.scale, ax=ax, shrink=0.8, aspect=30)
            bar.set_label(self.title or "", parse_math=False)


def coloring_of(labels: Any, n_rows: int, title: str | None) -> Coloring:
    if labels is None:
        return Coloring(np.broadcast_to(to_rgb(PALETTE[0]), (n_rows, 3)))
    check_one_each(labels, "labels", n_rows)
    if is_measurement(labels):
        values = np.ma.masked_invalid(np.asarray(labels))
        colormap = mpl.colormaps["viridis"].with_extremes(bad=GREY)
        scale = ScalarMappable(Normalize(values.min(), values.max()), colormap)
        return Coloring(scale.to_rgba(values)[:, :3], scale=scale, title=title or title_of(labels))
    groups = groups_of(labels, n_rows)
    return Coloring(groups.colors[groups.codes], groups, title=title or title_of(labels))


def height_for(width: float, points: NDArray) -> float:
    """A figure's height at which the points, on equal scales, leave little of it empty."""
    across, up = np.ptp(points, axis=0)
    return width * np.clip(up / (across or up or 1), 0.65, 1)


def label_plane(ax: Axes, names: Sequence[str]) -> None:
    """Give both axes one scale, so that distances can be read, and their titles."""
    ax.set_aspect("equal", adjustable="datalim")
    # The limits move during the layout. Ticks that then gained a decimal would push the title off.
    ax.locator_params(nbins=9, steps=[1, 2, 5, 10])
    ax.set_xlabel(names[0], **AS_TYPED)
    ax.set_ylabel(names[1], **AS_TYPED)


def draw_points(ax: Axes, points: NDArray, colors: NDArray, style: dict[str, Any]) -> Artist:
    if len(points) > MAX_MARKERS:
        return draw_density(ax, points, colors)
    style = normalize_kwargs(style, PathCollection)
    area = np.prod(points_across(ax))
    defaults = {
        "s": np.clip(0.16 * area / len(points), 1, 20),
        "alpha": 1 if len(points) <= 300 else 0.75,
        "linewidth": 0.5 if "edgecolor" in style else 0,
        "rasterized": len(points) > 5_000,  # Keeps a PDF small.
    }
    if not {"c", "color", "facecolor"} & set(style):
        defaults["c"] = colors
    return ax.scatter(*points.T, **{**defaults, **style})


def draw_density(ax: Axes, points: NDArray, colors: NDArray) -> Artist:
    """An image whose cells have their rows' mean colour, the stronger the more rows they hold."""
    low, span = points.min(axis=0), np.ptp(points, axis=0)
    span[span == 0] = span.max() or 1
    side = int(max(points_across(ax)))  # A cell is about a point wide, so a lone row shows.
    cells = np.minimum((points - low) / span * side, side - 1).astype(np.intp) @ [1, side]
    counts = np.bincount(cells, minlength=side**2)
    image = np.empty((side**2, 4))
    for channel in range(3):
        image[:, channel] = np.bincount(cells, colors[:, channel], side**2) / counts.clip(min=1)
    crowding = np.log(counts.clip(min=1)) / np.log(max(np.quantile(counts[counts > 0], 0.99), 2))
    image[:, 3] = np.where(counts > 0, 0.35 + 0.65 * crowding, 0)
    extent = (low[0], low[0] + span[0], low[1], low[1] + span[1])
    ax.use_sticky_edges = False
    artist = ax.imshow(
        image.clip(0, 1).reshape(side, side, 4), extent=extent, origin="lower", aspect="auto"
    )
    ax.autoscale()
    return artist


def name_points(placer: NamePlacer, points: NDArray, row_names: Any, groups: Groups | None) -> list:
    """Write the names of the groups and the rows, and return the texts of the rows."""
    if len(points) <= 3 * MAX_ROW_NAMES:
        placer.avoid(points)
    if row_names is None:
        if groups is not None and len(groups.names) in GROUPS_NAMED_IN_PLACE:
            name_groups(placer, points, groups)
        return []
    names = as_names(row_names, len(points))
    farthest_first = np.argsort(-np.hypot(*(points - np.median(points, axis=0)).T))
    rows = list(islice((row for row in farthest_first if name_text(names[row])), MAX_ROW_NAMES + 1))
    if len(rows) > MAX_ROW_NAMES:
        rows = rows[:OUTLYING_ROW_NAMES]
    # The crowded middle chooses first.
    texts = {row: placer.write(name_text(names[row]), points[row]) for row in reversed(rows)}
    return [texts[row] for row in sorted(texts)]


def name_groups(placer: NamePlacer, points: NDArray, groups: Groups) -> None:
    for code, name in enumerate(groups.names):
        if not groups.is_grey[code]:
            members = points[groups.codes == code]
            # A member, since the median of a group in two parts may lie between them.
            middle = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            plate = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.75, "linewidth": 0}
            lean = None if len(members) > 10 else (0, 1)  # It would hide a small group.
            placer.write(name, middle, lean=lean, fontsize=9, fontweight="bold", bbox=plate)
