"""The few features that best describe each component or cluster."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skunsup._steps import fitted_steps, is_clusterer
from skunsup.inspection._names import column_names_of, numbered_features
from skunsup.inspection._patterns import describe_fit, patterns_of
from skunsup.inspection._ranking import TopFeatures, top_of


def top_features(
    estimator: BaseEstimator,
    n: int = 10,
    feature_names: Iterable | None = None,
    *,
    X: ArrayLike | None = None,
) -> TopFeatures:
    """Find the features that most mark each component or cluster.

    A signed component is marked by its largest weights, of either sign. For ICA these are the
    columns of ``mixing_``, which say where a source shows. A non-negative component is marked by
    what it has more of than the other components, so that a common word does not lead every topic.

    A cluster is marked by the features in which its centre is farthest from the mean of all the
    rows, above or below. On sparse non-negative data, such as counts of words or genes, only those
    above count. If the model scales the columns itself, as a mixture and Gower's distance do, that
    is judged in standard deviations. Read more in the :doc:`manual </interpreting>`.

    Parameters
    ----------
    estimator : fitted estimator or Pipeline
        A model with ``components_``, or a clusterer. In a Pipeline, the weights are mapped
        back through linear reductions such as PCA, to the features that went into them. If those
        were standardised, the weights stay so, and features in different units can be compared.
    n : int, default=10
        How many features to give for each; all of them if there are fewer.
    feature_names : sequence of str, default=None
        The names of the columns of X. By default they come from the frame or the vectoriser that
        the model was fitted with, or else are ``x0``, ``x1``, and so on.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features), default=None
        For a clusterer, the rows to describe: the weights are then the ``effects`` of
        :func:`describe_clusters`, which have no unit. A clusterer that keeps neither centres nor
        rows, such as ``DBSCAN``, needs its training rows here. Components take only X's names.

    Returns
    -------
    top : TopFeatures
        ``names`` and ``weights``, each of shape (n_components, n). Noise has no row, and a
        cluster that has no row in X has weights of NaN.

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
    steps = fitted_steps(estimator)
    if X is not None and is_clusterer(steps[-1]):
        found = describe_fit(estimator, X, feature_names)
        kept = found.clusters >= 0
        # Row k is cluster k, even if X has no row of an earlier one.
        effects, importance = np.full((2, found.clusters.max() + 1, len(found.features)), np.nan)
        effects[found.clusters[kept]] = found.effects[kept]
        importance[found.clusters[kept]] = found.importance[kept]
        return top_of(effects, importance, found.features, n)
    weights, _, names, importance, _ = patterns_of(
        estimator, column_names_of(X, feature_names, steps[0])
    )
    names = numbered_features(weights.shape[1]) if names is None else names
    return top_of(weights, importance, names, n)
