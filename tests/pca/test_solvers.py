"""Both solvers against LAPACK's SVD, and against spectra that are known by construction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning

from skunsup import DeflationPCA
from skunsup._core.base.validation import training_rows
from skunsup._core.data import memory
from skunsup._core.linalg.householder import tridiagonalise
from skunsup._core.linalg.orthogonal import orthonormalise
from skunsup._core.linalg.signs import signs
from skunsup._core.linalg.tridiagonal import eigenvectors, largest_eigenvalues
from skunsup._core.parallel.threads import own_threads
from skunsup._pca.driver import principal_axes
from skunsup._pca.spectrum import Goal, leading_pairs


def assert_is_svd(pca, X, rtol=1e-9):
    """Equal singular values have no unique vectors, so test what defines them."""
    centred = X - X.mean(axis=0, dtype=float)
    V, k = pca.components_.astype(float), pca.n_components_
    values = np.linalg.svd(centred, compute_uv=False)[:k]
    atol = 100 * np.finfo(X.dtype).eps * values[0]
    assert_allclose(pca.singular_values_, values, rtol=rtol, atol=atol)
    assert_allclose(np.linalg.norm(centred @ V.T, axis=0), values, rtol=rtol, atol=atol)
    assert_allclose(V @ centred.T @ centred, V * values[:, None] ** 2, atol=rtol * values[0] ** 2)
    assert_allclose(V @ V.T, np.eye(k), atol=rtol / 10)


@given(n=st.integers(2, 70), p=st.integers(1, 70), part=st.floats(0, 1), seed=st.integers(0, 99))
def test_any_shape_gives_the_svd(solver, container, dtype, n, p, part, seed):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.6)).astype(dtype)
    pca = DeflationPCA(max(1, int(part * min(n, p))), solver=solver, random_state=seed)
    assert_is_svd(pca.fit(container(X)), X, 1e-9 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("shape", [(700, 620), (600, 1300)])
def test_a_flat_spectrum_converges_through_restarts(rng, solver, container, shape):
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.05)
    assert_is_svd(DeflationPCA(3, solver=solver, random_state=0).fit(container(X)), X)


@pytest.mark.parametrize("shape", [(300, 60), (60, 300)])
def test_small_components_survive_squaring(with_spectrum, solver, container, shape):
    values = np.logspace(0, -11, 50)
    pca = DeflationPCA(50, solver=solver, random_state=0)
    pca.fit(container(with_spectrum(*shape, values)))
    assert_allclose(pca.singular_values_, values, rtol=1e-9, atol=1e-15)
    assert pca.rank_ == 50


@pytest.mark.parametrize("n_small", [2, 30])
def test_small_components_of_float32_data(with_spectrum, solver, n_small):
    values = np.append(np.linspace(2, 1, 40 - n_small), np.linspace(2e-4, 1e-4, n_small))
    X = with_spectrum(500, 40, values).astype(np.float32)
    pca = DeflationPCA(solver=solver, random_state=0).fit(X)
    expected = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    assert_allclose(pca.singular_values_, expected, rtol=2e-5)


def test_a_large_gram_matrix_that_hides_wanted_components(with_spectrum):
    values = [1, 1e-9, 1e-10]
    pca = DeflationPCA(4, solver="gram", random_state=0).fit(with_spectrum(650, 600, values))
    assert_allclose(pca.singular_values_[:3], values, rtol=1e-5)  # The table's own rounding.
    assert pca.rank_ == 3


def test_more_equal_eigenvalues_than_a_block_has_vectors(solver, container):
    X = np.tile(np.diag(np.repeat([3.0, 2.0, 1.0], [40, 40, 220])), (2, 1))
    X[300:] *= -1
    pca = DeflationPCA(45, solver=solver, random_state=0).fit(container(X))
    assert_allclose(pca.singular_values_, np.sqrt(2) * np.repeat([3, 2], [40, 5]))
    assert_is_svd(pca, X)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("shape", [(400, 250), (150, 400)])
def test_a_share_takes_the_fewest_components(with_spectrum, solver, container, share, shape):
    values = 1 / np.arange(1, 141) ** 0.6
    pca = DeflationPCA(share, solver=solver, random_state=0)
    pca.fit(container(with_spectrum(*shape, values)))
    count = (np.cumsum(values**2) <= share * values @ values).sum() + 1
    assert_allclose(pca.singular_values_, values[:count])


def test_deflation_stops_when_it_has_enough(with_spectrum):
    X = with_spectrum(500, 400, 1 / np.arange(1, 401))
    few, many = (DeflationPCA(s, solver="deflation", random_state=0).fit(X) for s in (0.7, 0.995))
    assert few.n_iter_ < many.n_iter_ / 2


@pytest.mark.parametrize("n_components", [12, 0.95, 2])
def test_warm_start_keeps_the_components(with_spectrum, container, dtype, n_components):
    X = (with_spectrum(200, 90, 1 / np.arange(1, 91)) + 0.01).astype(dtype)
    pca = DeflationPCA(4, warm_start=True, random_state=0).fit(container(X))
    before = pca.components_
    pca.set_params(n_components=n_components).fit(container(X))
    assert_array_equal(pca.components_[:4], before[: pca.n_components_])
    assert pca.n_components_ == DeflationPCA(n_components).fit(X).n_components_
    assert_is_svd(pca, X, 1e-9 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("change", [lambda X: X[:, ::-1], lambda X: 2 * X, lambda X: X[:, :8]])
def test_warm_start_on_other_data_starts_afresh(table, change):
    pca = DeflationPCA(3, warm_start=True).fit(table).set_params(n_components=5)
    assert_is_svd(pca.fit(change(table)), change(table))


def test_running_out_of_passes_warns(rng):
    pca = DeflationPCA(20, solver="deflation", max_iter=1)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        pca.fit(rng.standard_normal((200, 100)))
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(20), atol=1e-12)


def test_a_rough_uncentred_answer_takes_fewer_passes(rng):
    X = sparse.random_array((900, 700), density=0.02, random_state=rng)
    rows = training_rows(DeflationPCA(), X)
    rough, exact = (
        principal_axes(rows, 5, centre=False, rng=0, tol=tol, solver="deflation")
        for tol in (0.01, 0)
    )
    expected = np.linalg.svd(X.toarray(), compute_uv=False)[:5]
    assert_allclose(exact.singular_values, expected)
    assert_allclose(rough.singular_values, expected, rtol=0.01)
    assert rough.n_iter < exact.n_iter


@pytest.mark.parametrize("shape", [(9000, 120), (100, 6000)])
def test_threads_do_not_change_a_bit(rng, solver, container, shape):
    X = container(rng.standard_normal(shape) / np.arange(1, shape[1] + 1))
    pca = DeflationPCA(5, solver=solver, random_state=0)
    with own_threads(1):
        alone = pca.fit(X).components_, pca.score_samples(X)
    with own_threads(8):
        assert_array_equal(pca.fit(X).components_, alone[0])
        assert_array_equal(pca.score_samples(X), alone[1])


def test_a_fit_too_large_for_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16e9)
    with pytest.raises(MemoryError, match=r"100,000 columns needs 640.0 GB.*fewer components"):
        DeflationPCA().fit(sparse.eye_array(100_000))


@pytest.mark.parametrize("values", [np.arange(60.0), np.ones(60), np.repeat([0, 1, 2.0], 20)])
@pytest.mark.parametrize("rotated", [False, True])
def test_leading_pairs_of_repeated_and_split_spectra(rng, values, rotated):
    Q = np.linalg.qr(rng.standard_normal((60, 60)))[0] if rotated else np.eye(60)
    matrix = Q * values @ Q.T
    found, vectors = leading_pairs(np.triu(matrix), Goal(15))[0]
    assert_allclose(found, values[::-1][:15])
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-12)
    assert_allclose(vectors @ vectors.T, np.eye(15), atol=1e-12)


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-9])
@pytest.mark.parametrize("count", [50, 120])
def test_a_few_close_eigenvalues_among_distinct_ones(rng, gap, count):
    values = np.r_[np.linspace(0.1, 1, 100), np.arange(12) * gap, 0.777 + np.arange(8) * gap]
    Q = np.linalg.qr(rng.standard_normal((120, 120)))[0]
    matrix = Q * values @ Q.T
    found, vectors = leading_pairs(np.triu(matrix), Goal(count))[0]
    assert_allclose(found, np.sort(values)[::-1][:count], atol=1e-14)
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-14)
    assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-14)


@pytest.mark.parametrize("decades", [0.01, 4, 8, 12])
def test_eigenvectors_of_a_long_spectrum_are_orthogonal(rng, decades):
    Q = np.linalg.qr(rng.standard_normal((300, 300)))[0]
    matrix = Q * np.logspace(0, -decades, 300) @ Q.T
    found, vectors = leading_pairs(np.triu(matrix), Goal(300))[0]
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-14)
    assert_allclose(vectors @ vectors.T, np.eye(300), atol=5e-14)


@pytest.mark.parametrize("count", [5, 45, None])
def test_constant_columns_are_null_axes(rng, container, dtype, count):
    X = rng.standard_normal((200, 60)).astype(dtype)
    X[:, ::3] = np.arange(20)
    pca = DeflationPCA(count, solver="gram").fit(container(X))
    assert pca.rank_ == min(count or 60, 40)
    assert not pca.components_[: pca.rank_, ::3].any()
    assert_is_svd(pca, X, 1e-9 if dtype == np.float64 else 1e-4)


def test_orthonormalise_makes_up_missing_directions():
    basis, block = np.eye(6)[:2], np.zeros((6, 4))
    block[0, 0] = block[2, 1] = block[2, 2] = 1
    result = orthonormalise(block, basis.T)
    together = np.vstack([basis, result.T])
    assert_allclose(together @ together.T, np.eye(6), atol=1e-14)


def test_signs_make_the_largest_entry_positive_and_the_first_of_a_tie():
    rows = np.array([[1, -3, 2], [-1, 3, 2], [-1, 1 + 1e-9, 0], [1, -1 - 1e-9, 0], [0, 0, 0]])
    assert_array_equal(signs(rows), [-1, 1, -1, 1, 1])


@pytest.mark.parametrize("shape", [(400, 80), (80, 400)])
@pytest.mark.parametrize("last", [0, 1e-10])
def test_one_faint_component_among_many_null_ones(with_spectrum, container, shape, last):
    values = [3, 2, 1, last]
    pca = DeflationPCA().fit(container(with_spectrum(*shape, values)))
    assert pca.rank_ == np.count_nonzero(values)
    assert_allclose(pca.singular_values_[:4], values, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("kind", ["random", "split", "zero diagonal", "zero"])
def test_bisection_matches_lapack(rng, kind, scale):
    diagonal, off_diagonal = rng.integers(-3, 4, 70).astype(float), rng.normal(size=69)
    if kind in ("split", "zero"):  # Whole numbers make pivots that are exactly zero.
        off_diagonal[:: 2 if kind == "split" else 1] = 0
    if kind.startswith("zero"):
        diagonal[:] = 0
    matrix = np.diag(diagonal) + np.diag(off_diagonal, -1) + np.diag(off_diagonal, 1)
    expected, T = np.linalg.eigvalsh(matrix)[::-1], tridiagonalise(matrix * scale)
    for count in 1, 37, 70:
        found = largest_eigenvalues(T, count)
        assert_allclose(found / scale, expected[:count], rtol=0, atol=3e-14)
        vectors = eigenvectors(T, found)
        assert_allclose(vectors @ matrix, expected[:count, None] * vectors, atol=1e-13)
        assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-14)


@pytest.mark.parametrize("size", [32, 37, 41, 1010])
def test_the_tridiagonal_form_on_any_number_of_threads(rng, size):
    root = rng.standard_normal((size - 5, size)) * (rng.random(size) < 0.9)
    matrix, results = root.T @ root, []
    for n_threads in 1, 8:
        with own_threads(n_threads):
            T = tridiagonalise(np.triu(matrix) + np.tril(rng.random(matrix.shape), -1))
            values = largest_eigenvalues(T, size)
            results.append(eigenvectors(T, values))
    assert_array_equal(*results)
    assert_allclose(results[0].T * values @ results[0], matrix, rtol=0, atol=1e-14 * values[0])


@pytest.mark.parametrize("solver", ["gram", "deflation"])
@pytest.mark.parametrize("shape", [(300, 30), (28, 60)])
@pytest.mark.parametrize("decades", [4, 8, 12])
def test_dependent_columns_in_distant_units(solver, shape, decades):
    """The reference is LAPACK's Jacobi SVD, which no scaling of the columns can spoil."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rank, powers = rng.integers(3, 20), rng.random(shape[1])
        X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
        X *= 10 ** (decades * (powers.round() if seed % 2 else powers))
        centred = X - X.mean(axis=0)
        tall = centred if shape[0] > shape[1] else centred.T
        expected = lapack.dgejsv(tall, joba=2, jobu=3, jobv=3)[0][:rank]
        pca = DeflationPCA(25, solver=solver, random_state=0).fit(X)
        assert pca.rank_ == rank
        assert_allclose(pca.singular_values_[:rank], expected, rtol=1e-6)
        assert_allclose(pca.components_ @ pca.components_.T, np.eye(25), atol=1e-10)


@pytest.mark.parametrize("solver", ["gram", "deflation"])
@pytest.mark.parametrize("shape", [(100, 40), (700, 600)])
def test_axes_are_orthonormal_where_exactly_nothing_is_left(container, solver, shape):
    X = np.zeros(shape)
    X[0, 0] = 1
    pca = DeflationPCA(3, solver=solver, max_iter=50, random_state=0).fit(container(X))
    assert pca.rank_ == 1
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("solver", ["gram", "deflation"])
def test_axes_are_orthonormal_down_a_steep_spectrum(rng, solver):
    left, right = (np.linalg.qr(rng.normal(size=(n, 40)))[0] for n in (200, 40))
    X = left * 10 ** (-np.arange(40) / 2) @ right
    axes = DeflationPCA(35, solver=solver, random_state=0).fit(X).components_
    assert_allclose(axes @ axes.T, np.eye(35), atol=1e-9)


@pytest.mark.parametrize("unit", [1e12, 1e100])
def test_scaling_hides_no_value_that_is_too_large(rng, unit):
    X = rng.normal(size=(50, 7)) * unit
    pca = DeflationPCA(5, scale=True).fit(X)
    X[-1, -1] = -1e150
    for method in pca.transform, pca.score, pca.reconstruction_error:
        with pytest.raises(ValueError, match="too large to square"):
            method(X)


def test_auto_leaves_deflation_if_the_spectrum_turns_out_flat(rng):
    X = rng.standard_normal((4000, 1300))
    auto, deflation = (
        DeflationPCA(2, solver=s, random_state=0).fit(X) for s in ("auto", "deflation")
    )
    assert 1 < auto.n_iter_ < deflation.n_iter_ / 2
    assert_allclose(auto.components_, deflation.components_, atol=1e-9)


def test_slices_of_columns_are_orthonormalised_in_any_number_of_threads(rng):
    basis, block = np.linalg.qr(rng.standard_normal((9000, 40)))[0], rng.random((9000, 9))
    results = []
    for n_threads in 1, 8:
        with own_threads(n_threads):
            results.append(orthonormalise(block, np.ascontiguousarray(basis)[:, 3:20]))
    assert_array_equal(*results)
    expected = np.linalg.qr(np.c_[basis[:, 3:20], block])[0][:, 17:]
    assert_allclose(np.abs(results[0].T @ expected), np.eye(9), atol=1e-13)
