"""Read from estimators and frames what the displays need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from skunsup._core.data.tables import to_table
from skunsup._labels import aligned, check_one_each, index_of
from skunsup._steps import is_clusterer

MAX_ROW_NAMES = 100
RowNames = ArrayLike | bool | None


def as_floats(values: object, name: str, **options: object) -> Any:
    """scikit-learn's `check_array`, for every container that the estimators take."""
    table = (
        values if getattr(values, "ndim", 2) == 1 or isinstance(values, list) else to_table(values)
    )
    return check_array(table, dtype=[np.float64, np.float32], input_name=name, **options)


def aligned_options(options: Mapping[str, Any], table: object) -> dict[str, Any]:
    """Options such as colours and sizes, with any Series among them in the order of the table."""
    return {name: aligned(value, index_of(table), name) for name, value in options.items()}


def row_names_of(X: object, given: RowNames, *, any_index: bool = False) -> ArrayLike | None:
    """The given names, or else a frame's index. By default, only a short one that holds names."""
    index = index_of(X)
    if given is not None and given is not True:
        return None if given is False else aligned(given, index, "row_names")
    if index is None:
        return None
    if not (any_index or given) and (index.dtype.kind in "iu" or len(index) > MAX_ROW_NAMES):
        return None
    return index.astype(str) if index.dtype.kind == "M" else index


def as_names(names: Any, n_rows: int) -> NDArray:
    """An array of objects, which `name_text` turns into text only if they are drawn."""
    check_one_each(names, "row_names", n_rows)
    return np.fromiter(names, dtype=object, count=n_rows)


def last_reduction(steps: Sequence[BaseEstimator], attribute: str) -> int:
    """The position of the last step that has this attribute, and is no clusterer."""
    for position, step in reversed(list(enumerate(steps))):
        if hasattr(step, attribute) and not is_clusterer(step):
            return position
    raise TypeError(
        f"{type(steps[-1]).__name__} has no {attribute} to draw. "
        "Pass a fitted DeflationPCA, or a Pipeline with one in it."
    )


def chosen(components: int | Sequence[int], n_components: int) -> NDArray:
    """Checked positions, from a list of them or from a count of the first few."""
    if isinstance(components, int | np.integer):
        components = range(min(int(components), n_components))
    positions = np.asarray(components)
    is_list = positions.ndim == 1 and positions.size > 0 and positions.dtype.kind in "iu"
    if not is_list or positions.min() < 0 or positions.max() >= n_components:
        raise ValueError(
            f"components={components!r} does not fit a model with {n_components} of them. "
            f"Give positions from 0 to {n_components - 1}."
        )
    return positions


def chosen_pair(components: Sequence[int], n_components: int) -> NDArray:
    if np.shape(components) != (2,):
        raise ValueError(f"components={components!r} is not a pair. Give two, such as (0, 1).")
    if n_components < 2:
        raise ValueError("The rows have 1 coordinate, but a map needs 2. Keep more components.")
    return chosen(components, n_components)


def plane_of(coordinates: ArrayLike, pair: NDArray) -> NDArray:
    plane = as_floats(coordinates, "X", accept_sparse="csr")[:, pair]
    return plane.toarray() if sparse.issparse(plane) else plane


def component_names(model: BaseEstimator, count: int) -> list[str]:
    """Principal components count from 1, as do rotated ones. Others go by their position."""
    if hasattr(model, "explained_variance_ratio_"):
        kind, shares = "PC", model.explained_variance_ratio_
        if (rotation := getattr(model, "rotation_matrix_", None)) is not None:
            kind, shares = "RC", rotation**2 @ shares
        return [f"{kind}{i + 1} ({share:.1%})" for i, share in enumerate(shares[:count])]
    kinds = {"fit_predict": "Cluster", "mixing_": "Source", "kl_divergence_": "t-SNE"}
    kind = next((kind for mark, kind in kinds.items() if hasattr(model, mark)), "Component")
    return [f"{kind} {i + (kind == 't-SNE')}" for i in range(count)]
