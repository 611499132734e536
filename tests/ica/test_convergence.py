"""A ConvergenceWarning is an error in these tests, so each fit also asserts that it converged."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from skunsup import FastICAEstimator

both_algorithms = pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
all_contrasts = pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])

TABLES = {
    "iris": lambda: datasets.load_iris().data,
    "wine": lambda: datasets.load_wine().data,
    "digits": lambda: datasets.load_digits().data,
    "diabetes": lambda: datasets.load_diabetes().data,
    "breast cancer": lambda: datasets.load_breast_cancer().data,
    "Gaussian noise": lambda: np.random.default_rng(0).normal(size=(1000, 10)),
    "uniform noise": lambda: np.random.default_rng(0).random((100, 10)),
    "wide noise": lambda: np.random.default_rng(0).normal(size=(40, 100)),
}


@both_algorithms
@all_contrasts
@pytest.mark.parametrize(("laplace", "uniform"), [(4, 0), (0, 4), (3, 3)])
def test_recovers_super_and_sub_gaussian_sources(mix, algorithm, fun, laplace, uniform):
    mixture = mix(5000, laplace, uniform)
    ica = FastICAEstimator(algorithm=algorithm, fun=fun, random_state=0).fit(mixture.X)
    assert mixture.recovery(ica) > 0.99
    assert (ica.kurtosis_ > 0).sum() == laplace


@both_algorithms
@all_contrasts
def test_reaches_scikit_learns_solution_from_the_same_start(mix, rng, algorithm, fun):
    X = mix().X
    rough = FastICA(random_state=0).fit(X)
    start = rough.components_ @ np.linalg.inv(rough.whitening_) / np.sqrt(len(X))
    start += 0.15 * rng.normal(size=(4, 4))  # From afar, the two could reach other orders.
    options = {"algorithm": algorithm, "fun": fun, "w_init": start, "tol": 1e-13}
    ours, theirs = FastICAEstimator(**options).fit(X), FastICA(**options).fit(X)
    # The same order too. Theirs changes sign with each step.
    assert_allclose(abs(ours.components_ @ theirs.mixing_), np.eye(4), atol=1e-5)
    assert_allclose(ours.whitening_, theirs.whitening_, atol=1e-12)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("seed", range(3))
def test_defaults_reach_a_fixed_point_on_ordinary_tables(imbalance, table, seed):
    Y = FastICAEstimator(random_state=seed).fit_transform(TABLES[table]())
    assert imbalance(Y).max() < 2e-4


@both_algorithms
@all_contrasts
@pytest.mark.parametrize("table", TABLES)
def test_every_option_converges_to_white_sources_on_ordinary_tables(table, algorithm, fun):
    ica = FastICAEstimator(algorithm=algorithm, fun=fun, random_state=0)
    Y = ica.fit_transform(TABLES[table]())
    assert ica.n_iter_ < 400
    assert_allclose(Y.T @ Y / len(Y), np.eye(Y.shape[1]), atol=1e-6)


def test_deflation_leaves_each_source_stationary_among_the_later_ones(rng):
    ica = FastICAEstimator(algorithm="deflation", w_init=rng.normal(size=(13, 13)))
    Y = ica.fit_transform(TABLES["wine"]())
    assert abs(np.triu(np.tanh(Y).T @ Y / len(Y), 1)).max() < 1e-4


def test_a_tight_tolerance_is_reached_from_float32_input(imbalance, mix):
    X = mix().X.astype(np.float32)
    ica = FastICAEstimator(tol=1e-12, random_state=0).fit(X)
    assert imbalance(ica.transform(X).astype(np.float64)).max() < 1e-5  # As float32 stores it.


@both_algorithms
@pytest.mark.parametrize("n", [2000, 40_000])
def test_sources_among_gaussian_ones_come_first_in_a_fixed_order(mix, algorithm, n):
    mixture, places = mix(n, laplace=2, uniform=0, gaussian=6), set()
    for seed in range(8):
        ica = FastICAEstimator(algorithm=algorithm, random_state=seed)
        place, correlations = mixture.match(ica.fit_transform(mixture.X))
        assert correlations.min() > 0.98
        places.add(tuple(place))
    assert places in ({(0, 1)}, {(1, 0)})


def test_a_source_on_the_border_of_sub_and_super_gaussian_settles():
    for seed in 360, 967, 1459:  # With no limit on changes of sign, these go on for ever.
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 3))
        X[:, 0] = rng.choice([-1, 1], 200) + 0.3 * rng.standard_t(2, 200)
        assert FastICAEstimator(random_state=0).fit(X).n_iter_ < 400


def test_long_data_is_solved_on_all_its_samples_in_few_passes(imbalance, mix):
    X = mix(60_000, laplace=5, uniform=5).X
    ica = FastICAEstimator(random_state=0).fit(X)
    assert imbalance(ica.transform(X)).max() < 2e-4
    assert ica.n_iter_ <= 3


def test_a_source_of_one_spike_in_long_data_is_found(mix):
    mixture = mix(40_000)
    spike = np.arange(40_000) == 123
    X = np.column_stack([mixture.X, mixture.X[:, 0] + 50 * spike])
    ica = FastICAEstimator(random_state=0).fit(X)
    assert mixture.recovery(ica, X) > 0.999
    assert ica.kurtosis_.max() > 39_000


@both_algorithms
def test_warns_when_out_of_iterations(algorithm):
    with pytest.warns(ConvergenceWarning, match="max_iter=2 iterations. Raise max_iter"):
        ica = FastICAEstimator(algorithm=algorithm, max_iter=2).fit(TABLES["wine"]())
    assert ica.n_iter_ == 2


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**31),
    n=st.sampled_from([2, 3, 10, 50, 300]),
    width=st.integers(1, 12),
    kind=st.sampled_from(["normal", "standard_cauchy", "lognormal", "poisson", "uniform"]),
    algorithm=st.sampled_from(["parallel", "deflation"]),
    fun=st.sampled_from(["logcosh", "exp", "cube"]),
)
def test_any_small_table_gives_white_sources_and_a_round_trip(seed, n, width, kind, algorithm, fun):
    X = getattr(np.random.default_rng(seed), kind)(size=(n, width)).astype(float)
    X[0, 0] += 0.5  # Counts could be constant.
    ica = FastICAEstimator(algorithm=algorithm, fun=fun, random_state=seed)
    Y = ica.fit_transform(X)
    assert_allclose(Y.T @ Y / n, np.eye(ica.n_components_), atol=1e-6)
    assert_allclose(ica.inverse_transform(Y), X, atol=1e-9 * abs(X).max())
    assert np.isfinite(ica.score(X))


def test_an_even_blend_of_sources_is_not_mistaken_for_a_solution(rng):
    sources = rng.laplace(size=(2000, 2))
    mixing = np.array([[1, 0.5], [0.3, 1]])
    X = sources / sources.std(axis=0) @ mixing
    for seed in 266, 420, 3373, 3585:  # The first step from these lands on the saddle.
        ica = FastICAEstimator(random_state=seed).fit(X)
        assert abs(mixing @ ica.components_.T).max(axis=1).min() > 0.99
