"""Curves stacked one above another."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from skunsup.plot._canvas import AS_TYPED, axes_for, longest_inches, points_across, size_to_fit

MAX_STRETCHES = 4_000


def stack_curves(
    ax: Axes | None, x: NDArray, curves: NDArray, names: list[str], colors: list
) -> tuple[Axes, list[Line2D]]:
    """Scale each curve to fill a lane. The first lane is at the top, and lane i is around -i."""
    lane = np.clip(6 / len(curves), 0.25, 0.7)
    ax = axes_for(ax, 6.5 + longest_inches(names), 0.8 + lane * len(curves))
    lines = []
    for position, (curve, color) in enumerate(zip(curves, colors, strict=True)):
        kept = extremes(curve)
        low, high = np.fmin.reduce(curve), np.fmax.reduce(curve)
        heights = 0.88 * (curve[kept] - (low + high) / 2) / (high - low or 1) - position
        lines += ax.plot(x[kept], heights, color=color, linewidth=0.7 if len(x) > 500 else 1.2)
    size = size_to_fit(len(curves), points_across(ax)[1])
    ax.set_yticks(-np.arange(len(curves)), names, fontsize=size, **AS_TYPED)
    ax.set_ylim(0.4 - len(curves), 0.5)
    ax.margins(x=0)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return ax, lines


def extremes(curve: NDArray) -> NDArray:
    """The samples that give a long curve its look: the lowest and highest of each short stretch."""
    length = len(curve) // MAX_STRETCHES
    if length < 3:
        return np.arange(len(curve))
    starts = np.arange(0, len(curve), length)
    padded = np.pad(curve, (0, -len(curve) % length), mode="edge").reshape(-1, length)
    lowest = np.nan_to_num(padded, nan=np.inf).argmin(axis=1)  # A gap must not hide a spike.
    highest = np.nan_to_num(padded, nan=-np.inf).argmax(axis=1)
    return np.unique([*starts + lowest, *starts + highest, 0, len(curve) - 1])
