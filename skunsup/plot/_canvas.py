"""Axes, and text that is drawn as it was typed."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
NAME_SIZE = 8  # In points.
INK = "#333333"


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    elif not isinstance(ax, Axes):
        raise TypeError(
            f"ax is a {type(ax).__name__}. Give one matplotlib Axes, and other options by keyword."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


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


def size_to_fit(count: float, room: float) -> float:
    """The font size at which this many lines of text fit in a length given in points."""
    return min(NAME_SIZE, 0.9 * room / count)


def add_legend(ax: Axes, names: Sequence[str], colors: Any, title: str | None = None) -> Legend:
    """A key beside the axes, where it hides nothing."""
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
    # The names go in afterwards, since matplotlib drops those that start with an underscore.
    legend = ax.legend(
        handles,
        [""] * len(names),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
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
