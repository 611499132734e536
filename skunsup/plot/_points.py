"""Draw rows as points in the plane: a handful with their names, or millions as their density."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.collections import PathCollection
from matplotlib.patches import Ellipse
from matplotlib.patheffects import Normal, Stroke
from matplotlib.text import Annotation
from numpy.typing import ArrayLike, NDArray
from scipy.stats import chi2

from skunsup._labels import name_text
from skunsup.plot._canvas import AS_TYPED, LEGEND_ROWS, points_across
from skunsup.plot._coloring import MAX_LEGEND_ENTRIES, Coloring
from skunsup.plot._groups import Groups
from skunsup.plot._inputs import MAX_ROW_NAMES, as_names
from skunsup.plot._placement import NamePlacer

MAX_MARKERS = 50_000
OUTLYING_ROW_NAMES = 20
MAX_GROUPS_BY_COLOR = 6  # More are hard to tell apart, so they are also named where they lie.
MAX_OBSTACLES = 3_000
SMALL_GROUP = 100  # A larger one still shows around its name, which is clearest in its middle.
ELLIPSE_LEVEL = 0.95


def max_legend_entries(row_names: ArrayLike | None) -> int:
    """A long legend is needed only where the rows' names take the place of the groups'."""
    return LEGEND_ROWS if row_names is None else MAX_LEGEND_ENTRIES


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
    density = np.log(counts.clip(min=1)) / np.log(max(np.quantile(counts[counts > 0], 0.99), 2))
    image[:, 3] = np.where(counts > 0, 0.35 + 0.65 * density, 0)
    extent = (low[0], low[0] + span[0], low[1], low[1] + span[1])
    ax.use_sticky_edges = False
    artist = ax.imshow(
        image.clip(0, 1).reshape(side, side, 4), extent=extent, origin="lower", aspect="auto"
    )
    ax.autoscale()
    return artist


def draw_ellipses(ax: Axes, points: NDArray, coloring: Coloring) -> list[Ellipse]:
    """For each group of 3 or more rows, (x - mean)' inv(cov) (x - mean) = chi2(2).ppf(level)."""
    if coloring.scale is not None:
        raise ValueError(
            "ellipses=True needs groups, but the labels are measurements. "
            "Cut them into bins, or pass them as a categorical."
        )
    groups = coloring.groups or Groups(np.zeros(len(points), int), [""], coloring.colors[:1])
    ellipses = []
    for members, color, is_grey in zip(
        split(points, groups), groups.colors, groups.is_grey, strict=True
    ):
        if len(members) >= 3 and not is_grey:
            variances, axes = np.linalg.eigh(np.cov(members.T))
            minor, major = 2 * np.sqrt(chi2.ppf(ELLIPSE_LEVEL, 2) * variances.clip(min=0))
            angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1]))
            ellipse = Ellipse(tuple(members.mean(axis=0)), major, minor, angle=angle)
            ellipse.set(edgecolor=color, fill=False, linewidth=1.2, zorder=1.5)
            ellipse.set_path_effects([Stroke(linewidth=2.2, foreground="white"), Normal()])
            ax.add_patch(ellipse)
            ellipses.append(ellipse)
    return ellipses


def split(points: NDArray, groups: Groups) -> list[NDArray]:
    """Each group's points."""
    by_group = points[np.argsort(groups.codes, kind="stable")]
    return np.split(by_group, np.bincount(groups.codes).cumsum()[:-1])


def name_points(
    placer: NamePlacer, points: NDArray, row_names: ArrayLike | None, groups: Groups | None
) -> list[Annotation]:
    """Write the names of the groups and the rows, and return the texts of the rows."""
    if row_names is None and groups is not None and len(groups.names) > MAX_GROUPS_BY_COLOR:
        name_groups(placer, points, groups)
    elif len(points) <= 3 * MAX_ROW_NAMES:
        placer.avoid(points)
    if row_names is None:
        return []
    names = as_names(row_names, len(points))
    farthest_first = np.argsort(-np.hypot(*(points - np.median(points, axis=0)).T))
    rows = list(islice((row for row in farthest_first if name_text(names[row])), MAX_ROW_NAMES + 1))
    if len(rows) > MAX_ROW_NAMES:
        rows = rows[:OUTLYING_ROW_NAMES]
    # Names near the middle have the fewest free places, so they are placed first.
    texts = {row: placer.write(name_text(names[row]), points[row]) for row in reversed(rows)}
    return [texts[row] for row in sorted(texts)]


def name_groups(placer: NamePlacer, points: NDArray, groups: Groups) -> None:
    """Name the largest groups, each where it covers only a small share of any group."""
    members = split(points, groups)
    largest = np.argsort([-len(each) for each in members], kind="stable")
    named = np.sort(largest[~groups.is_grey[largest]][:MAX_ROW_NAMES])
    for code in named:
        sample = members[code][:: 1 + len(members[code]) * len(named) // MAX_OBSTACLES]
        placer.avoid(sample, share=min(1, SMALL_GROUP / len(members[code])) / len(sample))
        # A member, since the median of a group in two parts may lie between them.
        middle = sample[np.abs(sample - np.median(sample, axis=0)).sum(axis=1).argmin()]
        placer.write(groups.names[code], middle, toward=None, fontsize=9, fontweight="bold")
