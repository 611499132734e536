"""The panels around a heatmap's cells: trees, strips, names and keys. Lengths are in inches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    NAME_SIZE,
    FullTicks,
    add_legend,
    frame_for,
    longest_inches,
    points_across,
    size_to_fit,
)
from skunsup.plot._coloring import BAR_LENGTH, Coloring

TREE, STRIP, SPACE = 0.9, 0.16, 0.05
BAR_WIDTH = 0.12
MOST_MARGIN = 0.75  # Of the frame. In small axes the margins shrink too.
MAX_STRIP_CELLS = 4_000


class Side(NamedTuple):
    """What is drawn along the rows, or along the columns."""

    order: NDArray
    branches: NDArray | None
    strips: list[Coloring]
    names: list[str]  # In the order drawn, or none.

    @property
    def depth(self) -> float:
        """Of its tree and strips."""
        return TREE * (self.branches is not None) + (STRIP * len(self.strips) + SPACE)

    @property
    def titles(self) -> list[str]:
        return [strip.title or "" for strip in self.strips]


@dataclass(frozen=True)
class Placement:
    """Where a panel lies in its frame, worked out at each drawing so that margins keep their size.

    Each edge of (left, bottom, right, top) is at a fraction of the frame, plus an offset in inches.
    """

    frame: Axes
    margins: NDArray  # The width and height that are not the cells'.
    edges: list[tuple[float, float]]

    def __call__(self, panel: object, renderer: RendererBase) -> Bbox:
        fractions, offsets = np.reshape(np.transpose(self.edges), (2, 2, 2))
        inches = np.divide(points_across(self.frame), 72)
        shrink = np.minimum(1, MOST_MARGIN * inches / self.margins)
        corners = self.frame.transAxes.transform(fractions + shrink * offsets / inches)
        return Bbox(corners).transformed(self.frame.figure.transSubfigure.inverted())


def lay_out(ax: Axes | None, rows: Side, columns: Side) -> tuple[Axes, dict[str, Axes]]:
    """Draw the trees, strips and names, and leave panels for the cells and the colour bar."""
    strips = [*rows.strips, *columns.strips]
    keys_width = max([0.9, *(strip.key_inches() for strip in strips)])
    keys_height = BAR_LENGTH + 0.2 + sum(map(Coloring.key_height, strips))
    left, right = rows.depth, 0.25 + longest_inches([*rows.names, *columns.titles]) + keys_width
    top, bottom = columns.depth, 0.12 + longest_inches([*columns.names, *rows.titles])
    margins = np.array([left + right, top + bottom])
    width = max(np.clip(0.4 * len(columns.order), 1.5, 5.5), 0.13 * len(columns.names))
    height = max(np.clip(0.25 * len(rows.order), 1.5, 6), 0.13 * len(rows.names))
    wanted = margins + np.array([width, max(height, keys_height - bottom)])
    frame, inches = frame_for(ax, *np.maximum(wanted, margins / MOST_MARGIN))
    width, height = np.maximum(inches - margins, (1 - MOST_MARGIN) * inches)
    panels: dict[str, Axes] = {}

    def add(name: str, *edges: tuple[float, float]) -> Axes:
        panels[name] = panel = frame.inset_axes((0, 0, 1, 1))
        panel.set_axes_locator(Placement(frame, margins, list(edges)))
        return panel

    x0, y0, x1, y1 = (0, left), (0, bottom), (1, -right), (1, -top)
    cells = add("cells", x0, y0, x1, y1)
    cells.tick_params(length=0, labelleft=False, labelright=True)
    cells.spines[:].set_visible(False)
    for side, axis, length in ((rows, cells.yaxis, height), (columns, cells.xaxis, width)):
        size = size_to_fit(len(side.order), 72 * length) if side.names else NAME_SIZE
        axis.set_ticks(np.arange(len(side.names)) + 0.5, side.names, size=size, **AS_TYPED)
    cells.tick_params(axis="x", rotation=90)
    add("colorbar", (1, -keys_width), (1, -top - BAR_LENGTH), (1, BAR_WIDTH - keys_width), y1)

    if rows.branches is not None:
        panel = add("row_tree", (0, 0), y0, (0, TREE), y1)
        draw_tree(panel, rows.branches, len(rows.order), upright=False)
    if columns.branches is not None:
        panel = add("column_tree", x0, (1, -TREE), x1, (1, 0))
        draw_tree(panel, columns.branches, len(columns.order), upright=True)
    if depth := STRIP * len(rows.strips):
        panel = add("row_labels", (0, left - SPACE - depth), y0, (0, left - SPACE), y1)
        draw_strips(panel, rows, upright=False)
    if depth := STRIP * len(columns.strips):
        panel = add("column_labels", x0, (1, SPACE - top), x1, (1, SPACE + depth - top))
        draw_strips(panel, columns, upright=True)
    return frame, panels


def draw_tree(panel: Axes, branches: NDArray, n_rows: int, *, upright: bool) -> None:
    width = 0.8 if len(branches) < 200 else 0.4
    lines = list(branches if upright else branches[..., ::-1])
    panel.add_collection(LineCollection(lines, colors=INK, linewidths=width))
    top = 1.03 * branches[..., 1].max() or 1
    if upright:
        panel.set(xlim=(0, n_rows), ylim=(0, top))
    else:
        panel.set(xlim=(top, 0), ylim=(n_rows, 0))
    panel.set_axis_off()


def draw_strips(panel: Axes, side: Side, *, upright: bool) -> None:
    """Of very many rows, evenly spaced ones. A mean of colours would be in no legend."""
    count = min(len(side.order), MAX_STRIP_CELLS)
    shown = side.order[((np.arange(count) + 0.5) * len(side.order) / count).astype(int)]
    colors = np.array([strip.colors[shown] for strip in side.strips])
    panel.imshow(
        colors if upright else colors.swapaxes(0, 1), aspect="auto", interpolation="nearest"
    )
    across, along = (panel.yaxis, panel.xaxis) if upright else (panel.xaxis, panel.yaxis)
    rotation = 0 if upright else 90
    across.set_ticks(range(len(colors)), side.titles, size=NAME_SIZE, rotation=rotation, **AS_TYPED)
    along.set_ticks([])
    for between in range(1, len(colors)):
        (panel.axhline if upright else panel.axvline)(between - 0.5, color="white", linewidth=1.5)
    panel.tick_params(length=0, labelleft=False, labelright=True)
    panel.spines[:].set_visible(False)


def add_keys(panel: Axes, image: AxesImage, title: str, strips: list[Coloring]) -> None:
    """The cells' colour bar in this panel, and below it a key for each strip."""
    cells = np.ma.asarray(image.get_array())
    low, high = image.get_clim()
    below, above = (np.ma.any(beyond) for beyond in (cells < low, cells > high))
    extend = ("both" if above else "min") if below else ("max" if above else "neither")
    style = FullTicks() if type(image.norm) is Normalize else None
    bar = panel.figure.colorbar(image, cax=panel, extend=extend, format=style)
    bar.set_label(title, size=NAME_SIZE)
    panel.tick_params(labelsize=NAME_SIZE)
    top = -0.2 / BAR_LENGTH  # In lengths of the panel.
    for strip in strips:
        if strip.scale is not None:
            key = panel.inset_axes((0, top - 1, 1, 1))
            strip.scale.label(panel.figure.colorbar(strip.scale.mappable, cax=key), strip.title)
            key.tick_params(labelsize=NAME_SIZE)
            key.yaxis.label.set_fontsize(NAME_SIZE)
        elif strip.groups is not None and strip.key_height():
            key = panel.inset_axes((-2, top - 0.01, 1, 0.01))
            key.set_axis_off()
            add_legend(key, strip.groups.names, strip.groups.colors, strip.title)
        top -= strip.key_height() / BAR_LENGTH
