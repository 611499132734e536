"""Axes, legends, and text that is drawn as it was typed."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import ScalarFormatter
from numpy.typing import ArrayLike, NDArray

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
NAME_SIZE = 8  # In points.
INK = "#333333"
LEGEND_ROWS = 20
DIVERGING = "RdBu_r"  # Red above zero, and blue below.


class FullTicks(ScalarFormatter):
    """Ticks such as 2e-6, each with its own power of ten. One for the axis would cover a title."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False, usetex=False)
        self.set_powerlimits((-4, 6))

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().get_offset():
            return super().__call__(x, pos)
        rounded = float(f"{x:.12g}") if super().__call__(x, pos).strip("0.") else 0
        text = np.format_float_scientific(rounded, trim="-", exp_digits=1).replace("+", "")
        return self.fix_minus(text.removesuffix("e0"))

    def get_offset(self) -> str:
        return ""


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    elif not isinstance(ax, Axes):
        raise TypeError(
            f"ax is a {type(ax).__name__}. Give one matplotlib Axes, and other options by keyword."
        )
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(FullTicks())
    return ax


def frame_for(ax: Axes | None, width: float, height: float) -> tuple[Axes, NDArray]:
    """Blank axes to hold several panels, and their size in inches."""
    frame = axes_for(ax, width, height)
    frame.set_axis_off()
    return frame, np.array([width, height]) if ax is None else np.divide(points_across(frame), 72)


def add_panel(frame: Axes, inches: NDArray, corner: ArrayLike, size: ArrayLike) -> Axes:
    """Axes within a frame of so many `inches`, from a lower left corner and a size in inches."""
    return frame.inset_axes((*np.divide(corner, inches), *np.divide(size, inches)))


def longest_inches(names: Iterable[str], size: float = NAME_SIZE) -> float:
    font = FontProperties(size=size)
    widths = (
        text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        for name in names
        for line in name.splitlines()
    )
    return max(widths, default=0) / 72


def points_across(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes, in the unit of font sizes."""
    return ax.bbox.width * 72 / ax.figure.dpi, ax.bbox.height * 72 / ax.figure.dpi


def size_to_fit(count: float, length: float) -> float:
    """The font size at which this many lines of text fit in a length given in points."""
    return min(NAME_SIZE, 0.9 * length / count)


def add_legend(ax: Axes, names: Sequence[str], colors: NDArray, title: str | None = None) -> Legend:
    """A key beside the axes, where it hides nothing."""
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
    # The names go in afterwards, since matplotlib drops those that start with an underscore.
    legend = ax.legend(
        handles,
        [""] * len(names),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=math.ceil(len(names) / LEGEND_ROWS),
        columnspacing=0.5,
        frameon=False,
        fontsize=NAME_SIZE + 1,
        handletextpad=0.1,
        labelspacing=0.35,
        alignment="left",
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **AS_TYPED)
    legend.get_title().set(**AS_TYPED)
    return legend


def number_texts(values: NDArray, digits: int) -> list[str]:
    """Numbers in one format, with these significant digits, or more if they differ only later."""
    known = values[np.isfinite(values)]
    largest = np.abs(known).max(initial=0) or 1
    if len(known) and (spread := np.ptp(known)) > 1e-12 * largest:
        digits = max(digits, 2 + math.floor(math.log10(largest)) - math.floor(math.log10(spread)))
    decimals = max(0, digits - 1 - math.floor(math.log10(largest)))
    style = f"z.{decimals}f" if 1e-3 <= largest < 1e7 else f".{digits}g"
    texts = ("" if np.isnan(value) else format(value, style) if value else "0" for value in values)
    return [text.replace("e-0", "e-").replace("-", "\N{MINUS SIGN}") for text in texts]
