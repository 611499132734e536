import pickle
import tracemalloc
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from scipy import optimize, signal, sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from skunsup import NNMF
from skunsup._core.base.held_out import fold_numbers
from skunsup._core.parallel.threads import own_threads

both_solvers = pytest.mark.parametrize("beta", [2, 1])
three_losses = pytest.mark.parametrize("beta", [2, 1, 0])


def model(k=4, beta=2, **parameters):
    return NNMF(k, beta_loss=beta, random_state=0, **parameters)


def rebuilt(nmf, X):
    return nmf.inverse_transform(nmf.transform(X))


def relative_error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def reference(X, k, beta, **parameters):
    nmf = NMF(k, beta_loss=beta, solver="cd" if beta == 2 else "mu", random_state=0, **parameters)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return nmf.fit_transform(X), nmf.components_


@pytest.mark.parametrize("beta", [2, 1, 0, -0.5, 0.5, 1.5, 3])
def test_the_loss_is_as_low_as_scikit_learns(plain_loss, counts, beta):
    X = counts + (beta < 1)
    nmf = model(beta=beta)
    loss = plain_loss(X, nmf.fit_transform(X) @ nmf.components_, beta)
    assert nmf.reconstruction_err_ == pytest.approx(np.sqrt(2 * loss))
    # Another start may end in another local minimum.
    assert loss <= 1.01 * plain_loss(X, np.matmul(*reference(X, 4, beta)), beta)


@both_solvers
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties_mean_what_scikit_learns_do(plain_loss, counts, beta, l1_ratio):
    def objective(W, H):
        def size(F):
            return l1_ratio * F.sum() + 0.5 * (1 - l1_ratio) * np.sum(F**2)

        return plain_loss(counts, W @ H, beta) + 25 * 0.02 * size(W) + 90 * 0.01 * size(H)

    penalties = {"alpha_W": 0.02, "alpha_H": 0.01, "l1_ratio": l1_ratio}
    nmf = model(beta=beta, tol=1e-7, **penalties)
    theirs = objective(*reference(counts, 4, beta, tol=1e-9, max_iter=1500, **penalties))
    # Theirs is still shifting scale between the factors, a little short of the minimum.
    assert 0.997 * theirs < objective(nmf.fit_transform(counts), nmf.components_) < 1.0001 * theirs


@both_solvers
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("alpha_W", "alpha_H"), [(0.02, 0), (0, 0.02)])
def test_a_penalty_on_one_factor_comes_to_an_end(product, beta, l1_ratio, alpha_W, alpha_H):
    nmf = model(beta=beta, alpha_W=alpha_W, alpha_H=alpha_H, l1_ratio=l1_ratio).fit(product)
    assert nmf.n_iter_ < 1000
    assert relative_error(rebuilt(nmf, product), product) < 0.05


@both_solvers
@pytest.mark.parametrize("init", ["nndsvd", "nndsvda", "nndsvdar", "random"])
def test_every_start_reaches_the_same_loss(counts, beta, init):
    error = model(beta=beta, init=init, tol=1e-6).fit(counts).reconstruction_err_
    assert error == pytest.approx(model(beta=beta).fit(counts).reconstruction_err_, rel=0.005)


@both_solvers
@pytest.mark.parametrize("with_codes", [True, False])
def test_a_custom_start_keeps_its_order_and_is_not_modified(rng, beta, with_codes):
    H = np.kron(np.diag([1.0, 9, 3]), np.ones(4))
    W = rng.random((40, 3))
    W.flags.writeable = H.flags.writeable = False
    nmf = model("auto", beta, init="custom").fit(W @ H, W=W if with_codes else None, H=H)
    assert nmf.components_ == pytest.approx(H, rel=0.02, abs=0.01)


@three_losses
@pytest.mark.parametrize("k", [4, 8, 20])  # Beyond the rank, many codes fit equally well.
def test_fit_transform_equals_transform_row_by_row(product, dtype, beta, k):
    nmf, X = model(k, beta), product.astype(dtype)
    W = nmf.fit_transform(X)
    assert W.dtype == nmf.components_.dtype == dtype
    assert np.array_equal(W, nmf.transform(X))
    assert np.array_equal(W[7:8], nmf.transform(X[7:8]))
    assert relative_error(W @ nmf.components_, X) < 5e-3


@both_solvers
def test_components_are_ordered_and_balanced(counts, beta):
    nmf = model(6, beta)
    left = np.linalg.norm(nmf.fit_transform(counts), axis=0)
    right = np.linalg.norm(nmf.components_, axis=1)
    assert np.all(np.diff(left * right) <= 0)
    assert left == pytest.approx(right, rel=0.02)


@three_losses
@pytest.mark.parametrize(
    ("unit", "dtype"),
    [(1e3, "f8"), (1e-6, "f8"), (1e140, "f8"), (1e-140, "f8"), (1e30, "f4"), (1e-30, "f4")],
)
def test_the_unit_does_not_matter(counts, beta, unit, dtype):
    X = (counts + 1).astype(dtype)
    plain, scaled = model(beta=beta).fit(X), model(beta=beta).fit(X * unit)
    tolerance = 1e-6 if dtype == "f8" else 1e-2  # Rounding can move the last iteration.
    assert relative_error(scaled.components_ / unit**0.5, plain.components_) < tolerance
    assert scaled.reconstruction_err_ / unit ** (beta / 2) == pytest.approx(
        plain.reconstruction_err_, rel=tolerance
    )
    assert scaled.score(X * unit) == pytest.approx(plain.score(X), rel=tolerance)


@both_solvers
def test_the_largest_float32_is_fitted(product, beta):
    X = (product / product.max() * 3e38).astype(np.float32)
    nmf = model(beta=beta)
    assert (
        relative_error(nmf.fit_transform(X).astype(float) @ nmf.components_, X.astype(float)) < 0.01
    )


@pytest.mark.parametrize("beta", [2, 1, 1.5])
@pytest.mark.parametrize("options", [{}, {"init": "random"}, {"alpha_W": 0.01, "l1_ratio": 0.5}])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_sparse_input_gives_the_dense_result(rng, counts, beta, options, missing):
    X = np.where(rng.random(counts.shape) < missing, np.nan, counts)
    dense, other = model(beta=beta, **options), model(beta=beta, **options)
    assert other.fit_transform(sparse.csr_array(X)) == pytest.approx(
        dense.fit_transform(X), abs=1e-5
    )
    assert other.reconstruction_err_ == pytest.approx(dense.reconstruction_err_)
    assert other.score(sparse.csr_array(X)) == pytest.approx(dense.score(X))


@both_solvers
def test_the_cost_of_sparse_input_follows_its_entries(rng, beta):
    """Dense, this table would take 80 GB."""
    n = 100_000
    places = rng.integers(200, size=(2, 3000)) * (n // 200)
    X = sparse.coo_array((rng.random(3000), places), shape=(n, n))
    nmf = model(2, beta, init="random", max_iter=5, tol=0).fit(X)
    assert nmf.components_.any(axis=0).sum() <= 200
    assert np.isfinite(nmf.score(X))


@three_losses
def test_missing_entries_are_filled_in(rng, beta):
    truth = rng.gamma(1, size=(150, 4)) @ rng.gamma(1, size=(4, 40))
    hidden = rng.random(truth.shape) < 0.25
    X = np.where(hidden, np.nan, truth)
    nmf = model(beta=beta).fit(X[:100])
    assert relative_error(rebuilt(nmf, X)[hidden], truth[hidden]) < 0.01


@both_solvers
def test_components_hidden_in_the_gaps_do_not_fill_them_wildly(rng, beta):
    """Pixels end at 16. Among 25 components, some are little more than one pixel."""
    digits = load_digits().data[:600]
    hidden = rng.random(digits.shape) < 0.25
    X = np.where(hidden, np.nan, digits)
    errors = (rebuilt(model(25, beta).fit(X[:400]), X) - digits)[hidden]
    assert np.abs(errors).max() < 150
    assert errors.std() < digits.std()


@three_losses
def test_rows_and_columns_with_nothing_observed_come_out_near_zero(product, beta):
    product[3] = product[:, 5] = np.nan
    filled = rebuilt(model(beta=beta).fit(product), product)
    assert filled == pytest.approx(np.nan_to_num(product), abs=0.02)


@both_solvers
@pytest.mark.parametrize("X", [np.full((30, 4), 2.0), np.zeros((9, 4)), [[1, 2, 3]], [[1], [2]]])
def test_degenerate_tables_are_rebuilt(beta, X):
    nmf = model(3, beta).fit(X)
    assert rebuilt(nmf, X) == pytest.approx(np.array(X), abs=1e-5)
    assert np.isfinite(nmf.score(X))


@both_solvers
@pytest.mark.parametrize("table", ["offset", "units"])
def test_float32_resolves_a_loss_far_below_the_size_of_the_table(counts, container, beta, table):
    X = counts + 1000 if table == "offset" else load_breast_cancer().data[:150]
    single, double = (
        model(5, beta, max_iter=5000).fit(container(X.astype(dtype))) for dtype in ("f4", "f8")
    )
    assert single.components_.dtype == np.float32
    # Rounding can lead to another local minimum.
    assert single.reconstruction_err_ < 1.05 * double.reconstruction_err_


def test_float32_codes_tell_nearly_parallel_components_apart(product):
    X = (product * np.r_[1e5, np.ones(11)]).astype(np.float32)
    nmf = model().fit(X)
    assert rebuilt(nmf, X) == pytest.approx(rebuilt(nmf, X.astype(np.float64)), rel=1e-4)


@both_solvers
def test_float_widths_mix(counts, dtype, beta):
    other = np.float32 if dtype is np.float64 else np.float64
    nmf = model(beta=beta).fit(counts.astype(dtype))
    W = nmf.transform(counts.astype(other))
    assert W.dtype == other
    assert pytest.approx(nmf.transform(counts.astype(dtype)), abs=1e-4) == W


@both_solvers
def test_the_thread_count_does_not_matter(rng, container, beta):
    """Every product and update of this table has eight tasks or more."""
    X, found = container(rng.poisson(0.5, (3000, 700)) * 1.0), []
    for n_threads in 1, 8:
        with own_threads(n_threads):
            found.append(model(10, beta, init="random", max_iter=5, tol=0).fit_transform(X))
    assert np.array_equal(*found)


@both_solvers
def test_a_dask_array_gives_the_result_in_memory(rng, counts, beta):
    counts[rng.random(counts.shape) < 0.05] = np.nan
    X = da.from_array(counts, chunks=((50, 0, 40), (20, 5)))
    lazy, local = (model(beta=beta, max_iter=10, tol=0) for _ in range(2))
    W = lazy.fit_transform(X)
    assert W.compute() == pytest.approx(local.fit_transform(counts), abs=1e-6)
    assert lazy.inverse_transform(W).compute() == pytest.approx(rebuilt(local, counts), abs=1e-5)
    assert lazy.score(X) == pytest.approx(local.score(counts))
    assert lazy.partial_fit(X).components_ == pytest.approx(
        local.partial_fit(counts).components_, abs=1e-6
    )


@both_solvers
def test_a_memory_map_is_never_held_whole(rng, tmp_path, beta):
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(40_000, 400))
    X[:] = np.tile(rng.integers(9, size=(100, 400), dtype=np.uint8), (400, 1))
    nmf = model(2, beta, max_iter=2, tol=0).fit(X[:500])  # It compiles here.
    tracemalloc.start()
    with threadpool_limits(2):
        nmf.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * 8 / 3


def test_the_notes_of_a_tune_are_recovered():
    rate, pitches = 8000, np.array([262, 330, 392, 494])
    beats = "1000 0100 0010 0001 1010 0101 1100 0011 1000 0110 1001 0010"
    score = np.array([[int(is_played) for is_played in beat] for beat in beats.split()])
    time = np.arange(rate // 4) / rate
    harmonics = np.arange(1, 5)[:, None, None]
    notes = (np.sin(2 * np.pi * harmonics * pitches[:, None] * time) / harmonics).sum(axis=0)
    notes *= np.exp(-4 * time)

    def spectrogram(audio):
        return np.abs(signal.stft(audio, rate, nperseg=500, boundary=None)[2]).T

    nmf = model(4, "kullback-leibler")
    W = nmf.fit_transform(spectrogram((score @ notes).ravel()))
    spectra = [spectrogram(note).mean(axis=0) for note in notes]
    similarity = np.corrcoef(spectra, nmf.components_)[:4, 4:]
    assert similarity.max(axis=1).min() > 0.98
    mid_beat = W[2::8, similarity.argmax(axis=1)]
    assert np.array_equal(mid_beat > 0.3 * mid_beat.max(axis=0), score)


@both_solvers
@pytest.mark.parametrize("rank", [3, 5])
def test_a_bare_search_finds_the_rank(rng, beta, rank):
    mean = 10 * rng.gamma(0.7, size=(240, rank)) @ rng.gamma(0.7, size=(rank, 40))
    X = rng.poisson(mean) if beta == 1 else np.abs(rng.normal(mean, 2))
    search = GridSearchCV(model(beta=beta), {"n_components": [2, 3, 4, 5, 7, 10]}, cv=3).fit(X)
    assert search.best_params_ == {"n_components": rank}


@both_solvers
@pytest.mark.parametrize("alpha", [0, 0.02])
def test_several_starts_keep_the_lowest_objective(rng, plain_loss, beta, alpha):
    X, seeds = rng.poisson(0.3, (60, 30)) * 1.0, np.random.RandomState(0)
    parameters = {"beta_loss": beta, "alpha_W": alpha, "l1_ratio": 1}

    def objective(nmf):
        W, H = nmf.transform(X), nmf.components_
        return plain_loss(X, W @ H, beta) + alpha * (30 * W.sum() + 60 * H.sum())

    inits = [None] + 29 * ["random"]
    singles = [NNMF(6, init=init, random_state=seeds, **parameters).fit(X) for init in inits]
    best, nmf = min(singles, key=objective), NNMF(6, n_init=30, random_state=0, **parameters)
    assert best is not singles[0]
    assert nmf.fit_transform(X) == pytest.approx(best.transform(X))
    assert np.array_equal(nmf.components_, best.components_)
    assert (nmf.n_iter_, nmf.reconstruction_err_) == (best.n_iter_, best.reconstruction_err_)


@three_losses
@pytest.mark.parametrize("unit", [1, 1e40])
def test_published_components_are_kept_as_they_are(rng, beta, unit):
    W, H = unit * rng.random((40, 3)), rng.dirichlet(np.ones(20), 3) * [[1], [9], [3]]
    H[0, :5] = 0
    nmf = NNMF(beta_loss=beta, init="custom", n_init=3, max_iter=0)
    assert nmf.fit_transform(W @ H, H=H) == pytest.approx(W, rel=1e-4)
    assert np.array_equal(nmf.components_, H)
    assert not np.shares_memory(nmf.components_, H)
    assert nmf.n_iter_ == 0
    assert np.array_equal(nmf.fit(W @ H[::-1], H=H).components_, H)  # Even if they fit badly.
    assert relative_error(rebuilt(nmf.partial_fit(W @ H), W @ H), W @ H) < 0.01


def test_published_components_are_matched_by_name(rng):
    pd = pytest.importorskip("pandas")
    H = pd.DataFrame(rng.random((2, 4)), columns=list("abcd"))
    X, nmf = (rng.random((9, 2)) @ H)[list("cabd")], NNMF(init="custom", max_iter=0)
    assert np.array_equal(nmf.fit(X, H=H).components_, H[X.columns])
    with pytest.raises(ValueError, match="H has no column to match 'a' of X"):
        nmf.fit(X, H=H.rename(columns={"a": "z"}))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle_has_one_start_and_scores_as_its_components_do(rng):
    path = Path(__file__).parents[1] / "promises/pickles/0.1.0/NNMF.pickle"
    old, X = pickle.loads(path.read_bytes()), rng.random((60, 6))  # As many rows as it learnt from.
    new = NNMF(init="custom", max_iter=0).fit(X, H=old.components_)
    assert old.n_init == 1
    assert old.score(X) == pytest.approx(new.score(X))


def test_the_score_predicts_hidden_columns(counts):
    nmf, predicted = model().fit(counts[:60]), np.empty((30, 25))
    for hidden in fold_numbers(25) == np.arange(5)[:, None]:
        W = [optimize.nnls(nmf.components_.T[~hidden], x[~hidden])[0] for x in counts[60:]]
        predicted[:, hidden] = W @ nmf.components_[:, hidden]
    cosines, squares = (
        cosine_similarity(counts[60:], predicted).diagonal(),
        (counts[60:] ** 2).sum(axis=1),
    )
    explained = np.average(cosines**2, weights=np.minimum(squares, np.median(squares[squares > 0])))
    expected = -np.log(1.001 - explained) - 4 * np.log(60) / 120
    assert nmf.score(counts[60:]) == pytest.approx(expected)


@both_solvers
def test_a_search_passes_over_subtopics_and_long_documents(rng, beta):
    """Each of four topics has four variants, and some documents are ten times as long."""
    topics = rng.dirichlet(np.full(600, 0.1), 4).repeat(4, axis=0)
    topics = 0.9 * topics + 0.1 * rng.dirichlet(np.full(600, 0.1), 16)
    lengths = np.where(rng.random((800, 1)) < 0.1, 600, 60)
    X = sparse.csr_array(rng.poisson(lengths * topics[rng.integers(16, size=800)]))
    search = GridSearchCV(model(beta=beta), {"n_components": [2, 4, 16]}, cv=2, refit=False)
    assert search.fit(X).best_params_ == {"n_components": 4}


def test_unseen_words_leave_codes_alone_and_the_score_finite(counts, container):
    known = counts * (np.arange(25) >= 3)
    nmf = model(beta=1).fit(container(known))
    assert np.array_equal(nmf.transform(container(counts)), nmf.transform(container(known)))
    assert -10 < nmf.score(container(counts)) < nmf.score(container(known))


@three_losses
def test_batches_approach_the_full_fit(rng, plain_loss, beta):
    X = (
        rng.gamma(0.7, size=(1500, 4))
        @ rng.gamma(0.7, size=(4, 30))
        * rng.gamma(20, size=(1500, 30))
    )
    online = model(beta=beta)
    for batch in np.split(X, 30) * 2:
        online.partial_fit(batch)
    full = model(beta=beta).fit(X).reconstruction_err_ ** 2 / 2
    # The updates for Itakura-Saito are damped, so it learns more slowly.
    assert plain_loss(X, rebuilt(online, X), beta) < (1.05 if beta else 1.2) * full
    assert online.n_steps_ == 60


@three_losses
def test_one_more_row_barely_moves_a_fit(counts, beta):
    nmf = model(beta=beta).fit(counts + 1)
    before = nmf.components_
    assert 0 < relative_error(nmf.partial_fit(counts[:1] + 1).components_, before) < 0.05
    assert not hasattr(nmf, "reconstruction_err_")


@both_solvers
def test_later_batches_teach_what_the_first_ones_lack(counts, beta):
    nmf = model(beta=beta).partial_fit(np.zeros((5, 25)))
    nmf.partial_fit(counts[:2] * (np.arange(25) >= 5))
    for _ in range(30):
        nmf.partial_fit(counts)
    best = relative_error(rebuilt(model(beta=beta).fit(counts), counts), counts)
    assert relative_error(rebuilt(nmf, counts), counts) < 1.1 * best


def test_defaults_converge_on_the_digits():
    X = load_digits().data
    W, H = reference(X, 10, 2)
    assert model(10).fit(X).reconstruction_err_ < 1.001 * np.linalg.norm(X - W @ H)


def test_defaults_converge_on_a_spectrum_of_vast_range(shared_data):
    audio = np.load(shared_data / "audio_sugar_plum.npz")["audio"] / 2**15
    frames = np.lib.stride_tricks.sliding_window_view(audio, 1024)[::2560]
    X = np.abs(np.fft.rfft(frames * np.hanning(1025)[:-1])) ** 4
    assert model(8, "kullback-leibler").fit(X).n_iter_ < 300


def test_transform_keeps_to_the_fitted_objective(counts):
    nmf = model()
    W = nmf.fit_transform(counts)
    nmf.set_params(beta_loss=1, alpha_W=1, n_components=9)
    assert np.array_equal(nmf.transform(counts), W)
    with pytest.raises(ValueError, match="beta_loss has changed since the last batch"):
        nmf.partial_fit(counts)


@both_solvers
def test_emptied_components_are_reported(product, beta):
    with pytest.warns(UserWarning, match=r"of the 4 components are empty with alpha_W=0\.5"):
        model(beta=beta, alpha_W=0.5, l1_ratio=1).fit(product)


def test_running_out_of_iterations_is_reported(counts):
    with pytest.warns(ConvergenceWarning, match="Maximum number of iterations 3 reached"):
        assert model(max_iter=3).fit(counts).n_iter_ == 3


def test_an_ignored_start_is_reported(counts):
    with pytest.warns(RuntimeWarning, match="provided W or H are ignored"):
        model().fit(counts, H=np.ones((4, 25)))


@pytest.mark.parametrize(
    ("parameters", "start", "message"),
    [
        ({"init": "custom"}, {}, "needs starting components"),
        ({"init": "custom"}, {"H": np.ones((3, 25))}, r"H has shape \(3, 25\).*\(4, 25\)"),
        ({"init": "custom"}, {"H": np.ones((4, 25)), "W": np.ones((5, 4))}, "W has shape"),
        ({"init": "custom"}, {"H": -np.ones((4, 25))}, "Negative values .* as H"),
        ({"init": "custom"}, {"H": np.zeros((4, 25))}, "H is full of zeros"),
        ({"init": "custom"}, {"H": np.full((4, 25), np.nan)}, "H contains NaN"),
        ({"init": "nndsvd", "k": 26}, {}, "but 26 > 25"),
        ({"beta": "itakura-saito"}, {}, "X contains zeros"),
    ],
)
def test_bad_requests_are_refused(counts, container, parameters, start, message):
    with pytest.raises(ValueError, match=message):
        model(**parameters).fit(container(counts), **start)


def test_bad_queries_are_refused(counts):
    nmf = model(beta=0).fit(counts + 1)
    with pytest.raises(ValueError, match="X contains zeros"):
        nmf.transform(counts)
    with pytest.raises(ValueError, match="Negative values"):
        nmf.transform(-1 - counts)
    nmf.components_ = nmf.components_[:, :5]
    with pytest.raises(ValueError, match=r"components_ of shape \(4, 5\)"):
        nmf.transform(counts + 1)


@pytest.mark.parametrize("k", [6, None, "auto"])
def test_a_new_size_between_batches_is_refused(counts, k):
    nmf = model().partial_fit(counts).set_params(n_components=k)
    with pytest.raises(ValueError, match="n_components has changed since the last batch, from 4"):
        nmf.partial_fit(counts)
    assert nmf.fit(counts).partial_fit(counts).n_components_ == (6 if k == 6 else 25)


@both_solvers
@pytest.mark.parametrize("row", [5, 205])
def test_an_early_outlier_hides_no_component_from_a_stream(rng, container, beta, row):
    H = rng.gamma(1, size=(12, 60)) * (rng.random((12, 60)) < 0.3)
    W = rng.gamma(1, size=(6000, 12)) * (rng.random((6000, 12)) < 0.25)
    X = W @ H + 0.02 * rng.random((6000, 60))
    X[row] *= 1e6
    nmf = model(12, beta)
    for batch in np.split(X, 30):
        nmf.partial_fit(container(batch))
    assert cosine_similarity(H, nmf.components_).max(axis=1).min() > 0.97


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_job_too_large_for_memory_is_refused_at_once(method):
    X = sparse.eye_array(1000, 1_000_000, format="csr")
    with pytest.raises(MemoryError, match=r"with 1,000,000 components needs .* Set n_components"):
        getattr(NNMF(), method)(X)


@pytest.mark.parametrize("shape", [(1000, 7), (50, 300)])
@pytest.mark.parametrize("value", [0.3, 7.1])
def test_a_fit_that_is_exact_from_the_start_ends_at_once(dtype, shape, value):
    assert model(3).fit(np.full(shape, value, dtype)).n_iter_ < 100


@both_solvers
@pytest.mark.parametrize("offset", [0, 300])
def test_float32_iterations_lose_nothing_on_a_large_float64_table(rng, monkeypatch, beta, offset):
    X = (
        rng.poisson(rng.gamma(0.5, size=(1500, 12)) @ rng.gamma(0.5, size=(12, 1000)))
        + 1.0 * offset
    )
    mixed = model(12, beta, tol=1e-3).fit(X)
    monkeypatch.setattr("skunsup._nmf.driver.working_dtype", lambda rows, *args: rows.dtype)
    double = model(12, beta, tol=1e-3).fit(X)
    assert mixed.components_.dtype == np.float64
    # Each stops when ten iterations gain less than 10 * tol of the loss.
    assert mixed.reconstruction_err_**2 < 1.01 * double.reconstruction_err_**2


@pytest.mark.parametrize(("beta", "shape"), [(2, (4, 4)), (1, (1, 4)), (1.5, (25, 4))])
def test_statistics_that_0_1_0_kept_by_column_are_restored(counts, beta, shape):
    nmf = model(beta=beta).fit(counts)
    state = nmf.__getstate__().copy()
    state["_evidence"] = state.pop("_statistics").T
    assert state["_evidence"].shape == shape
    restored = NNMF.__new__(NNMF)
    restored.__setstate__(state)
    assert np.array_equal(
        restored.partial_fit(counts[:9]).components_, nmf.partial_fit(counts[:9]).components_
    )
