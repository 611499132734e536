"""A table that was clustered under Gower's distance, as numbers that can be drawn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from skunsup._core.metrics.gower import NOMINAL
from skunsup._core.metrics.mixed_columns import encode_columns
from skunsup._labels import label_text
from skunsup.inspection._columns import is_identifier
from skunsup.inspection._names import frame_names, numbered_features
from skunsup.plot._inputs import as_floats

MOST_LEVELS = 20  # Of a column. Its rarer categories are not drawn.


def uses_gower(model: BaseEstimator) -> bool:
    return getattr(model, "effective_metric_", None) == "gower"


def on_one_scale(model: BaseEstimator, X: Any) -> tuple[NDArray, list[str]]:
    """Numbers from 0 to 1 over their range, a column of 0 and 1 for each category, and names."""
    params, names = model.effective_metric_params_, frame_names(X)
    table = as_floats(
        encode_columns(X, params), "X", accept_sparse=True, ensure_all_finite="allow-nan"
    )
    table = table.toarray() if sparse.issparse(table) else table
    columns, titles = [], []
    for k, name in enumerate(numbered_features(table.shape[1]) if names is None else names):
        values, is_known = table[:, k], ~np.isnan(table[:, k])
        if not is_known.any():
            continue
        if params["kinds"][k] != NOMINAL or "levels" not in params:
            columns.append((values - np.fmin.reduce(values)) / params["ranges"][k])
            titles.append(name)
            continue
        levels = params["levels"][k]
        sizes = np.bincount(values[is_known].astype(np.intp), minlength=len(levels))[: len(levels)]
        if is_identifier(len(levels), len(values)):
            continue
        for code in np.sort(np.argsort(-sizes, kind="stable")[:MOST_LEVELS]):
            columns.append(np.where(is_known, values == code, np.nan))
            titles.append(f"{name}={label_text(levels[code])}")
    return np.column_stack(columns), titles
