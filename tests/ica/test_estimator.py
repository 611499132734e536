import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.decomposition import PCA, FastICA
from sklearn.model_selection import GridSearchCV

from skunsup import FastICAEstimator
from skunsup._core.data.rows import LocalRows
from skunsup._core.parallel.threads import own_threads
from skunsup._ica.whitening import principal_whitening


def fit(X, **options):
    return FastICAEstimator(random_state=0, **options).fit(X)


def test_attributes_keep_their_definitions(mix, dtype):
    X = mix(channels=6).X.astype(dtype)
    ica, close = fit(X, n_components=3), {"atol": 300 * np.finfo(dtype).eps}
    Y = ica.transform(X)
    assert_allclose(Y, (X - ica.mean_) @ ica.components_.T, **close)
    assert_allclose(np.cov(Y.T, bias=True), np.eye(3), **close)
    assert_allclose(ica.mixing_, np.linalg.pinv(ica.components_), **close)
    assert_allclose(ica.kurtosis_, stats.kurtosis(Y), atol=1e-4)
    arrays = Y, ica.components_, ica.mixing_, ica.mean_, ica.whitening_, ica.kurtosis_
    assert {array.dtype for array in arrays} == {np.dtype(dtype)}


@pytest.mark.parametrize("share", [0.01, 0.8, 0.99])
def test_a_share_keeps_as_many_as_scikit_learns_pca(mix, dtype, share):
    X = mix(laplace=4, uniform=4, channels=10).X.astype(dtype)
    count = int(PCA(share, svd_solver="full").fit(X).n_components_)
    ica = fit(X, n_components=share)
    assert ica.n_components_ == count
    assert_allclose(ica.components_, fit(X, n_components=count).components_, atol=1e-3)
    left = X - ica.inverse_transform(ica.transform(X))
    assert left.var(axis=0).sum() < (1 - share) * X.var(axis=0).sum()


def test_a_share_near_one_takes_no_rounding_for_a_source(mix):
    X = mix(channels=7).X.astype(np.float32).astype(np.float64)
    assert fit(X, n_components=1 - 2e-16).n_components_ == 4


def test_order_and_signs_do_not_depend_on_the_seed(mix):
    X = mix(laplace=3, uniform=3).X
    ica = fit(X)
    assert (np.diff(np.linalg.norm(ica.mixing_, axis=0)) < 0).all()
    assert_array_equal(ica.components_.max(axis=1), abs(ica.components_).max(axis=1))
    for seed in range(1, 5):
        other = FastICAEstimator(random_state=seed).fit(X)
        assert_allclose(other.components_ @ ica.mixing_, np.eye(6), atol=2e-3)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_a_given_start_keeps_its_order_and_signs(mix, algorithm):
    X = mix().X
    first = fit(X)
    shuffle = np.eye(4)[[2, 0, 3, 1]] * [1, -1, -1, 1]
    start = shuffle @ first.components_ @ np.linalg.inv(first.whitening_)
    second = fit(X, w_init=start, algorithm=algorithm)
    assert_allclose(second.components_ @ first.mixing_, shuffle, atol=0.1)


def test_arbitrary_variance_is_scikit_learns(mix):
    X, options = mix().X, {"whiten": "arbitrary-variance", "w_init": np.eye(4), "tol": 1e-12}
    ica = fit(X, **options)
    assert_allclose(abs(ica.transform(X)), abs(FastICA(**options).fit_transform(X)), atol=1e-6)
    assert_allclose(ica.inverse_transform(ica.transform(X)), X)


def test_white_data_is_only_rotated(mix):
    mixture = mix()
    white = np.linalg.svd(mixture.X - mixture.X.mean(axis=0), full_matrices=False)[0] * 2000**0.5
    with pytest.warns(UserWarning, match="Ignoring n_components"):
        ica = fit(white, whiten=False, n_components=2)
    assert mixture.recovery(ica, white) > 0.99
    assert_allclose(ica.components_ @ ica.components_.T, np.eye(4), atol=1e-12)


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("gain", [1, -1e-6, 1e6])
def test_a_callable_at_any_scale_matches_the_named_contrast(mix, algorithm, gain):
    def log_cosh(x, alpha):
        np.tanh(alpha * x, out=x)
        return gain * x, gain * alpha * (1 - x**2).mean(axis=-1)

    X, options = mix().X, {"algorithm": algorithm, "fun_args": {"alpha": 2}}
    expected = fit(X, **options).components_
    assert_allclose(fit(X, fun=log_cosh, **options).components_, expected, atol=1e-5)


def test_a_skewness_contrast_finds_skewed_sources(rng):
    sources = rng.gamma(4, size=(5000, 3))
    X = sources @ rng.normal(size=(3, 3))
    found = fit(X, fun=lambda x: (x**2, 2 * x)).transform(X)
    assert abs(np.corrcoef(sources.T, found.T)[:3, 3:]).max(axis=1).min() > 0.99


def test_remove_subtracts_the_sources_and_keeps_the_dropped_directions(mix, dtype):
    X = mix(gaussian=2).X.astype(dtype)
    ica = fit(X, n_components=4)
    Y, cleaned = ica.transform(X), ica.remove(X, [0, 2])
    assert cleaned.dtype == dtype
    assert_allclose(ica.transform(cleaned), Y * [0, 1, 0, 1], atol=1e-4)
    left_over = X - ica.inverse_transform(Y)
    assert_allclose(cleaned - ica.inverse_transform(Y * [0, 1, 0, 1]), left_over, atol=1e-4)
    assert_array_equal(ica.remove(X, []), X)


@pytest.mark.parametrize("same", [3, -1, [3, 3], {3}, range(3, 4), np.arange(4) == 3, np.uint8(3)])
def test_remove_takes_indices_or_a_mask(mix, same):
    X = mix().X
    ica = fit(X)
    assert_array_equal(ica.remove(X, same), ica.remove(X, [3]))


@pytest.mark.parametrize("wrong", [4, [-5], [0.5], "0", None, [True, False]])
def test_remove_refuses_what_names_no_source(mix, wrong):
    with pytest.raises(ValueError, match="indices from 0 to 3, or a boolean mask of length 4"):
        fit(mix().X).remove(mix().X, wrong)


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_score_is_the_log_likelihood(mix, rng, whiten):
    X = mix(3000, channels=6).X + 0.05 * rng.normal(size=(3000, 6))
    train, test = X[:2000], X[2000:]
    ica = fit(train, n_components=4, whiten=whiten)

    def likeliest(source):
        shapes = [0.5, 1, 1.5, 2, 3, 4]
        laws = [stats.gennorm(b, scale=(b * np.mean(abs(source) ** b)) ** (1 / b)) for b in shapes]
        return max(laws, key=lambda law: law.logpdf(source).sum())

    dropped = np.linalg.svd(ica.components_)[2][4:]
    noise = stats.norm(scale=((train - ica.mean_) @ dropped.T).std())
    pairs = zip(ica.transform(train).T, ica.transform(test).T, strict=True)
    expected = (
        sum(likeliest(seen).logpdf(new).mean() for seen, new in pairs)
        + noise.logpdf((test - ica.mean_) @ dropped.T).sum(axis=1).mean()
        + np.linalg.slogdet(np.vstack([ica.components_, dropped]))[1]
    )
    assert ica.score(test) == pytest.approx(expected, rel=1e-6)


def test_a_bare_search_finds_the_number_of_sources(mix, rng):
    X = mix(1000, channels=12).X + 0.3 * rng.normal(size=(1000, 12))
    search = GridSearchCV(FastICAEstimator(random_state=0), {"n_components": range(1, 13)}, cv=3)
    assert search.fit(X).best_params_ == {"n_components": 4}


DEFICIENCIES = {
    "average reference": lambda X: X - X.mean(axis=1, keepdims=True),
    "duplicated channel": lambda X: np.column_stack([X[:, :3], X[:, 1]]),
    "constant channel": lambda X: np.column_stack([np.full_like(X[:, 0], 0.1), X[:, :3]]),
}


@pytest.mark.parametrize("deficiency", DEFICIENCIES)
def test_rank_deficient_data_gives_the_ranks_worth_of_sources(mix, rng, dtype, deficiency):
    mixture = mix(uniform=1, channels=4)
    X = DEFICIENCIES[deficiency](mixture.X.astype(dtype))
    ica = fit(X)
    assert ica.n_components_ == 3
    assert mixture.recovery(ica, X + 1e-6 * rng.normal(size=X.shape)) > 0.99
    assert_allclose(ica.inverse_transform(ica.transform(X)), X, atol=500 * np.finfo(dtype).eps)
    assert fit(X[:1000]).score(X[1000:]) == pytest.approx(ica.score(X), abs=0.3)
    for too_many in 4, 9:
        with pytest.raises(ValueError, match=f"n_components={too_many} is more .* which is 3 "):
            fit(X, n_components=too_many)


def test_the_rounding_of_a_widened_float32_recording_is_no_source(mix):
    X = mix(uniform=1, channels=4).X.astype(np.float32)
    X = (X - X.mean(axis=1, keepdims=True)).astype(np.float64)
    assert fit(X).n_components_ == 3
    assert fit(X, n_components=4).n_components_ == 4


@pytest.mark.parametrize("offset", [0, 1e3, 3e4])
@pytest.mark.parametrize("units", [1, 1e-9, np.geomspace(1e-3, 1e3, 8)])
def test_filtered_float32_rounding_is_no_source_in_any_unit(mix, rng, units, offset):
    X = mix(laplace=4, uniform=3, channels=8).X + offset * rng.uniform(0.5, 1, 8)
    X = (X * units).astype(np.float32).astype(np.float64)
    assert fit(0.7 * X[1:] + 0.3 * X[:-1]).n_components_ == 7


@pytest.mark.parametrize("offset", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("restored", [0, 1])
def test_an_average_reference_taken_in_float32_leaves_no_source(rng, dtype, offset, restored):
    X = (2 * rng.laplace(size=(3000, 16)) + offset).astype(np.float32)
    X = X - X.mean(axis=1, keepdims=True) + np.float32(restored * offset)
    assert fit(X.astype(dtype)).n_components_ == 15


@pytest.mark.parametrize("channels", [7, 33])
def test_an_average_reference_of_few_float32_steps_leaves_no_source(rng, channels):
    X = (0.7 * rng.laplace(size=(2000, channels)) + 1e6).astype(np.float32)
    assert fit(X - X.mean(axis=1, keepdims=True)).n_components_ == channels - 1


@pytest.mark.parametrize(
    "prepare",
    [
        lambda X: X.astype(float),
        lambda X: X - X.mean(axis=0, dtype=float),
        lambda X: X - X.mean(axis=0, dtype=float).astype(np.float32),
    ],
    ids=["widened", "centred in float64", "centred in float32"],
)
def test_quiet_channels_at_a_large_offset_add_no_source(rng, prepare):
    mixing = rng.normal(size=(2, 12)) * np.geomspace(0.1, 1, 12)
    X = (rng.laplace(size=(2000, 2)) @ mixing + 1e6).astype(np.float32)
    assert fit(prepare(X)).n_components_ == 2


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("most", [5, 500])
def test_ratings_in_half_points_are_not_taken_for_rounding(rng, most, offset):
    X = rng.integers(0, [2, most, *[5] * 28], (2000, 30)) / 2 + offset
    X[rng.random(2000) < 0.5, 0] = offset
    assert len(principal_whitening(LocalRows(X), None, 0).axes) == 30


@pytest.mark.parametrize("offset", [0, 1e3, 1e5, 1e8])
@pytest.mark.parametrize("units", [1, np.geomspace(1e-3, 1e3, 4)])
def test_a_true_faint_source_survives(mix, rng, units, offset):
    faint = rng.laplace(size=(2000, 1))
    X = (mix(uniform=1, channels=4).X + 1e-4 * faint * [1, -1, 1, 1] + offset) * units
    sources = fit(X).transform(X)
    assert abs(np.corrcoef(faint.T, sources.T)[0, 1:]).max() > 0.99


@pytest.mark.parametrize("n_components", [None, 4])
def test_a_small_channel_is_preferred_to_the_rounding_of_large_ones(mix, rng, n_components):
    small = rng.laplace(size=(2000, 1))
    large = 1.1 * mix(uniform=1, channels=4).X.astype(np.float32).astype(np.float64)
    X = np.hstack([large, 1e-9 * small])
    sources = fit(X, n_components=n_components).transform(X)
    assert sources.shape[1] == 4
    assert abs(np.corrcoef(small.T, sources.T)[0, 1:]).max() > 0.99


def test_a_transposed_recording_is_named(mix):
    X = mix(laplace=4, uniform=4).X.T
    with pytest.raises(ValueError, match=r"8 rows and 2,000 columns.*transposed.*Pass X\.T"):
        fit(X)
    with pytest.warns(UserWarning, match="probably transposed"):
        fit(X, n_components=6)
    assert fit(mix(40, channels=500).X).n_components_ == 4


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [*[(np.float64, u) for u in (1e-140, 1e-6, 1e6, 1e140)], ("f4", 1e-30), ("f4", 1e30)],
)
def test_the_unit_does_not_matter(mix, dtype, unit):
    X = mix(gaussian=1).X.astype(dtype)
    scaled = X * X.dtype.type(unit)
    plain, ica = fit(X, n_components=4), fit(scaled, n_components=4)
    assert_allclose(ica.transform(scaled), plain.transform(X), atol=1e-4)
    assert ica.score(scaled) + 5 * np.log(unit) == pytest.approx(plain.score(X), abs=1e-3)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 1e4)])
def test_an_offset_does_not_matter(mix, dtype, offset):
    X = mix().X
    shifted = (X + offset).astype(dtype)
    atol = 50 * offset * np.finfo(dtype).eps
    assert_allclose(fit(shifted).transform(shifted), fit(X).transform(X), atol=atol)


def test_channels_in_units_far_apart_are_all_used(mix, dtype):
    mixture = mix()
    units = np.array([1, 1e8, 1e4, 1])
    X = (mixture.X * units).astype(dtype)
    ica = fit(X)
    assert mixture.recovery(ica, X) > 0.99
    assert_allclose(ica.inverse_transform(ica.transform(X)) / units, mixture.X, atol=1e-4)


def test_either_float_width_serves_the_other(mix, dtype):
    X = mix().X
    ica, other = fit(X.astype(dtype)), X.astype("f4" if dtype == np.float64 else "f8")
    Y = ica.transform(other)
    assert Y.dtype == ica.inverse_transform(Y).dtype == ica.remove(other, 0).dtype == other.dtype
    assert_allclose(Y, ica.transform(X.astype(dtype)), atol=1e-4)


def test_the_number_of_threads_does_not_matter(mix):
    X = mix(40_000, laplace=10, uniform=10).X
    with own_threads(1):
        alone = fit(X)
    with own_threads(8):
        assert_array_equal(fit(X).components_, alone.components_)


def test_sources_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("skunsup._core.data.memory.memory_limit", lambda: 1e8)
    X = np.broadcast_to(np.float32(1), (10**6, 40))
    with pytest.raises(MemoryError, match=r"40 sources of 1,000,000 samples.*Lower n_components"):
        fit(X, whiten=False)


def test_verbose_counts_the_passes(mix, capsys):
    fit(mix().X, verbose=True)
    assert "ICA passes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fun_args": {"alpha": 3}}, r"alpha must be in \[1,2\], but fun_args has alpha=3"),
        ({"fun_args": {"alfa": 1}}, r"does not take \['alfa'\]"),
        ({"fun": np.tanh}, "fun must return a pair"),
        ({"fun": lambda x: (x[:, 1:], x.mean(axis=-1))}, "fun must return a pair"),
        ({"fun": lambda x: (x * np.nan, x.mean(axis=-1))}, "fun returned NaN"),
        ({"w_init": np.eye(3)}, r"invalid shape \(3, 3\).* should be \(4, 4\)"),
        ({"w_init": np.ones((4, 4))}, "w_init has rank 1"),
        ({"w_init": np.full((4, 4), np.nan)}, "w_init contains NaN"),
    ],
)
def test_wrong_parameters_are_named(mix, options, message):
    with pytest.raises(ValueError, match=message):
        fit(mix().X, **options)


def test_data_that_cannot_be_separated_is_refused(mix):
    with pytest.raises(ValueError, match="X is constant"):
        fit(np.full((30, 4), 2.0))
    with pytest.raises(ValueError, match="whiten=False needs X of unit variance"):
        fit(mix().X * 1e30, whiten=False)
    with pytest.raises(TypeError, match="does not take sparse input"):
        fit(sparse.csr_array(mix().X))


@pytest.mark.parametrize("unit", [1e-39, 1e36])
def test_a_model_that_would_overflow_float32_is_refused(mix, unit):
    with pytest.raises(ValueError, match=r"overflow float32\. Rescale X"):
        fit((mix().X * unit).astype(np.float32))


def test_scores_at_the_edge_are_numbers(mix):
    X = mix(uniform=0).X
    assert -np.inf < fit(X).score(X * 1e100) < -1e99
    dead = np.column_stack([X[:, 0], np.zeros(len(X))])
    assert np.isfinite(fit(dead, whiten=False, w_init=np.eye(2), algorithm="deflation").score(dead))


def test_an_overwritten_mean_is_broadcast(mix):
    X = mix().X
    ica = fit(X)
    ica.mean_ = 0
    assert_allclose(sources := ica.transform(X), X @ ica.components_.T, atol=1e-9)
    assert_allclose(ica.inverse_transform(sources), X, atol=1e-9)
    ica.components_ = ica.components_[:, 1:]
    with pytest.raises(ValueError, match=r"components_ of shape .* does not fit"):
        ica.transform(X)


def test_float32_sources_are_white_beside_a_huge_duplicated_channel(rng):
    X = rng.laplace(size=(500, 3)) @ rng.normal(size=(3, 3)) * [1e9, 1, 1]
    X = X[:, [0, 1, 2, 0]].astype(np.float32)
    sources = FastICAEstimator(random_state=0).fit_transform(X)
    assert sources.dtype == np.float32
    assert_allclose(np.cov(sources.T, bias=True), np.eye(3), atol=1e-4)


def test_a_recording_is_told_how_to_become_a_table(mix):
    mne = pytest.importorskip("mne")
    raw = mne.io.RawArray(mix().X.T, mne.create_info(4, 100, "eeg"), verbose=False)
    for recording in raw, mne.make_fixed_length_epochs(raw, preload=True, verbose=False):
        with pytest.raises(ValueError, match=r"samples by channels: raw.get_data\(\).T"):
            fit(recording)
