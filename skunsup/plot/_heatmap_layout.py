"""The panels around a heatmap's cells: trees, strips, names and keys. Lengths are in inches."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    LEGEND_ROWS,
    NAME_SIZE,
    FullTicks,
    add_legend,
    add_panel,
    frame_for,
    longest_inches,
    size_to_fit,
)
from skunsup.plot._coloring import MAX_LEGEND_ENTRIES, Coloring

TREE, STRIP, SPACE = 0.9, 0.16, 0.05
BAR_WIDTH, BAR_LENGTH, LEGEND_LINE = 0.12, 1.3, 0.175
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


def lay_out(ax: Axes | None, rows: Side, columns: Side) -> tuple[Axes, dict[str, Axes]]:
    """Draw the trees, strips and names, and leave panels for the cells and the colour bar."""
    strips = [*rows.strips, *columns.strips]
    names_width = 0.25 + longest_inches([*rows.names, *columns.titles])
    keys_width = max([0.9, *(strip.key_inches() for strip in strips)])
    keys_height = BAR_LENGTH + 0.2 + sum(map(key_height, strips))
    left, top = rows.depth, columns.depth
    right, bottom = names_width + keys_width, 0.12 + longest_inches([*columns.names, *rows.titles])
    width = max(np.clip(0.4 * len(columns.order), 1.5, 5.5), 0.13 * len(columns.names))
    height = max(
        np.clip(0.25 * len(rows.order), 1.5, 6), 0.13 * len(rows.names), keys_height - bottom
    )
    margins = np.array([left + right, top + bottom])
    ax, inches = frame_for(ax, *(margins + np.array([width, height])))
    inches = np.maximum(inches, margins / 0.7)  # In small axes the margins shrink too.
    width, height = inches - margins

    cells = add_panel(ax, inches, (left, bottom), (width, height))
    cells.tick_params(length=0, labelleft=False, labelright=True)
    cells.spines[:].set_visible(False)
    for side, axis, length in ((rows, cells.yaxis, height), (columns, cells.xaxis, width)):
        size = size_to_fit(len(side.order), 72 * length) if side.names else NAME_SIZE
        axis.set_ticks(np.arange(len(side.names)) + 0.5, side.names, size=size, **AS_TYPED)
    cells.tick_params(axis="x", rotation=90)
    bar_length = min(BAR_LENGTH, height)
    corner = left + width + names_width, bottom + height - bar_length
    panels = {"cells": cells, "colorbar": add_panel(ax, inches, corner, (BAR_WIDTH, bar_length))}

    if rows.branches is not None:
        panels["row_tree"] = add_panel(ax, inches, (0, bottom), (TREE, height))
        draw_tree(panels["row_tree"], rows.branches, len(rows.order), upright=False)
    if columns.branches is not None:
        panels["column_tree"] = add_panel(ax, inches, (left, inches[1] - TREE), (width, TREE))
        draw_tree(panels["column_tree"], columns.branches, len(columns.order), upright=True)
    if depth := STRIP * len(rows.strips):
        panels["row_labels"] = add_panel(
            ax, inches, (left - SPACE - depth, bottom), (depth, height)
        )
        draw_strips(panels["row_labels"], rows, upright=False)
    if depth := STRIP * len(columns.strips):
        corner = left, bottom + height + SPACE
        panels["column_labels"] = add_panel(ax, inches, corner, (width, depth))
        draw_strips(panels["column_labels"], columns, upright=True)
    return ax, panels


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


def key_height(strip: Coloring) -> float:
    if strip.groups is None:
        return BAR_LENGTH + 0.2
    count = len(strip.groups.names)
    return (count <= MAX_LEGEND_ENTRIES) * (0.5 + LEGEND_LINE * min(count, LEGEND_ROWS))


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
        elif strip.groups is not None and key_height(strip):
            key = panel.inset_axes((-2, top - 0.01, 1, 0.01))
            key.set_axis_off()
            add_legend(key, strip.groups.names, strip.groups.colors, strip.title)
        top -= key_height(strip) / BAR_LENGTH
