"""Curves stacked one above another."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from skunsup.plot._canvas import (
    AS_TYPED,
    NAME_SIZE,
    axes_for,
    longest_inches,
    number_texts,
    points_across,
    size_to_fit,
)

MAX_INTERVALS = 4_000
CURVE_HEIGHT = 0.88  # Of its lane.


def stack_curves(
    ax: Axes | None, x: NDArray, curves: NDArray, limits: NDArray, names: NDArray, colors: list
) -> tuple[Axes, list[Line2D]]:
    """Curve i in a lane around -i, which spans the low and high value in `limits[i]`.

    They are written on its right, and a grey line marks zero if that lies between them.
    """
    lane = np.clip(6 / len(curves), 0.25, 0.7)
    ranges = [range_text(low, high) for low, high in limits]
    width = 6.5 + longest_inches(names) + longest_inches(ranges, NAME_SIZE - 1)
    ax = axes_for(ax, width, 0.8 + lane * len(curves))
    size = size_to_fit(len(curves), points_across(ax)[1])
    lines, across_lane = [], ax.get_yaxis_transform()
    for i, (curve, (low, high), color) in enumerate(zip(curves, limits, colors, strict=True)):
        kept = extremes(curve)
        slope, middle = CURVE_HEIGHT / (high - low or 1), (low + high) / 2
        heights = slope * (curve[kept] - middle) - i
        lines += ax.plot(x[kept], heights, color=color, linewidth=0.7 if len(x) > 500 else 1.2)
        if low <= 0 <= high:
            ax.axhline(-slope * middle - i, color="0.75", linewidth=0.6, zorder=1)
        ax.text(1.01, -i, ranges[i], transform=across_lane, va="center", size=size - 1, color="0.4")
    ax.set_yticks(-np.arange(len(curves)), names, fontsize=size, **AS_TYPED)
    ax.set_ylim(0.4 - len(curves), 0.5)
    ax.margins(x=0)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return ax, lines


def limits_of(curves: NDArray) -> NDArray:
    """Each curve's lowest and highest value."""
    return np.column_stack([np.fmin.reduce(curves, axis=1), np.fmax.reduce(curves, axis=1)])


def range_text(low: float, high: float) -> str:
    return "" if np.isnan(low) else " to ".join(number_texts(np.array([low, high]), digits=2))


def extremes(curve: NDArray) -> NDArray:
    """The samples to draw of a long curve: the lowest and highest in each short interval."""
    length = len(curve) // MAX_INTERVALS
    if length < 3:
        return np.arange(len(curve))
    starts = np.arange(0, len(curve), length)
    padded = np.pad(curve, (0, -len(curve) % length), mode="edge").reshape(-1, length)
    lowest = np.nan_to_num(padded, nan=np.inf).argmin(axis=1)  # A gap must not hide a spike.
    highest = np.nan_to_num(padded, nan=-np.inf).argmax(axis=1)
    return np.unique([*starts + lowest, *starts + highest, 0, len(curve) - 1])
