"""The check that a query's columns are those of the fit, in scikit-learn's words.

scikit-learn's own check ignores labels that are not text, and refuses mixed and repeated ones.
"""

import warnings
from collections.abc import Hashable

import numpy as np
from sklearn.base import BaseEstimator

Labels = list[Hashable] | None

_MOST_LISTED = 5


def record_columns(estimator: BaseEstimator, labels: Labels, n_features: int) -> None:
    """`feature_names_in_` holds labels that are all text, and `_column_labels` any others."""
    estimator.n_features_in_ = n_features
    for name in "feature_names_in_", "_column_labels":
        if hasattr(estimator, name):
            delattr(estimator, name)
    if _are_text(labels):
        estimator.feature_names_in_ = np.array(_as_text(labels), object)
    elif labels:
        estimator._column_labels = _as_text(labels)


def check_labels(estimator: BaseEstimator, labels: Labels) -> list[str]:
    """Refuse other labels than those of the fit, or another order. Return those of the fit."""
    names = getattr(estimator, "feature_names_in_", None)
    fitted = getattr(estimator, "_column_labels", []) if names is None else names.tolist()
    if fitted and labels and labels != fitted:
        _compare(fitted, _as_text(labels))
    return fitted


def check_columns(estimator: BaseEstimator, labels: Labels, n_features: int) -> None:
    name, names = type(estimator).__name__, getattr(estimator, "feature_names_in_", None)
    fitted = check_labels(estimator, labels)
    if names is None and _are_text(labels) and labels != fitted:
        message = f"X has feature names, but {name} was fitted without feature names"
        warnings.warn(message, stacklevel=2)
    if names is not None and _as_text(labels) != fitted:
        message = f"X does not have valid feature names, but {name} was fitted with feature names"
        warnings.warn(message, stacklevel=2)
    if n_features != estimator.n_features_in_:
        raise ValueError(
            f"X has {n_features} features, but {name} is expecting {estimator.n_features_in_} "
            "features as input."
        )


def _compare(fitted: list[str], given: list[str]) -> None:
    unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    if given == fitted or ((unseen or missing) and (_are_default(fitted) or _are_default(given))):
        return
    message = "The feature names should match those that were passed during fit.\n"
    if unseen:
        message += "Feature names unseen at fit time:\n" + _listed(unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _listed(missing)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message)


def _are_text(labels: Labels) -> bool:
    return labels is not None and all(issubclass(kind, str) for kind in set(map(type, labels)))


def _are_default(labels: list[str]) -> bool:
    """0, 1, 2 and so on are what pandas calls columns that have no names."""
    return labels == list(map(str, range(len(labels))))


def _as_text(labels: Labels) -> list[str]:
    """So that 2020, 2020.0 and "2020" are one label, and that a pickle needs no pandas."""
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in labels or []]


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= _MOST_LISTED else [*names[:_MOST_LISTED], "..."]
    return "".join(f"- {name}\n" for name in shown)
