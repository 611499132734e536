"""The stages of complete, average and weighted linkage of dense rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from skunsup import LinkageClustering
from skunsup._core.metrics.pairs import pairs_of
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.neighbors.search import nearest_others
from skunsup._linkage import dense_filling, driver, row_cache
from skunsup._linkage.bounded_matrix import hold_bounds
from skunsup._linkage.centres import hold_centres
from skunsup._linkage.dense_filling import DenseFiller, Groups, measure_of
from skunsup._linkage.first_merges import merge_neighbours
from skunsup._linkage.linkages import AVERAGE, COMPLETE, LINKAGES, WARD


def measured(X, metric="euclidean"):
    pairs = pairs_of(X, Metric(metric, {}))
    return pairs, measure_of(pairs, squares=False)


def filled(filler, n):
    rows, costs = np.arange(n), np.full((n, n), np.nan)
    filler.set_columns(rows, n)
    filler.fill(rows, costs, rows)
    return costs


def test_manhattan_neighbours_tie_by_index(rng):
    X = rng.integers(4, size=(101, 5)).astype(float)
    D = cdist(X, X, "cityblock") + np.diag(np.full(len(X), np.inf))
    found = nearest_others(measured(X, "cityblock")[0].points, 7)
    assert_array_equal(found.indices, np.argsort(D, kind="stable")[:, :7])
    assert_array_equal(found.distances, np.sort(D)[:, :7])


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("linkage", ["complete", "average", "weighted"])
def test_the_first_merges_are_many_and_all_scipys(rng, linkage, metric):
    X = rng.normal(size=(700, 6)) * rng.lognormal(size=(700, 1))
    merges, groups, sizes = merge_neighbours(
        LINKAGES.index(linkage), *measured(X, metric), np.ones(len(X)), lambda count: None
    )
    heights = hierarchy.linkage(X, linkage, metric)[:, 2]
    assert np.abs(merges.costs[:, None] - heights).min(axis=1).max() < 1e-13
    assert len(sizes) == len(X) - len(merges.costs) < 0.75 * len(X)
    assert_array_equal(sizes, np.diff(groups.starts))
    assert_allclose(np.add.reduceat(groups.shares, groups.starts[:-1]), 1)


@pytest.mark.parametrize("linkage", [COMPLETE, AVERAGE])
def test_costs_between_groups_match_numpy(rng, linkage):
    lengths = np.r_[90, rng.integers(1, 8, 36)]
    starts, X = np.r_[0, lengths.cumsum()], rng.normal(size=(lengths.sum(), 11))
    members, shares = rng.permutation(len(X)), rng.uniform(size=len(X))
    D = cdist(X[members], X[members])
    reduce, D = (np.maximum, D) if linkage == COMPLETE else (np.add, D * np.outer(shares, shares))
    expected = reduce.reduceat(reduce.reduceat(D, starts[:-1]), starts[:-1], axis=1)
    filler = DenseFiller(linkage, measured(X)[1], Groups(starts, members, shares))
    assert_allclose(filled(filler, len(lengths)), expected, rtol=1e-13)


def test_products_give_way_where_they_cancel(rng, monkeypatch):
    monkeypatch.setattr(dense_filling, "_LEAST_PRODUCT", 0)
    X = rng.normal(size=(200, 40))
    X[1::4] = X[::4] + np.r_[0, np.logspace(-13, -1, 49)][:, None] * rng.normal(size=(50, 40))
    filler = DenseFiller(AVERAGE, measured(X)[1])
    costs = filled(filler, len(X))
    assert filler.norms is not None
    assert_allclose(costs, cdist(X, X), rtol=1e-11)
    assert_array_equal(costs, costs.T)
    assert DenseFiller(AVERAGE, measured(X + 1e6)[1]).norms is None


@pytest.mark.parametrize("n_columns", [40, 200])
@pytest.mark.parametrize("linkage", ["complete", "average", "weighted"])
def test_cached_rows_of_products_give_scipys_tree(rng, monkeypatch, linkage, n_columns):
    monkeypatch.setattr(dense_filling, "_LEAST_PRODUCT", 0)
    monkeypatch.setattr(driver, "SMALL", 0)
    monkeypatch.setattr(row_cache, "SMALL", 0)
    X = rng.normal(size=(900, n_columns)) + rng.integers(3, size=(900, 1))
    model = LinkageClustering(linkage=linkage).fit(X)
    assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, linkage), rtol=1e-12)


@pytest.mark.parametrize(("n_columns", "metric"), [(40, "euclidean"), (9, "cityblock")])
def test_no_bit_depends_on_the_threads(rng, n_columns, metric):
    X, trees = rng.normal(size=(3000, n_columns)), []
    for n_threads in 1, 3:
        with threadpool_limits(n_threads):
            trees.append(LinkageClustering(linkage="average", metric=metric).fit(X).linkage_matrix_)
    assert_array_equal(*trees)


@pytest.mark.kernels
@pytest.mark.parametrize("linkage", ["ward", "centroid", "median", "average", "weighted"])
def test_a_matrix_of_bounds_gives_scipys_tree(rng, monkeypatch, linkage):
    monkeypatch.setattr(driver, "SMALL", 100)
    monkeypatch.setattr(driver, "_on_matrix", None)
    monkeypatch.setattr(driver, "_on_centres", None)
    metric = "cosine" if linkage in ("average", "weighted") else "euclidean"
    X, counts = rng.normal(size=(135, 391)) + 3, rng.integers(1, 3, 135)
    model = LinkageClustering(linkage=linkage, metric=metric).fit(X)
    assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, linkage, metric), rtol=1e-12)
    heights = hierarchy.linkage(X.repeat(counts, axis=0), linkage, metric)[-134:, 2]
    assert_allclose(model.fit(X, counts=counts).distances_, heights, rtol=1e-12)


def test_bounds_give_way_among_tight_groups_far_apart(rng):
    X = rng.normal(size=(100, 391)) + 1e3 * rng.normal(size=(2, 391)).repeat(50, axis=0)
    assert hold_bounds(hold_centres(WARD, X, np.zeros(100), np.arange(100), np.ones(100))) is None


def test_few_long_rows_are_all_measured_in_order(rng, monkeypatch):
    monkeypatch.setattr(driver, "SMALL", 0)
    X = rng.normal(size=(500, 480))
    for metric in "euclidean", "chebyshev":
        model = LinkageClustering(linkage="average", metric=metric).fit(X)
        assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, "average", metric), rtol=1e-12)
