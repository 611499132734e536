"""What sets each cluster apart from the other rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skunsup._core.base.per_row import checked_weights
from skunsup._labels import aligned, check_one_each, factorize, index_of, is_whole, label_text
from skunsup.inspection._columns import Columns, split_columns
from skunsup.inspection._ranking import (
    category_discounts,
    cluster_importance,
    is_sparse_non_negative,
    strongest,
)
from skunsup.inspection._sums import ClusterSums, category_sums, numeric_sums

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ClusterDescription:
    """The result of :func:`describe_clusters`.

    Attributes
    ----------
    clusters : ndarray of shape (n_clusters,)
        The distinct labels, in order. Noise, labelled -1, is described like any cluster.
    sizes : ndarray of shape (n_clusters,)
        How many rows each has, or the sum of their weights.
    features : ndarray of str of shape (n_features,)
        The columns' names. A column of categories gives ``"column=category"`` for each.
    means : ndarray of shape (n_clusters, n_features)
        Each cluster's mean in the units of X, or its share of a category. NaN if it has no value.
    effects : ndarray of shape (n_clusters, n_features)
        The cluster's mean minus that of the other rows, in standard deviations of all the rows.
        0 for a constant feature, and where either mean is unknown.
    overall_means, overall_stds : ndarray of shape (n_features,)
        The means and the standard deviations of all the rows.
    is_share : ndarray of bool of shape (n_features,)
        Which features are categories.
    importance : ndarray of shape (n_clusters, n_features)
        What features are ranked by: the absolute effect, or the signed one where X is sparse or
        mostly zero, and never negative. A category with under 5% of the rows counts for less, and
        of just two categories only the one that the cluster has more of counts.
    """

    clusters: NDArray
    sizes: NDArray
    features: NDArray
    means: NDArray
    effects: NDArray
    overall_means: NDArray
    overall_stds: NDArray
    is_share: NDArray
    importance: NDArray

    def __repr__(self) -> str:
        lines = ["ClusterDescription, with each cluster's size and strongest effects:"]
        for cluster, size, effects, top in zip(
            self.clusters, self.sizes, self.effects, strongest(self.importance, 3), strict=True
        ):
            marks = ", ".join(f"{self.features[j]} {effects[j]:+.1f}" for j in top)
            lines.append(f"  {label_text(cluster)} ({size:,.7g}): {marks}")
        return "\n".join(lines)

    def to_frame(self, n: int | None = None) -> "pd.DataFrame":
        """Make a pandas table with a row for each cluster and feature, strongest features first.

        Parameters
        ----------
        n : int, default=None
            How many features to keep for each cluster; by default, all.

        Returns
        -------
        frame : DataFrame
            With the columns ``cluster``, ``size``, ``feature``, ``mean``, ``overall_mean`` and
            ``effect``.
        """
        import pandas as pd

        order = strongest(self.importance, len(self.features) if n is None else n)
        rows, columns = np.repeat(np.arange(len(order)), order.shape[1]), order.ravel()
        return pd.DataFrame(
            {
                "cluster": self.clusters[rows],
                "size": self.sizes[rows],
                "feature": self.features[columns],
                "mean": self.means[rows, columns],
                "overall_mean": self.overall_means[columns],
                "effect": self.effects[rows, columns],
            }
        )


def describe_clusters(
    X: ArrayLike,
    labels: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    feature_names: Iterable | None = None,
) -> ClusterDescription:
    """Find what sets each cluster apart, in the table's own columns and units.

    There are no p-values: clusters that were found in X differ in X even if it is pure noise.
    Read more in the :doc:`manual </interpreting>`.

    Parameters
    ----------
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        The raw table, which may have columns that the clusterer never saw. In a frame, text and
        categoricals become shares, and dates and durations become days. Missing values are skipped.
        So are identifiers: columns with over 100 categories, and more than one for every two rows.
    labels : array-like of shape (n_samples,)
        Each row's cluster, of any type. A row with a missing label is left out. A Series is
        matched to a frame by its index.
    sample_weight : array-like of shape (n_samples,), default=None
        A weight of 2 counts as two copies of the row. A Series is matched as ``labels`` is.
    feature_names : sequence of str, default=None
        A name for each column of X, such as ``adata.var_names``. By default a frame's, or else
        ``x0``, ``x1``, and so on.

    Returns
    -------
    description : ClusterDescription
        ``clusters``, ``sizes``, ``features``, ``means``, ``effects`` and ``to_frame()``.

    See Also
    --------
    skunsup.plot.ProfileDisplay : Draws the description.

    Examples
    --------
    >>> from skunsup.datasets import load_penguins
    >>> from skunsup.inspection import describe_clusters
    >>> X, species = load_penguins(return_X_y=True)
    >>> describe_clusters(X, species).to_frame(n=1).round(1)
         cluster  size            feature   mean  overall_mean  effect
    0     Adelie   152     bill_length_mm   38.8          43.9    -1.7
    1  Chinstrap    68       island=Dream    1.0           0.4     1.7
    2     Gentoo   124  flipper_length_mm  217.2         200.9     1.8
    """
    columns = split_columns(X, feature_names)
    labels = aligned(labels, index_of(X), "labels")
    check_one_each(labels, "labels", columns.n_rows)
    return description_of(columns, labels, checked_weights(sample_weight, X, columns.n_rows))


def description_of(
    columns: Columns, labels: ArrayLike, sample_weight: NDArray | None = None
) -> ClusterDescription:
    clusters, codes = factorize(labels)
    weights = np.where(codes >= 0, 1.0 if sample_weight is None else sample_weight, 0)
    if not weights.any():
        raise ValueError(
            "Every row has a missing label or a weight of 0, so none can be described."
        )
    sizes = np.bincount(codes.clip(min=0), weights)
    grouping = codes, weights / weights.max(), len(clusters)

    parts = [category_sums(levels, count, *grouping) for levels, count in columns.categories]
    n_numbers, by_excess = 0, False
    if columns.numbers is not None:
        parts.insert(0, numeric_sums(columns.numbers, *grouping))
        n_numbers, by_excess = columns.numbers.shape[1], is_sparse_non_negative(columns.numbers)
    order = np.argsort(columns.positions, kind="stable")
    sums = ClusterSums(*(np.hstack(field)[..., order] for field in zip(*parts, strict=True)))
    features = columns.names[order]
    if not (is_finite := np.isfinite(sums.squares)).all():
        raise ValueError(
            f"Column {features[~is_finite][0]!r} of X holds infinity, or values too large to "
            "square. Replace them with NaN, or rescale the column."
        )

    means, overall_means, stds, effects = compare_with_other_rows(sums)
    is_share, importance = order >= n_numbers, cluster_importance(effects, by_excess=by_excess)
    column = columns.positions[order][is_share]
    importance[:, is_share] *= category_discounts(effects[:, is_share], stds[is_share], column)
    return ClusterDescription(
        clusters=as_array(clusters),
        sizes=sizes.astype(np.int64) if sample_weight is None else sizes,
        features=features,
        means=means,
        effects=effects,
        overall_means=overall_means,
        overall_stds=stds,
        is_share=is_share,
        importance=importance,
    )


def compare_with_other_rows(sums: ClusterSums) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The clusters' means, the overall mean and sd, and effect = (inside - outside) / sd."""
    weight, deviation = sums.weights.sum(axis=0), sums.deviations.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        overall, inside = deviation / weight, sums.deviations / sums.weights
        outside = (deviation - sums.deviations) / (weight - sums.weights)
        stds = np.sqrt((sums.squares / weight - overall**2).clip(min=0))
        effects = (inside - outside) / stds
    effects[~np.isfinite(effects)] = 0
    return sums.origin + inside, sums.origin + overall, stds, effects


def as_array(clusters: list) -> NDArray:
    """Whole numbers as integers, although a missing label may have made them floats."""
    if all(isinstance(value, int | float | np.datetime64) for value in clusters):
        return np.array([int(v) if isinstance(v, float) and is_whole(v) else v for v in clusters])
    return np.fromiter(clusters, dtype=object)
