"""Turn any labels into groups with colours, so that the same labels look alike in every display."""

import colorsys
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike, NDArray

from skunsup._labels import categories_of, check_one_each, factorize, is_whole, label_text

# Okabe and Ito's colours for colour-blind readers, and then Paul Tol's.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#DDCC77", "#882255", "#222222", "#999933", "#44AA99"),
)
GREY = "#B0B0B0"


class Groups(NamedTuple):
    codes: NDArray  # Each row's position in `names` and `colors`.
    names: list[str]
    colors: NDArray

    @property
    def is_grey(self) -> NDArray:
        """Which of them are no group, but noise or missing."""
        return (self.colors == to_rgb(GREY)).all(axis=1)


def groups_of(labels: ArrayLike, n_rows: int, first_color: int = 0) -> Groups:
    """Sort the rows into groups. Missing labels and -1, the mark of noise, are grey and last."""
    check_one_each(labels, "labels", n_rows)
    values, codes = factorize(labels)
    ranked = [value for value in categories_of(labels) or values if not is_noise(value)]
    slots = {value: slot for slot, value in enumerate(ranked)}
    if all(is_whole(value) and 0 <= value < len(PALETTE) + 2 * len(ranked) for value in ranked):
        # A cluster keeps its colour where others are absent.
        slots = {value: int(value) for value in ranked}

    order = np.argsort([slots.get(value, np.inf) for value in values], kind="stable")
    shown = [values[i] for i in order]
    names = [label_text(value) for value in shown]
    colors = [color_at(first_color + slots[v]) if v in slots else to_rgb(GREY) for v in shown]
    if codes.min() < 0:
        names.append("missing")
        colors.append(to_rgb(GREY))
    return Groups(np.append(np.argsort(order), len(shown))[codes], names, np.array(colors))


def is_noise(label: object) -> bool:
    return is_whole(label) and label == -1


def color_at(slot: int) -> tuple[float, float, float]:
    if slot < len(PALETTE):
        return to_rgb(PALETTE[slot])
    # Steps of the golden ratio keep successive hues far apart.
    return colorsys.hls_to_rgb(slot * 0.618034 % 1, (0.35, 0.5, 0.68)[slot % 3], 0.6)
