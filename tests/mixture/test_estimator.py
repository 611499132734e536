import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from skunsup import MixtureClustering
from skunsup._core.data.rows import LocalRows
from skunsup._mixture import acceleration
from skunsup._mixture.columns import measure_columns
from skunsup._mixture.driver import begin, em
from skunsup._mixture.problem import Problem
from skunsup.inspection import top_features
from skunsup.model_selection import cluster_stability, gap_statistic


def fit(X, k=3, kind="full", sample_weight=None, **params):
    model = MixtureClustering(k, covariance_type=kind, random_state=0, **params)
    return model.fit(X, sample_weight=sample_weight)


def test_it_ends_where_scikit_learn_does_and_answers_alike(make_groups, kind):
    X, _ = make_groups(apart=2)
    params = {"reg_covar": 0, "tol": 1e-13, "max_iter": 2000}
    ours = fit(X, 3, kind, **params)
    peer = GaussianMixture(3, covariance_type=kind, means_init=ours.means_, **params)
    peer.set_params(weights_init=ours.weights_, precisions_init=ours.precisions_).fit(X)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_":
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-4, strict=True)
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), atol=1e-4)
    assert ours.lower_bound_ == pytest.approx(peer.lower_bound_)
    assert_array_equal(ours.labels_, peer.predict(X))
    assert (np.diff(ours.weights_) <= 0).all()


def test_the_likelihood_is_at_least_scikit_learns(make_groups, kind):
    many = make_groups(1500, 3, 10)[0]
    for X, k in (load_iris().data, 3), (load_wine().data, 3), (many, 10):
        peer = GaussianMixture(k, covariance_type=kind, random_state=0).fit(X)
        assert fit(X, k, kind).score(X) > peer.score(X) - 2e-3  # Both stop at tol=1e-3.


@pytest.mark.parametrize("seed", range(3))
def test_of_groups_that_lie_apart_the_likeliest_pair_shares_a_component(seed):
    """Ward's start joins the nearest two, and no row is then in doubt."""
    rng, y = np.random.default_rng(seed), np.arange(300) % 3
    X = (np.array([0, 10, 30])[y] + rng.normal(size=300) * np.array([0.01, 1, 1])[y])[:, None]
    labels = MixtureClustering(2, random_state=seed).fit(X).labels_
    assert adjusted_rand_score(y == 0, labels) == 1


def test_long_groups_side_by_side_are_found(rng):
    y = np.arange(900) % 3
    X = np.c_[rng.normal(0, 4, 900), y + rng.normal(0, 0.05, 900)] @ [[1, 0.3], [-0.3, 1]]
    assert adjusted_rand_score(y, fit(X).labels_) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_grid_is_cut_along_the_better_of_its_axes(seed):
    """k-means of the standardised columns likes both cuts equally well."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (600, 2)) + rng.normal(size=(600, 2)) * [0.1, 0.02]
    model = MixtureClustering(2, covariance_type="diag", random_state=seed).fit(X)
    assert adjusted_rand_score(X[:, 1].round(), model.labels_) == 1


@pytest.mark.parametrize("container", [np.asarray, lambda X: da.from_array(X, (9000, 4))])
def test_a_small_far_group_is_not_lost_by_the_starts_sample(make_groups, container, rng):
    X, weights = make_groups(30_000)[0], rng.integers(0, 3, 30_000)
    rare = np.flatnonzero(weights)[::2000]
    X[rare] += 60
    X[weights == 0] = 1e6
    model = fit(container(X), 4, sample_weight=weights)
    assert_allclose(model.means_[-1], np.average(X[rare], 0, weights[rare]))
    assert model.lower_bound_ == pytest.approx(model.score(X, None, weights), abs=1e-3)


def test_faint_groups_in_many_columns_are_found_before_full_covariances_freeze_them():
    X, y = make_blobs(600, 100, centers=6, cluster_std=14, random_state=0)
    assert adjusted_rand_score(y, fit(X, 6).labels_) > 0.9


def test_momentum_saves_steps_and_never_lowers_the_likelihood(make_groups, monkeypatch):
    X = make_groups(1000, 2, apart=1)[0]
    rows = LocalRows(X)
    problem = Problem(rows, None, measure_columns(rows, None, share_unit=False), "full", 0)
    start = begin(problem, problem.around(X[:3]))
    fast = em(problem, start, 3000, 1e-7)
    expect = acceleration.Momentum.expect
    monkeypatch.setattr(acceleration.Momentum, "expect", lambda *a: expect(*a[:3], np.inf))
    plain = em(problem, start, 3000, 1e-7)
    assert np.diff(fast.log_likelihoods).min() > -1e-12
    assert fast.log_likelihood > plain.log_likelihood - 1e-6
    assert len(fast.log_likelihoods) < len(plain.log_likelihoods) / 2


def test_reg_covar_is_a_share_of_each_variance(make_groups):
    X = make_groups(apart=1)[0] * [1e-9, 1, 5, 1e9]
    C = np.cov(X.T, bias=True)
    assert_allclose(fit(X, 1, reg_covar=0.1).covariances_[0], C + 0.1 * np.diag(np.diag(C)))


def test_values_that_differ_by_rounding_do_not_shrink_a_columns_spread(rng):
    ninths = rng.integers(0, 4, (300, 1)) / 9
    X = np.where(rng.random((300, 1)) < 0.5, ninths, ninths.astype(np.float32))
    assert_allclose(fit(X, 1, reg_covar=1).covariances_.item(), 2 * X.var())


def test_units_and_offsets_do_not_matter(make_groups, kind):
    X, _ = make_groups(apart=1.5)
    X[::9, 1] = np.nan
    units = np.full(4, 1e-40) if kind == "spherical" else np.array([1e-80, 1e-3, 7, 1e90])
    plain, scaled = fit(X, 3, kind), fit(Y := (X + 1e6) * units, 3, kind)
    assert_allclose(scaled.predict_proba(Y), plain.predict_proba(X), atol=1e-6)
    jacobian = (~np.isnan(X) @ np.log(units)).mean()
    assert scaled.score(Y) + jacobian == pytest.approx(plain.score(X))
    assert scaled.lower_bound_ + jacobian == pytest.approx(plain.lower_bound_)


def test_a_far_outlier_or_group_blurs_no_component(make_groups, matrices):
    X, y = make_groups(apart=10)
    expected = matrices(fit(X))
    assert_allclose(matrices(fit(np.vstack([X, np.full(4, 1e9)]), 4))[:3], expected, atol=1e-2)
    assert_allclose(matrices(fit(X + 1e7 * y[:, None])), expected, atol=1e-2)


@pytest.mark.parametrize("apart", [30, 1e8])
def test_a_tied_covariance_is_the_pooled_one_however_far_apart_the_groups(apart, rng):
    noise, y = rng.normal(size=(300, 3)), np.arange(300) % 3
    X = noise + apart * np.eye(3)[y]
    deviations = X - np.array([X[y == k].mean(axis=0) for k in range(3)])[y]
    found = fit(X, 3, "tied", reg_covar=0).covariances_
    assert_allclose(found, deviations.T @ deviations / 300, atol=1e-6)


def test_weights_are_copies_in_any_order(make_groups, kind, rng):
    X, counts = make_groups(apart=1.5)[0], rng.integers(0, 4, 400)
    X[::7, 0] = np.nan
    X[counts == 0] = 1e100
    copies = rng.permutation(X.repeat(counts, axis=0))
    weighted, repeated = fit(X, 3, kind, counts), fit(copies, 3, kind)
    assert_allclose(weighted.covariances_, repeated.covariances_)
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(copies))


def test_a_series_of_weights_is_matched_by_index(make_groups, rng):
    frame, weights = pd.DataFrame(make_groups()[0]), pd.Series(rng.random(400))
    expected = fit(frame, sample_weight=weights.to_numpy())
    model = fit(frame, sample_weight=weights[::-1])
    assert_array_equal(model.means_, expected.means_)
    assert model.score(frame, sample_weight=weights[::-1]) == model.score(frame, None, weights)


def test_missing_values_give_andersons_estimate(rng):
    """With gaps in one column, the likelihood factors into a marginal and a regression (1957)."""
    X = rng.normal(size=(300, 2)) @ [[1, 0.8], [0, 0.6]]
    seen = X[:, 0] < 0.3  # Dropping the other rows, or filling them by a mean, would be biased.
    slope, intercept = np.polyfit(*X[seen].T, 1)
    residual = np.var(X[seen, 1] - slope * X[seen, 0])
    X[~seen, 1] = np.nan
    model, x = fit(X, 1, reg_covar=0, tol=1e-14, max_iter=999), X[:, 0]
    assert_allclose(model.means_[0], [x.mean(), intercept + slope * x.mean()], atol=1e-5)
    expected = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, residual])
    assert_allclose(model.covariances_[0], expected, atol=1e-5)


def test_groups_are_found_through_many_gaps(make_groups, kind, rng):
    X, y = make_groups(600, 8)
    X[rng.random(X.shape) < 0.3] = np.nan
    model = fit(X, 3, kind)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert_allclose(model.predict_proba(np.full((1, 8), np.nan))[0], model.weights_)


@pytest.mark.parametrize("reg_covar", [0, 1e-6])
def test_no_component_collapses_onto_repeated_rows(make_groups, kind, matrices, reg_covar, rng):
    spiked = np.vstack([make_groups(300)[0], np.full((100, 4), 15.0)])
    for X in spiked, rng.integers(1, 4, (400, 2)):
        C = matrices(fit(X, 5, kind, reg_covar=reg_covar))
        assert np.linalg.eigvalsh(C).min() > 1e-5 * X.var(axis=0).min()


def test_a_widened_component_is_published_as_it_was_fitted(kind):
    X = np.array([[1.0, 0, 0], [1, 5, 1], [1, 9, 0]])
    model = fit(X, 3, kind)
    assert model.score(X) == pytest.approx(model.lower_bound_)


def test_a_constant_or_copied_column_changes_no_cluster(make_groups):
    X, _ = make_groups()
    for column in np.full(400, 0.1), X[:, 0] + X[:, 1]:
        model = fit(np.c_[X, column])
        assert_allclose(model.covariances_[:, :4, :4], fit(X).covariances_, atol=1e-2)


def test_too_few_distinct_rows_are_reported(kind):
    X = np.eye(3).repeat(5, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5 components"):
        model = fit(X, 5, kind)
    assert adjusted_rand_score(np.arange(15) // 5, model.labels_) == 1
    assert np.isfinite(model.score(X + 1))


def test_more_columns_than_rows(make_groups, kind):
    X, y = make_groups(30, 50)
    assert adjusted_rand_score(y, fit(X, 3, kind).labels_) == 1


def test_a_row_very_far_away_still_has_probabilities(make_groups, kind):
    model = fit(make_groups()[0] * 1e-100, 3, kind)
    rows = [[1e140, -1e140, 0, 0], [1e140, np.nan, 0, 0]]
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


def test_float32_of_any_size_keeps_its_covariances(make_groups):
    X = make_groups()[0].astype(np.float32)
    assert fit(X).covariances_.dtype == fit(X).score_samples(X).dtype == np.float32
    assert_allclose(fit(X * 2.0**100).covariances_ / 2.0**200, fit(X).covariances_, rtol=1e-5)


def test_samples_have_the_moments_of_the_model(make_groups, kind, matrices):
    model = fit(make_groups()[0], 3, kind)
    X, y = model.sample(60_000)
    assert_allclose(np.bincount(y) / len(y), model.weights_, atol=0.01)
    for k, C in enumerate(matrices(model)):
        assert_allclose(X[y == k].mean(axis=0), model.means_[k], atol=0.06)
        assert_allclose(np.cov(X[y == k].T), C, atol=0.12)


def test_dask_with_weights_and_gaps_gives_the_local_fit(make_groups, rng):
    X, weights = make_groups()[0], rng.random(400)
    X[:150:4, 2] = np.nan
    model, local = (fit(A, sample_weight=weights) for A in (da.from_array(X, (150, 4)), X))
    assert_allclose(model.covariances_, local.covariances_)
    assert_array_equal(model.labels_.compute(), local.labels_)


def test_the_likeliest_of_several_fits_is_kept(rng):
    X, stream = rng.random((300, 3)), np.random.RandomState(0)
    bounds = [MixtureClustering(6, random_state=stream).fit(X).lower_bound_ for _ in range(4)]
    assert fit(X, 6, n_init=4).lower_bound_ == max(bounds) > min(bounds)


def test_a_new_covariance_type_waits_for_the_next_fit(make_groups):
    X, _ = make_groups(n_groups=4)
    model = fit(X, 4, "tied")
    assert model.bic(X) == clone(model).fit(X).set_params(covariance_type="diag").bic(X)


def test_errors_name_the_cause(make_groups):
    X, _ = make_groups()
    with pytest.raises(TypeError, match=r"sparse.*toarray.*DeflationPCA"):
        fit(sparse.csr_array(X))
    with pytest.raises(ValueError, match="n_samples=2 should be >= n_components=3"):
        fit(X[:2])
    with pytest.raises(ValueError, match="column 'b' of X is missing"):
        fit(pd.DataFrame({"a": X[:, 0], "b": np.nan}), kind="spherical")
    with pytest.raises(MemoryError, match=r"300,000 columns needs .* GB.*'diag'"):
        fit(np.zeros((3, 300_000)))
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        model = fit(make_groups(apart=1)[0], max_iter=1)
    assert (model.n_iter_, model.converged_) == (1, False)
    model.means_ = model.means_[:2]
    with pytest.raises(ValueError, match=r"weights_ of shape \(3,\) does not fit"):
        model.predict(X)


def test_the_tools_take_it(rng):
    X = rng.normal(size=(150, 3))
    X[:50, 1] += 12
    model = fit(X, 2)
    assert top_features(model, n=1).names.ravel().tolist() == ["x1", "x1"]
    assert gap_statistic(model, X, range(1, 4), 3, random_state=0).best_n_clusters == 2
    assert cluster_stability(model, X, 3, random_state=0).jaccard.min() > 0.95
