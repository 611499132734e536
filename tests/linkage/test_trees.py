"""The trees, against R, SciPy and the definitions of the linkages."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import cosine_distances, manhattan_distances

from skunsup import LinkageClustering
from skunsup._core.parallel import threads
from skunsup._linkage.linkages import LINKAGES
from skunsup.datasets import load_usarrests

FOR_ANY_METRIC = LINKAGES[:4]
every_linkage = pytest.mark.parametrize("linkage", LINKAGES)
containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def tree(X, linkage, **options):
    return LinkageClustering(linkage=linkage, **options).fit(X).linkage_matrix_


def assert_same_tree(Z, expected, rtol=1e-9):
    assert_array_equal(Z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(Z[:, 2], expected[:, 2], rtol)


def assert_greedy(Z, D, linkage):
    """Each merge joins a closest pair at its distance, however ties were broken."""
    n, power = len(D), 1 if linkage in FOR_ANY_METRIC else 2
    costs, sizes, slack = np.full((2 * n, 2 * n), np.inf), np.ones(2 * n), 1e-12 * D.max() ** power
    costs[:n, :n] = D**power + np.diag(np.full(n, np.inf))
    for new, (a, b, height, size) in enumerate(Z, n):
        a, b = int(a), int(b)
        cost, x, y, p, q = costs[a, b], costs[a], costs[b], sizes[a], sizes[b]
        assert abs(height**power - cost) <= slack * n
        assert cost <= costs.min() + slack * n
        assert size == p + q
        costs[new] = costs[:, new] = {
            "single": np.minimum(x, y),
            "complete": np.maximum(x, y),
            "average": (p * x + q * y) / size,
            "weighted": (x + y) / 2,
            "ward": ((p + sizes) * x + (q + sizes) * y - sizes * cost) / (size + sizes),
            "centroid": (p * x + q * y) / size - p * q * cost / size**2,
            "median": (x + y) / 2 - cost / 4,
        }[linkage]
        costs[[a, b]] = costs[:, [a, b]] = np.inf
        sizes[new] = size


def holey(rng, n, d, density):
    X = rng.uniform(size=(n, d)) * (rng.uniform(size=(n, d)) < density)
    X[:, :3] = rng.uniform(size=(n, 3))
    return X


@pytest.mark.parametrize(
    ("table", "linkage"),
    [(table, linkage) for table in ("raw", "scaled") for linkage in LINKAGES]
    + [("correlation", linkage) for linkage in FOR_ANY_METRIC],
)
def test_usarrests_gives_the_merges_heights_and_cuts_of_r(oracles, route, table, linkage):
    X = load_usarrests().data
    X = X if table == "raw" else (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    metric = "correlation" if table == "correlation" else "euclidean"
    model = LinkageClustering(linkage=linkage, metric=metric).fit(X)
    method = {"weighted": "mcquitty", "ward": "ward.D2"}.get(linkage, linkage)
    steps, cuts = (
        pd.read_csv(oracles / f"usarrests_{name}.csv").query(
            f"{table!r} == input & {method!r} == method"
        )
        for name in ("hclust", "cutree")
    )
    merges = steps[["merge1", "merge2"]].to_numpy()
    assert_array_equal(model.children_, np.sort(np.where(merges < 0, -merges - 1, merges + 49)))
    assert_allclose(model.distances_, steps["height"], 1e-10)
    for k in range(2, 7):
        assert_array_equal(model.cut(k) + 1, cuts[f"k{k}"])


@pytest.mark.kernels
@every_linkage
@pytest.mark.parametrize(
    ("n", "d"), [(2, 1), (3, 9), (17, 2), (65, 1), (97, 8), (401, 3), (450, 17)]
)
def test_sizes_around_the_lanes_and_tiles_match_scipy(rng, route, linkage, n, d):
    X = rng.normal(size=(n, d))
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X, linkage))


@given(st.sampled_from(LINKAGES), st.integers(2, 300), st.integers(1, 20), st.integers(0, 99))
def test_random_shapes_match_scipy(route, linkage, n, d, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(2, size=(n, d)) + 10 * rng.integers(3, size=(n, 1))
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X, linkage), 1e-7)


@pytest.mark.parametrize("linkage", ["single", "average", "ward", "centroid"])
@pytest.mark.parametrize("d", [10, 50])
def test_a_large_table_matches_scipy_on_any_number_of_threads(rng, monkeypatch, linkage, d):
    def on_threads(count, X):
        monkeypatch.setattr(threads, "effective_n_threads", lambda: count)
        return tree(X, linkage)

    X = rng.normal(size=(2500, d))
    assert_same_tree(Z := on_threads(8, X), hierarchy.linkage(X, linkage))
    assert_array_equal(Z, on_threads(1, X))
    assert_array_equal(on_threads(8, X.round()), on_threads(1, X.round()))


@pytest.mark.parametrize("linkage", ["complete", "weighted"])
def test_a_large_table_of_integers_breaks_ties_as_scipy_does(rng, linkage):
    X = rng.integers(4, size=(2500, 12))
    expected = hierarchy.linkage(X, linkage, "cityblock")
    assert_allclose(tree(X, linkage, metric="cityblock")[:, 2], expected[:, 2])


@pytest.mark.kernels
@containers
@pytest.mark.parametrize("linkage", FOR_ANY_METRIC)
@pytest.mark.parametrize(
    "metric", ["cityblock", "cosine", "correlation", "sqeuclidean", "seuclidean", "canberra"]
)
def test_metrics_match_scipy(rng, route, container, linkage, metric):
    X = holey(rng, 70, 100, 0.05)
    X[0] += 0.1
    expected = hierarchy.linkage(X, linkage, metric)
    assert_same_tree(tree(container(X), linkage, metric=metric), expected)


@containers
@pytest.mark.parametrize("linkage", FOR_ANY_METRIC)
def test_trees_of_sets_are_valid(rng, route, container, linkage):
    X = rng.uniform(size=(90, 12)) < 0.2
    Z = tree(container(X), linkage, metric="jaccard")
    assert_greedy(Z, squareform(pdist(X, "jaccard")), linkage)


@pytest.mark.kernels
@every_linkage
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_sparse_and_precomputed_input_match_scipy(rng, route, linkage, density):
    X = holey(rng, 130, 80, density)
    X[:, 0] += 1e6
    expected = hierarchy.linkage(X, linkage)
    assert_same_tree(tree(sparse.csr_array(X), linkage), expected)
    assert_same_tree(tree(squareform(pdist(X)), linkage, metric="precomputed"), expected)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        (lambda x, y: np.abs(x - y).sum(), None),
        (lambda *rows: np.abs(np.subtract(*rows)).sum(), None),
        (lambda X, p: squareform(pdist(X, "minkowski", p=p)), {"p": 1}),
        (manhattan_distances, None),
    ],
)
def test_callables_take_two_rows_or_a_table(rng, metric, params):
    X = rng.normal(size=(40, 3))
    model = LinkageClustering(3, linkage="average", metric=metric, metric_params=params).fit(X)
    named = LinkageClustering(3, linkage="average", metric="manhattan").fit(X)
    assert_same_tree(model.linkage_matrix_, named.linkage_matrix_)
    assert_allclose(model.transform(X + 0.1), named.transform(X + 0.1))


TIED = {
    "equal rows": np.full((70, 4), 2.0),
    "copies": np.repeat(np.arange(6.0).reshape(3, 2) ** 2, 30, axis=0),
    "line": np.arange(80.0)[:, None],
    "squares": np.arange(80.0)[::-1, None] ** 2,
    "grid": np.indices((9, 9)).reshape(2, -1).T * 0.1,
    "simplex": np.eye(60) * 0.7,
    "star": np.vstack([np.eye(50), np.zeros(50)]),
    "binary": np.random.default_rng(0).integers(2, size=(90, 6)),
}


@pytest.mark.filterwarnings("ignore:X has only 1 distinct")
@containers
@every_linkage
@pytest.mark.parametrize("name", TIED)
def test_trees_are_valid_under_ties(route, container, linkage, name):
    X = TIED[name]
    assert_greedy(tree(container(X), linkage), squareform(pdist(X)), linkage)


@containers
@pytest.mark.parametrize(
    ("linkage", "metric"),
    [
        *((linkage, "euclidean") for linkage in LINKAGES),
        ("average", "cosine"),
        ("weighted", "cosine"),
        ("complete", "cosine"),
        ("average", "jaccard"),
        ("single", "cityblock"),
    ],
)
def test_repeated_rows_count_as_often_as_they_occur(rng, route, container, linkage, metric):
    distinct = holey(rng, 30, 40, 0.05)
    distinct[0] = 0
    X = distinct[rng.permutation(np.arange(30).repeat(np.r_[6, rng.integers(1, 9, 29)]))]
    D = cosine_distances(X) if metric == "cosine" else squareform(pdist(X, metric))
    assert_greedy(tree(container(X), linkage, metric=metric), D, linkage)


def test_ward_on_rounded_rows_merges_a_closest_pair_of_centres_each_time(rng, route):
    X = 4000 + rng.normal(size=(250, 2)).round(1)
    clusters = {i: [i] for i in range(len(X))}
    for new, (a, b, height, _) in enumerate(tree(X, "ward"), len(X)):
        names = list(clusters)
        centres = np.array([(X[rows] - 4000).mean(axis=0) for rows in clusters.values()])
        inverses = 1 / np.array([*map(len, clusters.values())])
        heights = squareform(pdist(centres)) * np.sqrt(2 / np.add.outer(inverses, inverses))
        np.fill_diagonal(heights, np.inf)
        assert_allclose([heights[names.index(a), names.index(b)], heights.min()], height, 0, 1e-11)
        clusters[new] = clusters.pop(a) + clusters.pop(b)


@pytest.mark.kernels
@pytest.mark.parametrize("linkage", ["complete", "weighted"])
@pytest.mark.parametrize("d", [2, 3, 8])
def test_rounded_rows_break_ties_as_their_rounded_distances_do(rng, route, linkage, d):
    X = (rng.normal(size=(200, d)) / d).round(1)
    D = np.sqrt(sum((column[:, None] - column) ** 2 for column in X.T))
    assert_same_tree(tree(X, linkage), hierarchy.linkage(squareform(D), linkage))


@pytest.mark.parametrize("unit", [1e-100, 1e-4, 1e4, 1e100])
@pytest.mark.parametrize("params", [{"p": 5}, {"p": 100, "w": [1, 0, 3]}])
def test_high_powers_neither_overflow_nor_vanish(rng, unit, params):
    X = rng.normal(size=(40, 3))
    expected = hierarchy.linkage(pdist(X, "minkowski", **params), "average") * [1, 1, unit, 1]
    assert_same_tree(tree(X * unit, "average", metric="minkowski", metric_params=params), expected)


def test_missing_values_keep_tight_groups_far_apart(rng):
    X = rng.normal(size=(60, 4)) * 1e-6 + 1e3 * rng.integers(2, size=(60, 1))
    X[::3, 1] = np.nan
    D = pdist(X, lambda x, y: np.sqrt(4 * np.nanmean((x - y) ** 2)))
    assert_same_tree(tree(X, "average", metric="nan_euclidean"), hierarchy.linkage(D, "average"))


@pytest.mark.kernels
@pytest.mark.parametrize("linkage", ["centroid", "median"])
def test_a_cluster_that_takes_in_sparse_rows_one_by_one_stays_exact(rng, route, linkage):
    X = holey(rng, 400, 500, 0.03)
    assert_same_tree(tree(sparse.csr_array(X), linkage), hierarchy.linkage(X, linkage))


@containers
@pytest.mark.parametrize("linkage", FOR_ANY_METRIC)
@pytest.mark.parametrize(("d", "density"), [(3, 1), (90, 0.03)])
def test_rows_with_no_direction_are_at_distance_one(rng, route, container, linkage, d, density):
    X = holey(rng, 140, d, density)
    X[::20] = 0
    assert_greedy(tree(container(X), linkage, metric="cosine"), cosine_distances(X), linkage)


def test_weighted_merges_that_tie_but_for_rounding_keep_their_nesting(rng, route):
    for X in rng.normal(size=(60, 17, 4)) * (rng.uniform(size=(60, 17, 4)) < 0.15):
        assert_greedy(tree(X, "weighted", metric="cosine"), cosine_distances(X), "weighted")


@every_linkage
@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [
        (1e140, 0, "f8"),
        (1e-140, 0, "f8"),
        (1, 1e9, "f8"),
        (1e30, 0, "f4"),
        (1e-30, 0, "f4"),
        (1, 1e3, "f4"),
    ],
)
def test_units_and_offsets_lose_nothing(rng, route, linkage, unit, offset, dtype):
    X = (rng.normal(size=(150, 3)) * unit + offset).astype(dtype)
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X, linkage))


@every_linkage
def test_tight_groups_far_apart_keep_their_structure(rng, route, linkage):
    X = np.vstack([rng.normal(size=(70, 3)) * 1e-9, rng.normal(size=(70, 3)) + 1e6])
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X, linkage), 1e-8)


@every_linkage
def test_rounded_distances_are_accepted(rng, route, linkage):
    X = rng.normal(size=(60, 3))
    X[1] = X[0]
    D = pairwise_distances(X)
    D[0, 1], D[1, 0], D[5, 9] = -4e-16, 0, D[9, 5] + 4e-16
    assert_same_tree(tree(D, linkage, metric="precomputed"), hierarchy.linkage(X, linkage))
