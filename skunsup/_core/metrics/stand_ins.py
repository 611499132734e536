"""Euclidean rows in place of others, where their distances rise and fall together."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import read_only
from skunsup._core.data.tables import float_type
from skunsup._core.linalg.matmul import product
from skunsup._core.metrics.pairwise import Points, from_squared


def has_coordinates(points: Points) -> bool:
    name, params = points.metric
    if sparse.issparse(points.rows):
        return False
    if name == "mahalanobis":
        return _whitening(params["VI"]) is not None
    return points.is_euclidean or name == "haversine"


def coordinates(queries: Points, reference: Points) -> tuple[NDArray, NDArray]:
    """Read-only floats of one type. They are the same array, if they can be."""
    (name, params), tables = reference.metric, [queries.rows, reference.rows]
    if queries.blank.any() or reference.blank.any():
        # A row with no direction gets one of its own, at right angles to all that it meets.
        tables = [
            np.column_stack([queries.rows, queries.blank, np.zeros(queries.n_rows)]),
            np.column_stack([reference.rows, np.zeros(reference.n_rows), reference.blank]),
        ]
    elif queries is reference:
        tables = tables[:1]
    if name == "haversine":
        tables = [_on_sphere(*table.T.astype(np.float64)) for table in tables]
    elif name == "mahalanobis":
        origin, whitening = reference.rows[0].astype(np.float64), _whitening(params["VI"])
        assert whitening is not None
        tables = [product(table - origin, whitening) for table in tables]
    dtype = np.result_type(*(float_type(table.dtype) for table in tables))
    tables = [read_only(table, dtype) for table in tables]
    return tables[0], tables[-1]


def restore_distances(squares: NDArray, points: Points) -> None:
    """In place, from the squared distances between `coordinates` to the metric's own."""
    if points.is_euclidean:
        from_squared(squares, points.metric)
        return
    np.sqrt(squares, out=squares)
    if points.metric.name == "haversine":  # From the chord to the arc.
        np.multiply(np.arcsin(np.minimum(squares / 2, 1)), 2, out=squares, where=squares < np.inf)


def _on_sphere(latitude: NDArray, longitude: NDArray) -> NDArray:
    radius = np.cos(latitude)
    return np.c_[radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]


def _whitening(precision: NDArray) -> NDArray | None:
    """W such that |x W|**2 = x' precision x, or None if that can be negative."""
    units = np.sqrt(np.abs(precision.diagonal()))
    units[units == 0] = 1
    values, axes = np.linalg.eigh((precision + precision.T) / 2 / units / units[:, None])
    if values[0] < -1e-12 * values[-1]:
        return None
    return units[:, None] * axes * np.sqrt(values.clip(0))
