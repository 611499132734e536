"""Values that users give for each row, matched to the table and checked."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

Values = TypeVar("Values")


def index_of(table: object) -> Any:
    """The index of a pandas frame or Series. None for anything else."""
    return getattr(table, "index", None) if hasattr(table, "iloc") else None


def aligned(values: Values, index: Any, name: str) -> Values:
    """A pandas Series or frame in the order of `index`. Anything else goes by position.

    So does a Series whose index is unrelated to `index`, if either of the two is just 0, 1, 2...
    """
    own = index_of(values)
    if own is None or index is None or own.equals(index):
        return values
    if own.is_unique and index.isin(own).all():
        return values.reindex(index)  # type: ignore[attr-defined]
    if any(np.array_equal(each, np.arange(len(each))) for each in (own, index)):
        return values
    absent = index[~index.isin(own)].tolist()
    cause = f"lacks {absent[0]!r}" if absent else "has repeated entries in another order"
    raise ValueError(
        f"The index of {name} {cause}, so it cannot be matched to the table. "
        f"Give both one index, or pass {name}.to_numpy() to match by position."
    )


def checked_weights(
    sample_weight: ArrayLike | None, X: object, n_rows: int, name: str = "sample_weight"
) -> NDArray | None:
    """A float64 weight for each row of the user's X, or None if none were given."""
    if sample_weight is None:
        return None
    given = aligned(sample_weight, index_of(X), name)
    given = np.full(n_rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name}.shape == {weights.shape}, expected {(n_rows,)}.")
    if weights.min() < 0:
        raise ValueError(f"Negative values in {name}, such as {weights.min():.3g}.")
    if not weights.any():
        raise ValueError(f"Every {name} is zero. At least one must be non-zero.")
    return weights
