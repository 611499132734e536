"""The number of components and the start that the user asked for, checked."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array


class Recipe(NamedTuple):
    k: int
    init: str
    W: NDArray | None = None
    H: NDArray | None = None


def checked_recipe(
    shape: tuple[int, int],
    n_components: int | str | None,
    init: str | None,
    W: ArrayLike | None,
    H: ArrayLike | None,
) -> Recipe:
    n_rows, n_features = shape
    k = n_features if n_components is None or n_components == "auto" else int(n_components)
    if init == "custom":
        if H is None:
            raise ValueError("init='custom' needs starting components. Pass them as H=.")
        H = _checked_factor("H", H, (None if n_components == "auto" else k, n_features))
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
