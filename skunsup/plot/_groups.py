"""Turn any labels into groups with colours, so that the same labels look alike in every display."""

import colorsys
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray

# Okabe and Ito's colours for colour-blind readers, and then Paul Tol's.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#DDCC77", "#882255", "#222222", "#999933", "#44AA99"),
)
GREY = "#B0B0B0"
MAX_LEGEND_ENTRIES = 20


class Groups(NamedTuple):
    codes: NDArray  # Each row's position in `names` and `colors`.
    names: list[str]
    colors: NDArray

    @property
    def is_grey(self) -> NDArray:
        """Which of them are no group, but noise or missing."""
        return (self.colors == to_rgb(GREY)).all(axis=1)


def check_one_each(values: Any, name: str, n_rows: int) -> None:
    shape = np.shape(values) if hasattr(values, "shape") else (len(values),)
    if isinstance(values, str) or shape != (n_rows,):
        found = f"is the string {values!r}" if isinstance(values, str) else f"has shape {shape}"
        raise ValueError(f"{name} {found}, but there are {n_rows} rows. Give one for each row.")


def groups_of(labels: Any, n_rows: int) -> Groups:
    """Sort the rows into groups. Missing labels and -1, the mark of noise, are grey."""
    check_one_each(labels, "labels", n_rows)
    values, codes = distinct(labels)
    present = [value for value in values if not is_missing(value)]
    ranked = [value for value in in_order(present, labels) if value != -1]
    slots = {value: slot for slot, value in enumerate(ranked)}
    if all(is_whole(value) and 0 <= value < len(PALETTE) + 2 * len(ranked) for value in ranked):
        # A cluster keeps its colour where others are absent.
        slots = {value: int(value) for value in ranked}

    shown = sorted(present, key=lambda value: slots.get(value, np.inf))
    names = [str(int(v) if isinstance(v, float) and is_whole(v) else v) for v in shown]
    colors = [color_at(slots[value]) if value in slots else to_rgb(GREY) for value in shown]
    if len(present) < len(values):
        names.append("missing")
        colors.append(to_rgb(GREY))
    position = {value: code for code, value in enumerate(shown)}
    recode = np.array([position.get(value, len(shown)) for value in values])
    return Groups(recode[codes], names, np.array(colors))


def title_of(labels: Any) -> str | None:
    name = getattr(labels, "name", None)
    return name if isinstance(name, str) and name else None


def distinct(labels: Any) -> tuple[list, NDArray]:
    """The distinct labels as Python objects, and each row's position among them."""
    if hasattr(labels, "dtype") and np.asarray(labels).dtype.kind in "biufU":
        values, codes = np.unique(np.asarray(labels), return_inverse=True)
        return values.tolist(), codes
    positions: dict[Any, int] = {}
    rows = labels.to_list() if hasattr(labels, "to_list") else labels
    codes = np.array([positions.setdefault(label, len(positions)) for label in rows])
    return list(positions), codes


def in_order(values: list, labels: Any) -> list:
    """A categorical's own order, unused categories included; else numbers, and then text."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    if hasattr(categories, "to_list"):
        return categories.to_list()  # type: ignore[union-attr]
    return sorted(values, key=lambda v: (0, v, "") if isinstance(v, Real) else (1, 0, str(v)))


def is_missing(value: Any) -> bool:
    # pandas's NA is neither equal nor unequal to itself, and refuses to be a bool.
    return value is None or str(value == value) != "True"


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())


def is_measurement(labels: Any) -> bool:
    """Whether these are too many different real numbers to be the names of groups."""
    values = np.asarray(labels)
    return values.dtype.kind == "f" and len(np.unique(values)) > MAX_LEGEND_ENTRIES


def color_at(slot: int) -> tuple[float, float, float]:
    if slot < len(PALETTE):
        return to_rgb(PALETTE[slot])
    # Steps of the golden ratio keep successive hues far apart.
    return colorsys.hls_to_rgb(slot * 0.618034 % 1, (0.35, 0.5, 0.68)[slot % 3], 0.6)
