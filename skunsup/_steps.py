"""Take an estimator apart into its steps, so that a bare one and a Pipeline are treated alike."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skunsup._core.metrics.pairwise import Metric
from skunsup._core.metrics.params import fit_metric


def steps_of(estimator: BaseEstimator | str | None) -> list[BaseEstimator]:
    """The estimators that the data passes through, in order. A search stands for its winner."""
    if estimator is None or isinstance(estimator, str):  # A "passthrough" step.
        return []
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in steps_of(step)]
    if hasattr(estimator, "best_estimator_"):
        return steps_of(estimator.best_estimator_)
    return [estimator]


def fitted_steps(estimator: BaseEstimator) -> list[BaseEstimator]:
    check_is_fitted(estimator)
    return steps_of(estimator)


def transform_through(steps: Sequence[BaseEstimator], X: ArrayLike) -> Any:
    for step in steps:
        X = step.transform(X if getattr(step, "copy", True) else deepcopy(X))
    return X


def fit_through(steps: Sequence[BaseEstimator], X: ArrayLike) -> Any:
    for step in steps:
        X = step.fit_transform(X)
    return X


def is_clusterer(estimator: BaseEstimator) -> bool:
    # Mixtures are no ClusterMixin, but have the method.
    return hasattr(estimator, "fit_predict")


def check_clusterer(estimator: BaseEstimator) -> None:
    if not is_clusterer(estimator):
        raise TypeError(
            f"{type(estimator).__name__} is not a clusterer: it has no fit_predict. "
            "Pass a clusterer, or a Pipeline that ends in one."
        )


def takes_pairs(clusterer: BaseEstimator) -> bool:
    """Whether X is a matrix of distances or affinities between rows."""
    # AgglomerativeClustering does not set the `pairwise` tag.
    settings = (getattr(clusterer, name, None) for name in ("metric", "affinity"))
    return any(isinstance(value, str) and value.startswith("precomputed") for value in settings)


def ignores_units(step: BaseEstimator) -> bool:
    """Whether it scales each column itself, so that raw columns are not what it sees."""
    return (
        getattr(step, "scale", False) is True
        or getattr(step, "covariance_type", "spherical") != "spherical"
        or getattr(step, "effective_metric_", None) in ("gower", "mahalanobis", "seuclidean")
    )


def metric_of(clusterer: BaseEstimator, X: ArrayLike) -> Metric:
    """The clusterer's distance. What it estimates from data comes from its fit, or else from X."""
    if hasattr(clusterer, "effective_metric_params_"):
        return Metric(clusterer.effective_metric_, clusterer.effective_metric_params_)
    metric = getattr(clusterer, "metric", "euclidean")
    if takes_pairs(clusterer) and metric != "precomputed":
        raise ValueError(
            f"{type(clusterer).__name__} takes precomputed affinities, which are not distances. "
            "Measure its labels on the features that the affinities came from."
        )
    params = getattr(clusterer, "metric_params", None) or {}
    if metric == "minkowski" and getattr(clusterer, "p", None) is not None:
        params = {"p": clusterer.p, **params}
    return fit_metric(metric, params, X)


def labels_from(clusterer: BaseEstimator, X: ArrayLike | None) -> NDArray:
    if hasattr(clusterer, "predict"):
        return np.asarray(clusterer.predict(X))
    return fitted_rows(clusterer, "labels_", X)


def fitted_rows(model: BaseEstimator, attribute: str, X: ArrayLike | None) -> NDArray:
    """A result that the model has for its training rows only."""
    rows = getattr(model, attribute)
    if X is not None and np.shape(X)[0] != len(rows):
        raise ValueError(
            f"{type(model).__name__} was fitted on {len(rows)} rows and cannot place others, but "
            f"X has {np.shape(X)[0]}. Pass the rows that it was fitted on."
        )
    return rows
