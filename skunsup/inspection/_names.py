"""Follow the names of a table's columns through the steps of a Pipeline."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from skunsup._core.data.frames import column_labels
from skunsup._labels import name_text


def names_entering(steps: Sequence[BaseEstimator], given: Iterable | None) -> NDArray | None:
    """The names of the features that enter the last step, or None if they are X's unnamed columns.

    `given` names the columns of X. Where it cannot, it names the last step's features directly.
    """
    width, n_columns = steps[-1].n_features_in_, getattr(steps[0], "n_features_in_", None)
    if given is None:
        columns = fitted_names(steps[0])
        if columns is None and n_columns is not None:
            columns = numbered_features(n_columns)
        names = names_through(steps, columns)
        return None if names is None or np.array_equal(names, numbered_features(width)) else names
    columns = as_text(given)
    if len(columns) == n_columns:
        return names_through(steps, columns)
    if len(columns) != width:
        raise ValueError(
            f"feature_names has {len(columns)} names, but {type(steps[-1]).__name__} was fitted on "
            f"{width} features. Give one name for each."
        )
    return columns


def fitted_names(step: BaseEstimator) -> NDArray | None:
    """The names of the columns that it was fitted on. Ours keep those that are not text, too."""
    labels = getattr(step, "_column_labels", None)
    if labels is not None and labels != list(map(str, range(len(labels)))):
        return as_text(labels)
    return getattr(step, "feature_names_in_", None)


def column_names_of(X: object, given: Iterable | None, model: BaseEstimator) -> Iterable | None:
    """The given names, or else those of a frame, if the model kept none."""
    if given is not None or fitted_names(model) is not None:
        return given
    return frame_names(X)


def frame_names(X: object) -> NDArray | None:
    labels = column_labels(X)
    return None if labels is None else as_text(labels)


def names_through(steps: Sequence[BaseEstimator], names: NDArray | None) -> NDArray | None:
    """Follow the names of X's columns to the last step. A vectoriser makes its own."""
    for step, following in pairwise(steps):
        # A step refuses other names than those of its fit, so ours go in afterwards.
        known = getattr(step, "feature_names_in_", names)
        if hasattr(step, "get_feature_names_out"):
            names = renamed(step.get_feature_names_out(known), known, names)
        elif hasattr(following, "feature_names_in_"):
            names = renamed(following.feature_names_in_, known, names)
        elif names is not None and len(names) != getattr(following, "n_features_in_", len(names)):
            names = None
    return names


def renamed(names: NDArray, old: NDArray | None, new: NDArray | None) -> NDArray:
    """Replace whole names, and those behind a ColumnTransformer's prefix."""
    table = {} if old is None or new is None else dict(zip(old, new, strict=True))
    parts = ([name] if name in table else name.split("__", 1) for name in as_text(names))
    return as_text("__".join([*prefix, table.get(name, name)]) for *prefix, name in parts)


def as_text(names: Iterable) -> NDArray:
    return np.array([n if type(n) is str else name_text(n) for n in names], dtype=object)


def checked_names(names: Iterable, count: int, parameter: str) -> NDArray:
    texts = as_text(names)
    if len(texts) != count:
        raise ValueError(f"{parameter} has {len(texts)} entries. Give one for each of {count}.")
    return texts


def numbered_features(count: int) -> NDArray:
    return np.array([f"x{column}" for column in range(count)], dtype=object)
