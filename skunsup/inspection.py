"""Say what a fitted model's components or clusters stand for."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import check_scalar

from skunsup._steps import fitted_steps, is_clusterer

__all__ = ["TopFeatures", "top_features"]


class TopFeatures(NamedTuple):
    """The result of :func:`top_features`: a row for each component or cluster, strongest first.

    Attributes
    ----------
    names : ndarray of str of shape (n_components, n)
        The features' names.
    weights : ndarray of shape (n_components, n)
        Their weights, with their signs.
    """

    names: NDArray
    weights: NDArray


class Patterns(NamedTuple):
    """A model's components or clusters, in terms of features that a reader knows."""

    weights: NDArray
    mean: NDArray | None  # What clusters' weights are measured from. None for components.
    names: NDArray | None

    def top(self, n: int) -> TopFeatures:
        strength = np.abs(self.weights) if self.mean is None else self.weights
        order = np.argsort(-strength, axis=1, kind="stable")[:, :n]
        names = numbered_features(self.weights.shape[1]) if self.names is None else self.names
        return TopFeatures(names[order], np.take_along_axis(self.weights, order, axis=1))


def top_features(
    estimator: BaseEstimator, n: int = 10, feature_names: Sequence[Any] | None = None
) -> TopFeatures:
    """Find the features that most mark each component or cluster.

    A component is marked by its largest weights, of either sign. For ICA these are the columns of
    ``mixing_``, which say where a source shows. A cluster is marked by the features in which its
    centre most exceeds the mean of all the rows, so that what all clusters share marks none.

    Parameters
    ----------
    estimator : fitted estimator or Pipeline
        A model with ``components_`` or cluster centres. In a Pipeline, the weights are mapped
        back through linear reductions such as PCA, to the features that went into them. If those
        were standardised, the weights stay so, and features in different units can be compared.
    n : int, default=10
        How many features to give for each; all of them if there are fewer.
    feature_names : sequence of str, default=None
        The names of the columns of X. By default they come from the frame or the vectoriser that
        the model was fitted with, or else are ``x0``, ``x1``, and so on.

    Returns
    -------
    top : TopFeatures
        ``names`` and ``weights``, each of shape (n_components, n).

    Examples
    --------
    >>> from sklearn.feature_extraction.text import CountVectorizer
    >>> from sklearn.pipeline import make_pipeline
    >>> from skunsup import NNMF
    >>> from skunsup.inspection import top_features
    >>> texts = ["goal goal match", "goal match goal goal", "vote vote law", "vote"]
    >>> topics = make_pipeline(CountVectorizer(), NNMF(2)).fit(texts)
    >>> top_features(topics, n=2).names.tolist()
    [['goal', 'match'], ['vote', 'law']]
    """
    check_scalar(n, "n", Integral, min_val=1)
    return patterns_of(estimator, feature_names).top(n)


def patterns_of(estimator: BaseEstimator, feature_names: Sequence[Any] | None) -> Patterns:
    steps = fitted_steps(estimator)
    model, first = steps[-1], first_reduction(steps)
    points = origin_and_tips(model)
    for step in reversed(steps[first:-1]):
        if hasattr(step, "inverse_transform"):
            points = np.asarray(step.inverse_transform(points), dtype=np.float64)
    if first < len(steps) - 1 and getattr(steps[first], "scale", False):
        points = (points - steps[first].mean_) / steps[first].scale_
    names = names_entering(steps[: first + 1], feature_names)
    return Patterns(points[1:] - points[0], points[0] if is_clusterer(model) else None, names)


def origin_and_tips(model: BaseEstimator) -> NDArray:
    """The point that the patterns are measured from, and then the point where each ends."""
    if hasattr(model, "cluster_centers_"):
        tips = model.cluster_centers_
        sizes = getattr(model, "cluster_sizes_", None)
        if sizes is None:
            sizes = np.bincount(model.labels_[model.labels_ >= 0], minlength=len(tips))
    elif hasattr(model, "means_"):
        tips, sizes = model.means_, model.weights_
    elif hasattr(model, "components_") and not is_clusterer(model):  # DBSCAN's are core rows.
        tips = directions_of(model)
        return np.vstack([np.zeros(tips.shape[1]), tips])
    else:
        raise TypeError(
            f"{type(model).__name__} has neither components nor cluster centres. Pass a model "
            "that has, such as DeflationPCA, NNMF or LloydKMeans, or a Pipeline that ends in one."
        )
    return np.vstack([np.average(tips.astype(np.float64), axis=0, weights=sizes), tips])


def directions_of(model: BaseEstimator) -> NDArray:
    """What one unit of each component adds to a row."""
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


def names_entering(steps: Sequence[BaseEstimator], given: Sequence[Any] | None) -> NDArray | None:
    """The names of the features that enter the last step, or None if they are X's unnamed columns.

    `given` names the columns of X. Where it cannot, it names the last step's features directly.
    """
    width, n_columns = steps[-1].n_features_in_, getattr(steps[0], "n_features_in_", None)
    if given is None:
        columns = getattr(steps[0], "feature_names_in_", None)
        if columns is None and n_columns is not None:
            columns = numbered_features(n_columns)
        names = names_through(steps, columns)
        return None if names is None or np.array_equal(names, numbered_features(width)) else names
    columns = np.array([str(name) for name in given], dtype=object)
    if len(columns) == n_columns:
        return names_through(steps, columns)
    if len(columns) != width:
        raise ValueError(
            f"feature_names has {len(columns)} names, but {type(steps[-1]).__name__} was fitted on "
            f"{width} features. Give one name for each."
        )
    return columns


def names_through(steps: Sequence[BaseEstimator], names: Any) -> NDArray | None:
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
    return None if names is None else np.asarray(names, dtype=object)


def renamed(names: Any, old: Any, new: Any) -> list[str]:
    """Replace whole names, and those behind a ColumnTransformer's prefix."""
    table = {} if new is None else dict(zip(old, new, strict=True))
    parts = ([name] if name in table else name.split("__", 1) for name in names)
    return ["__".join([*prefix, table.get(name, name)]) for *prefix, name in parts]


def numbered_features(count: int) -> NDArray:
    return np.array([f"x{column}" for column in range(count)], dtype=object)
