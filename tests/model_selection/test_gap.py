import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering, LloydKMeans
from skunsup.model_selection import gap_statistic
from skunsup.model_selection._gap import one_standard_error_rule
from skunsup.model_selection._references import single_cloud


def gap(clusterer, X, **options):
    defaults = {"n_clusters": range(1, 6), "n_references": 5, "random_state": 0}
    return gap_statistic(clusterer, X, **defaults | options)


def test_agrees_with_r(scaled_arrests, oracles):
    r = pd.read_csv(oracles / "usarrests_clusgap.csv").query("spaceH0=='scaledPCA' & d_power==2")
    options = {"n_clusters": range(1, 9), "n_references": 60, "reference": "uniform"}
    result = gap(LloydKMeans(n_init=3), scaled_arrests, **options)
    # Both are simulations: the mean of 60 references has a standard error of about 0.01.
    assert_allclose(result.gap, r["gap"], atol=0.035)
    assert_allclose(result.std_error, r["SE.sim"], atol=0.025)
    assert result.best_n_clusters == r["k_Tibs2001SEmax"].iloc[0]
    assert result.n_clusters[result.gap.argmax()] == r["k_globalmax"].iloc[0]


@pytest.mark.parametrize(
    "clusterer",
    [
        LloydKMeans(),
        LinkageClustering(distance_threshold=1),
        KMeans(),
        AgglomerativeClustering(),
        GaussianMixture(covariance_type="spherical", tol=0.01),
    ],
)
def test_finds_groups_and_none_in_noise(clusterer, blobs, rng):
    assert gap(clusterer, blobs).best_n_clusters == 3
    assert gap(clusterer, rng.uniform(size=(200, 4)), n_references=10).best_n_clusters == 1
    assert not hasattr(clusterer, "n_features_in_")


def test_evenly_spread_clusters_are_not_taken_for_none(rng):
    corners = np.vstack([np.eye(3), -np.eye(3)])
    X = np.repeat(corners, 30, axis=0) + rng.normal(0, 0.1, (180, 3))
    result = gap(LloydKMeans(), X, n_clusters=range(1, 9), reference="uniform")
    assert result.gap[0] > result.gap[1] - result.std_error[1]  # One step ahead, 1 looks enough.
    assert result.best_n_clusters == 6
    assert gap(LloydKMeans(), X, n_clusters=range(1, 9)).best_n_clusters == 6


def test_a_slanted_streak_is_one_cluster(rng):
    X = rng.uniform(size=(200, 1)) + 0.02 * rng.normal(size=(200, 3))
    assert gap(LloydKMeans(), X, n_references=20).best_n_clusters == 1


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_skewed_cloud_is_one_cluster_unless_the_reference_is_uniform(is_turned, rng):
    X = rng.exponential(size=(400, 4))
    X = X @ np.linalg.qr(rng.normal(size=(4, 4))).Q if is_turned else X
    result = gap(LloydKMeans(), X)
    assert result.best_n_clusters == 1
    assert is_turned or np.abs(result.gap).max() < 0.15
    assert gap(LloydKMeans(), X, reference="uniform").gap.min() > 0.5


def test_a_reference_keeps_skew_spread_and_correlation_but_one_peak(rng):
    skewed = rng.gamma(2, size=3000)
    X = np.c_[skewed, skewed + rng.normal(size=3000), rng.normal(np.arange(3000) % 2 * 8)]
    drawn = single_cloud(X).draw(3000, rng)
    assert_allclose(np.quantile(drawn[:, 0], [0.1, 0.5, 0.9]), [0.53, 1.68, 3.89], rtol=0.1)
    assert_allclose(np.cov(drawn.T), np.cov(X.T), rtol=0.12, atol=0.3)
    counts, _ = np.histogram(drawn[:, 2], [-1, 1, 3, 5, 7, 9])
    assert counts[2] > 0.8 * min(counts[0], counts[4])


def test_cosine_ignores_the_rows_lengths(blobs, rng):
    model, X = LinkageClustering(linkage="average", metric="cosine"), blobs - [9, 5]
    assert_allclose(gap(model, X * rng.uniform(1, 99, (120, 1))).gap, gap(model, X).gap, atol=1e-6)


def test_groups_on_a_line_count_though_its_chance_gaps_hide_them_from_the_graph():
    rng = np.random.default_rng(7)
    X = 5.0 * rng.integers(3, size=900) + rng.normal(size=900)
    assert gap(LloydKMeans(), X[:, None]).best_n_clusters == 3


def test_one_tree_serves_every_number(blobs, monkeypatch):
    fits, fit = [], LinkageClustering.fit
    monkeypatch.setattr(LinkageClustering, "fit", lambda *args: fits.append(1) or fit(*args))
    result = gap(LinkageClustering(), blobs)
    assert len(fits) == 1 + 5 + 5  # The data, the references, and those that confirm the choice.
    assert_allclose(result.gap, gap(AgglomerativeClustering(), blobs).gap)


def test_measures_what_the_clusterer_sees(blobs):
    expected = gap(LloydKMeans(), StandardScaler().fit_transform(blobs)).gap
    assert_allclose(gap(make_pipeline(StandardScaler(), LloydKMeans()), blobs).gap, expected)


@pytest.mark.parametrize("change", [sparse.csr_array, lambda X: X * 1e-9, lambda X: X + 1e7])
def test_ignores_container_unit_and_offset(change, blobs):
    expected = gap(LinkageClustering(), blobs).gap
    assert_allclose(gap(LinkageClustering(), change(blobs)).gap, expected, atol=1e-6)


def test_does_not_depend_on_jobs(blobs, capsys):
    with joblib.parallel_config("threading"):
        parallel = gap(LloydKMeans(), blobs, n_jobs=2, verbose=True)
    assert_array_equal(parallel.gap, gap(LloydKMeans(), blobs).gap)
    assert "5/5" in capsys.readouterr().err


def test_repeated_rows_give_a_finite_gap():
    result = gap(LinkageClustering(), np.repeat([[0.1, 0], [9, 1], [20, 0]], 10, axis=0))
    assert np.isfinite(result.gap).all()
    assert result.best_n_clusters == 3


@pytest.mark.parametrize(
    ("clusterer", "options", "message"),
    [
        (DBSCAN(), {}, "DBSCAN has no n_clusters"),
        (AgglomerativeClustering(metric="precomputed"), {}, "takes a precomputed matrix"),
        (LinkageClustering(connectivity=np.eye(120)), {}, "connectivity matrix"),
        (KMeans(), {"n_clusters": 5}, "n_clusters=5 is not a list"),
        (KMeans(), {"n_clusters": [0, 1]}, "positive integers"),
        (KMeans(), {"n_clusters": [120]}, "only 120 rows"),
        (KMeans(), {"reference": "box"}, "reference='box' is not known"),
        (KMeans(), {"n_references": 1}, "n_references == 1"),
    ],
)
def test_refuses_bad_settings(clusterer, options, message, blobs):
    with pytest.raises(ValueError, match=message):
        gap(clusterer, blobs, **options)


def test_refuses_constant_and_huge_sparse_data():
    with pytest.raises(ValueError, match="X is constant"):
        gap(KMeans(), np.ones((9, 2)))
    with pytest.raises(ValueError, match="Reduce X first"):
        gap(KMeans(), sparse.eye_array(10_000))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_ignores_the_units_that_the_metric_does(metric, blobs):
    model = LinkageClustering(linkage="average", metric=metric)
    plain, stretched = (
        gap_statistic(model, X, range(1, 5), 3, random_state=0) for X in (blobs, blobs * [1, 1e6])
    )
    assert stretched.gap == pytest.approx(plain.gap)


@pytest.mark.parametrize(("metric", "alias"), [("cosine", "cos"), ("jensenshannon", "js")])
def test_groups_of_proportions_are_found_under_any_name_of_the_metric(metric, alias, rng):
    X = np.vstack([rng.dirichlet(mix, 30) for mix in ([80, 9, 9], [9, 80, 9], [9, 9, 80])])
    X *= rng.uniform(1, 100, (90, 1))
    first, second = (
        gap_statistic(LinkageClustering(linkage="average", metric=name), X, random_state=0)
        for name in (metric, alias)
    )
    assert first.best_n_clusters == 3
    assert second.gap == pytest.approx(first.gap)


def test_refuses_sets_and_names_a_text_column(blobs):
    with pytest.raises(ValueError, match="metric='hamming' compares sets or categories"):
        gap_statistic(LinkageClustering(linkage="average", metric="hamming"), blobs > 2)
    with pytest.raises(ValueError, match="town"):
        gap_statistic(LinkageClustering(), pd.DataFrame({"x": blobs[:, 0], "town": "Ely"}))


def test_a_column_of_zeros_of_either_sign_changes_nothing(rng):
    model = LloydKMeans(random_state=0)
    for _ in range(10):
        values = rng.normal(size=(30, 1))
        signed, plain = (
            gap_statistic(model, np.c_[zeros, values], [1, 2], 3, random_state=0)
            for zeros in (0 * values, abs(0 * values))
        )
        assert_allclose(signed.gap, plain.gap)


@pytest.mark.parametrize("n_tied", [0, 2, 4])
def test_rounding_does_not_turn_the_references(n_tied, rng):
    X = PCA(whiten=True).fit_transform(rng.uniform(size=(80, 4)))
    X = X * np.maximum(np.arange(4) + 2 - n_tied, 1) @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    expected = gap(LinkageClustering(), X).gap
    for changed in (X * (1 + 1e-13 * rng.normal(size=X.shape)), X[::-1], X.astype(np.float32)):
        assert_allclose(gap(LinkageClustering(), changed).gap, expected, atol=1e-5)


def test_a_generator_seeds_as_a_number_does(blobs):
    first, again, other = (
        gap(LloydKMeans(), blobs, random_state=np.random.default_rng(seed)).gap
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


def test_a_mixed_frame_is_refused_for_its_metric_and_not_for_its_text():
    with pytest.raises(ValueError, match="'gower' compares sets or categories"):
        gap(LinkageClustering(linkage="average", metric="gower"), pd.DataFrame([*"abcdefg"]))


@pytest.mark.parametrize("n_columns", [5, 20])
def test_a_long_bar_across_the_axes_is_one_cluster(n_columns):
    rng = np.random.default_rng(0)
    bar = rng.uniform(size=(800, n_columns)) * [10, *[1] * (n_columns - 1)]
    X = bar @ np.linalg.qr(rng.normal(size=(n_columns, n_columns))).Q
    result = gap(LloydKMeans(), X, n_references=10)
    assert one_standard_error_rule(result.gap, result.std_error) > 0  # The curve alone misleads.
    assert result.best_n_clusters == 1


def test_under_spearmans_distance_only_the_ranks_count(rng):
    X = rng.normal(size=(3, 12)).repeat(30, axis=0) + 0.2 * rng.normal(size=(90, 12))
    model = LinkageClustering(linkage="average", metric="spearman")
    result = gap(model, np.exp(3 * X))
    assert result.best_n_clusters == 3
    assert_allclose(result.gap, gap(model, X).gap)
