"""The number of components and the start that the user asked for, checked."""

import warnings
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from skunsup._core.data.frames import column_labels


class Recipe(NamedTuple):
    k: int
    init: str
    W: NDArray | None = None
    H: NDArray | None = None

    def restarts(self, n_init: int) -> list["Recipe"]:
        """This start and then random ones, since the singular vectors would be the same again."""
        return [self] + [Recipe(self.k, "random")] * (0 if self.init == "custom" else n_init - 1)


def checked_recipe(
    shape: tuple[int, int],
    n_components: int | str | None,
    init: str | None,
    W: ArrayLike | None,
    H: ArrayLike | None,
    feature_names: NDArray | None,
) -> Recipe:
    n_rows, n_features = shape
    k = n_features if n_components is None or n_components == "auto" else int(n_components)
    if init == "custom":
        if H is None:
            raise ValueError("init='custom' needs starting components. Pass them as H=.")
        labels = column_labels(H)
        H = _checked_factor("H", H, (None if n_components == "auto" else k, n_features))
        if feature_names is not None and labels and all(isinstance(name, str) for name in labels):
            H = H[:, _places(list(feature_names), labels)]
        return Recipe(
            len(H), init, W if W is None else _checked_factor("W", W, (n_rows, len(H))), H
        )
    if W is not None or H is not None:
        warnings.warn(
            "When init!='custom', provided W or H are ignored. Set init='custom' to use them.",
            RuntimeWarning,
            stacklevel=6,
        )
    if init not in (None, "random") and k > min(shape):
        raise ValueError(
            f"init = {init!r} can only be used when n_components <= min(n_samples, n_features), "
            f"but {k} > {min(shape)}. Use fewer components, or init=None."
        )
    return Recipe(k, init or ("nndsvda" if k <= min(shape) else "random"))


def _places(names: list[str], labels: list[Hashable]) -> list[int] | slice:
    """Where each of X's column `names` is among the `labels` of H."""
    if names == labels:
        return slice(None)
    places = {label: place for place, label in enumerate(labels)}
    if unmatched := [
        name for name, count in Counter(names).items() if count > 1 or name not in places
    ]:
        raise ValueError(
            f"H has no column to match {unmatched[0]!r} of X. Give both the same distinct names, "
            "or pass H as an array to match the columns by position."
        )
    return [places[name] for name in names]


def _checked_factor(name: str, factor: ArrayLike, shape: tuple[int | None, int]) -> NDArray:
    """A start that a user gave, in float64. None in `shape` allows any number of rows."""
    array = check_array(factor, dtype=np.float64, input_name=name)
    expected = (shape[0] or len(array), shape[1])
    if array.shape != expected:
        raise ValueError(
            f"{name} has shape {array.shape}, but X and n_components call for {expected}."
        )
    if array.min() < 0:
        raise ValueError(
            f"Negative values in data passed to NNMF as {name}, such as {array.min():.3g}. "
            "Clip them to zero."
        )
    if array.max() == 0:
        raise ValueError(f"{name} is full of zeros. Give a start with positive entries.")
    return array
