"""Read from estimators and frames what the displays need."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from skunsup._steps import is_clusterer
from skunsup.plot._groups import check_one_each, is_missing

MAX_ROW_NAMES = 100


def row_names_of(X: Any, given: Any, *, any_index: bool = False) -> Any:
    """The given names, or else a frame's index. By default, only a short one that holds names."""
    if given is not None and given is not True:
        return None if given is False else given
    index: Any = getattr(X, "index", None)
    if not hasattr(index, "dtype"):
        return None
    if not (any_index or given) and (index.dtype.kind in "iu" or len(index) > MAX_ROW_NAMES):
        return None
    return index.astype(str) if index.dtype.kind == "M" else index


def as_names(names: Any, n_rows: int) -> NDArray:
    """An array of objects, which `name_text` turns into text only if they are drawn."""
    check_one_each(names, "row_names", n_rows)
    return np.fromiter(names, dtype=object, count=n_rows)


def name_text(name: Any) -> str:
    if isinstance(name, tuple):  # From a MultiIndex.
        return ", ".join(map(str, name))
    return "" if is_missing(name) else str(name)


def column_names_of(X: Any, given: Any, model: BaseEstimator) -> Any:
    """The given names, or else those of a frame that the model did not see in `fit`."""
    if given is not None or hasattr(model, "feature_names_in_"):
        return given
    return getattr(X, "columns", None)


def labels_from(clusterer: BaseEstimator, X: Any) -> NDArray:
    if hasattr(clusterer, "predict"):
        return np.asarray(clusterer.predict(X))
    return fitted_rows(clusterer, "labels_", X)


def fitted_rows(model: BaseEstimator, attribute: str, X: Any) -> NDArray:
    """A result that the model has for its training rows only."""
    rows = getattr(model, attribute)
    if X is not None and np.shape(X)[0] != len(rows):
        raise ValueError(
            f"{type(model).__name__} was fitted on {len(rows)} rows and cannot place others, but "
            f"X has {np.shape(X)[0]}. Pass the rows that it was fitted on."
        )
    return rows


def last_reduction(steps: Sequence[BaseEstimator], attribute: str) -> int:
    """The position of the last step that has this attribute, and is no clusterer."""
    for position, step in reversed(list(enumerate(steps))):
        if hasattr(step, attribute) and not is_clusterer(step):
            return position
    raise TypeError(
        f"{type(steps[-1]).__name__} has no {attribute} to draw. "
        "Pass a fitted DeflationPCA, or a Pipeline with one in it."
    )


def chosen(components: Any, n_components: int) -> NDArray:
    """Checked positions, from a list of them or from a count of the first few."""
    if isinstance(components, Integral):
        components = range(min(int(components), n_components))
    positions = np.asarray(components)
    is_list = positions.ndim == 1 and positions.size > 0 and positions.dtype.kind in "iu"
    if not is_list or positions.min() < 0 or positions.max() >= n_components:
        raise ValueError(
            f"components={components!r} does not fit a model with {n_components} of them. "
            f"Give positions from 0 to {n_components - 1}."
        )
    return positions


def chosen_pair(components: Any, n_components: int) -> NDArray:
    if np.shape(components) != (2,):
        raise ValueError(f"components={components!r} is not a pair. Give two, such as (0, 1).")
    if n_components < 2:
        raise ValueError("The rows have 1 coordinate, but a map needs 2. Keep more components.")
    return chosen(components, n_components)


def plane_of(coordinates: Any, pair: NDArray) -> NDArray:
    plane = check_array(coordinates, accept_sparse="csr")[:, pair]
    return plane.toarray() if sparse.issparse(plane) else plane


def component_names(model: BaseEstimator, count: int) -> list[str]:
    """Principal components count from 1, as in every textbook. Others go by their position."""
    if hasattr(model, "explained_variance_ratio_"):
        shares = model.explained_variance_ratio_
        return [f"PC{i + 1} ({share:.1%})" for i, share in enumerate(shares[:count])]
    kinds = {"fit_predict": "Cluster", "mixing_": "Source", "kl_divergence_": "t-SNE"}
    kind = next((kind for mark, kind in kinds.items() if hasattr(model, mark)), "Component")
    return [f"{kind} {i + (kind == 't-SNE')}" for i in range(count)]
