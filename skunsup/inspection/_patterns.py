"""A fitted model's components or clusters, traced back to features that a reader knows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin

from skunsup._steps import (
    check_clusterer,
    fitted_rows,
    fitted_steps,
    ignores_units,
    is_clusterer,
    labels_from,
    takes_pairs,
    transform_through,
)
from skunsup.inspection._columns import decoded_columns
from skunsup.inspection._description import ClusterDescription, describe_clusters, description_of
from skunsup.inspection._names import names_entering, numbered_features
from skunsup.inspection._ranking import (
    cluster_importance,
    component_importance,
    is_sparse_non_negative,
)


class Patterns(NamedTuple):
    weights: NDArray  # A row for each component or cluster.
    mean: NDArray | None  # What clusters' weights are measured from. None for components.
    names: NDArray | None
    importance: NDArray
    scale: NDArray | None = None  # Of each feature, if their units mean nothing to the model.


def patterns_of(estimator: BaseEstimator, feature_names: Iterable | None) -> Patterns:
    steps = fitted_steps(estimator)
    model, first = steps[-1], first_reduction(steps)
    if getattr(model, "n_clusters_", None) == 0:
        raise ValueError(
            f"This {type(model).__name__} calls every row noise, so it has no cluster to describe. "
            "Lower its min_cluster_size."
        )
    if is_clusterer(model) and ignores_units(model) and first == len(steps) - 1:
        return scaled_patterns(model, names_entering(steps, feature_names))
    # The maps back are affine, so a direction is mapped as the difference of two points.
    points = mean_and_centers(model) if is_clusterer(model) else zero_and_directions(model)
    for step in reversed(steps[first:-1]):
        if hasattr(step, "inverse_transform"):
            points = np.asarray(step.inverse_transform(points), dtype=np.float64)
    if first < len(steps) - 1 and ignores_units(steps[first]):
        points = (points - steps[first].mean_) / steps[first].scale_
    weights, names = points[1:] - points[0], names_entering(steps[: first + 1], feature_names)
    if is_clusterer(model):
        by_excess = takes_counts(steps[: first + 1]) or is_sparse_non_negative(points[1:])
        return Patterns(weights, points[0], names, cluster_importance(weights, by_excess=by_excess))
    is_signed = hasattr(model, "mixing_") or hasattr(model, "explained_variance_")
    importance = np.abs(weights) if is_signed else component_importance(weights)
    return Patterns(weights, None, names, importance)


def scaled_patterns(model: BaseEstimator, names: NDArray | None) -> Patterns:
    """Clusters of a model that scales the columns itself, ranked in standard deviations."""
    if hasattr(model, "means_"):
        mean, *centers = mean_and_centers(model)
        weights, within = np.array(centers) - mean, model.covariances_
        within = within if model.covariance_type == "diag" else np.einsum("...ii->...i", within)
        scale = np.sqrt(model.weights_ @ (within + weights**2))
        importance = cluster_importance(weights / scale, by_excess=False)
        return Patterns(weights, mean, names, importance, scale)
    names = numbered_features(model.n_features_in_) if names is None else names
    columns = decoded_columns(model._training_rows, names, model.effective_metric_params_)
    found = description_of(columns, model.labels_)
    kept, mean = found.clusters >= 0, np.nan_to_num(found.overall_means)
    weights = np.nan_to_num(found.means[kept] - mean)
    scale = np.where(found.overall_stds > 0, found.overall_stds, 1)
    return Patterns(weights, mean, found.features, found.importance[kept], scale)


def takes_counts(steps: Sequence[BaseEstimator]) -> bool:
    """Whether the last step is known to have been fitted on sparse, non-negative data."""
    is_text = any(hasattr(step, "vocabulary_") or hasattr(step, "idf_") for step in steps)
    return is_text or getattr(steps[-1], "_fitted_on_sparse_non_negative", False)


def mean_and_centers(model: BaseEstimator) -> NDArray:
    """The mean of all the rows, and then that of each cluster."""
    if hasattr(model, "cluster_centers_") and not takes_pairs(model):
        centers, sizes = model.cluster_centers_, getattr(model, "cluster_sizes_", None)
        if sizes is None:
            sizes = np.bincount(model.labels_[model.labels_ >= 0], minlength=len(centers))
    elif hasattr(model, "means_"):
        centers, sizes = model.means_, model.weights_
    elif (rows := getattr(model, "_training_rows", None)) is not None:
        found = describe_clusters(rows, model.labels_)
        points = np.vstack([found.overall_means, found.means[found.clusters >= 0]])
        return np.nan_to_num(np.where(np.isnan(points), points[0], points))
    else:
        raise TypeError(
            f"{type(model).__name__} has neither components nor cluster centres, and keeps no "
            "rows. Pass the table as X= to top_features, or draw it with ProfileDisplay."
        )
    return np.vstack([np.average(centers.astype(np.float64), axis=0, weights=sizes), centers])


def zero_and_directions(model: BaseEstimator) -> NDArray:
    directions = directions_of(model)
    return np.vstack([np.zeros(directions.shape[1]), directions])


def directions_of(model: BaseEstimator) -> NDArray:
    """What one unit of each component adds to a row."""
    if not hasattr(model, "components_"):
        raise TypeError(
            f"{type(model).__name__} has neither components nor cluster centres. Pass a model "
            "that has, such as DeflationPCA, NNMF or LloydKMeans, or a Pipeline that ends in one."
        )
    if (rotation := getattr(model, "rotation_matrix_", None)) is not None:
        return rotation * np.sqrt(model.explained_variance_) @ model.components_
    return model.mixing_.T if hasattr(model, "mixing_") else model.components_


def first_reduction(steps: Sequence[BaseEstimator]) -> int:
    """The position of the earliest linear reduction that the last step can be traced back to."""
    first = len(steps) - 1
    for position, step in reversed(list(enumerate(steps[:-1]))):
        if hasattr(step, "components_") and hasattr(step, "inverse_transform"):
            first = position
        elif not isinstance(step, OneToOneFeatureMixin):
            break
    return first


def describe_fit(
    estimator: BaseEstimator, X: ArrayLike, feature_names: Iterable | None
) -> ClusterDescription:
    """A fitted clusterer's clusters in the columns of X or, if X is texts, of its vectoriser."""
    steps = fitted_steps(estimator)
    *earlier, clusterer = steps
    check_clusterer(clusterer)
    if takes_pairs(clusterer):  # X holds the features that the distances came from.
        labels = fitted_rows(clusterer, "labels_", X)
    else:
        labels = labels_from(clusterer, transform_through(earlier, X))
    if hasattr(steps[0], "vocabulary_"):
        first = first_reduction(steps)
        feature_names = names_entering(steps[: first + 1], feature_names)
        X = transform_through(steps[:first], X)
    return describe_clusters(X, labels, feature_names=feature_names)
