"""The top features of each component or cluster, as panels of bars on one scale."""

import math

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from skunsup.inspection import TopFeatures
from skunsup.plot._canvas import (
    AS_TYPED,
    INK,
    NAME_SIZE,
    FullTicks,
    add_panel,
    frame_for,
    longest_inches,
    size_to_fit,
)


def draw_bars(
    ax: Axes | None, top: TopFeatures, names: NDArray, colors: list, axis_title: str
) -> tuple[Axes, list[Axes]]:
    n_panels, n_bars = top.names.shape
    margin = 0.2 + longest_inches(top.names.ravel())
    across = 11 // (margin + 1.1) if ax is None else frame_for(ax, 0, 0)[1][0] // (margin + 0.7)
    n_rows = math.ceil(n_panels / np.clip(across, 1, 5))
    n_columns = math.ceil(n_panels / n_rows)
    ax, inches = frame_for(ax, max(n_columns * (margin + 1.4), 3), n_rows * (0.7 + 0.16 * n_bars))
    # Each panel's cell has room for its names on the left, its ticks below and its title above.
    cell = inches / (n_columns, n_rows)
    before = np.minimum((margin, 0.42), 0.5 * cell)
    size = cell - before - np.minimum((0.12, 0.25), 0.2 * cell)
    low, high = 1.05 * top.weights.min(initial=0), 1.05 * top.weights.max(initial=0)
    panels = []
    for i, (features, weights) in enumerate(zip(*top, strict=True)):
        corner = cell * (i % n_columns, n_rows - 1 - i // n_columns) + before
        panel = add_panel(ax, inches, corner, size)
        panel.barh(range(n_bars), weights, height=0.72, color=colors[i])
        panel.axvline(0, color=INK, linewidth=0.6)
        panel.set_yticks(range(n_bars), features, **AS_TYPED)
        panel.set(xlim=(low, high) if low < high else (-1, 1), ylim=(n_bars - 0.4, -0.6))
        panel.set_title(names[i], fontsize=NAME_SIZE + 1, fontweight="bold", **AS_TYPED)
        panel.xaxis.set_major_formatter(FullTicks())
        panel.locator_params(axis="x", nbins=2, min_n_ticks=2)
        panel.tick_params(labelsize=NAME_SIZE, left=False, pad=1)
        panel.tick_params(axis="y", labelsize=size_to_fit(n_bars, 72 * size[1]))
        panel.spines[["top", "right", "left"]].set_visible(False)
        if i >= n_panels - n_columns:
            panel.set_xlabel(axis_title, size=NAME_SIZE)
        panels.append(panel)
    return ax, panels
