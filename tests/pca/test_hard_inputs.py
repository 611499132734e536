import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import lapack

from skunsup import DeflationPCA


def test_an_offset_changes_nothing(rng, solver, container, dtype):
    offset = 1e4 if dtype == np.float32 else 1e9
    shifted = (rng.standard_normal((500, 3)) * [3, 2, 1] + offset).astype(dtype)
    X = shifted.astype(float) - offset
    pca, expected = (
        DeflationPCA(2, solver=solver, random_state=0).fit(container(shifted)),
        DeflationPCA(2).fit(X),
    )
    assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-6)
    assert pca.noise_variance_ == pytest.approx(expected.noise_variance_, rel=1e-5)
    step = 4 * np.spacing(dtype(offset))
    assert_allclose(pca.transform(container(shifted)), expected.transform(X), atol=step)
    errors = pca.reconstruction_error(container(shifted))
    assert_allclose(np.sqrt(errors), np.sqrt(expected.reconstruction_error(X)), atol=step)


def test_long_float32_sums(rng, solver):
    X = rng.standard_normal((1_000_000, 2), np.float32) + 100
    expected = np.linalg.eigvalsh(np.cov(X.T, dtype=float))[::-1]
    assert_allclose(DeflationPCA(solver=solver).fit(X).explained_variance_, expected, rtol=1e-6)


@pytest.mark.parametrize("units", [[1, 1e8, 1, 1], [1e-8, 1, 1e4, 1e-8]])
def test_columns_in_units_far_apart(rng, solver, container, dtype, units):
    X = (rng.standard_normal((300, 4)) @ rng.standard_normal((4, 4)) * units).astype(dtype)
    # With the largest columns first, Householder's QR and the SVD keep each column's digits.
    centred = (X - X.mean(axis=0, dtype=float))[:, np.argsort(units)[::-1]]
    variances = np.linalg.svd(np.linalg.qr(centred, mode="r"), compute_uv=False) ** 2 / 299
    pca = DeflationPCA(solver=solver, whiten=True, random_state=0).fit(container(X))
    assert pca.rank_ == 4
    assert_allclose(pca.explained_variance_, variances, rtol=1e-5)
    assert_allclose(np.cov(pca.transform(container(X)).T), np.eye(4), atol=1e-3)
    noise = DeflationPCA(2, solver=solver, random_state=0).fit(container(X)).noise_variance_
    assert noise == pytest.approx(variances[2:].mean(), rel=1e-4, abs=0)


def test_a_small_column_goes_before_the_rounding_errors_of_large_ones(rng, solver):
    a, b = rng.standard_normal((2, 200))
    pca = DeflationPCA(solver=solver).fit(np.c_[a, a / 3, b * 1e-10].astype(np.float32))
    assert pca.rank_ == 2
    assert_allclose(pca.components_[1], [0, 0, 1], atol=1e-3)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("shape", [(200, 12), (9, 12)])
def test_extreme_units(table, solver, container, dtype, sign, shape):
    X, unit = table[: shape[0]], 10.0 ** (sign * (30 if dtype == np.float32 else 140))
    scaled = container((X * unit).astype(dtype))
    pca, expected = DeflationPCA(4, solver=solver).fit(scaled), DeflationPCA(4).fit(X)
    assert pca.components_.dtype == pca.transform(scaled).dtype == dtype
    assert_allclose(pca.explained_variance_ / unit**2, expected.explained_variance_, rtol=1e-5)
    assert_allclose(pca.transform(scaled) / unit, expected.transform(X), atol=1e-3)
    assert pca.score(scaled) + 12 * np.log(unit) == pytest.approx(expected.score(X), rel=1e-5)


@pytest.mark.parametrize("n_rows", [200, 9])
def test_scaling_undoes_any_units(table, solver, container, dtype, n_rows):
    X = container((table[:n_rows] * np.logspace(-25, 25, 12)).astype(dtype))
    scores = DeflationPCA(4, scale=True, solver=solver).fit_transform(X)
    assert_allclose(scores, DeflationPCA(4, scale=True).fit_transform(table[:n_rows]), atol=1e-3)


@pytest.mark.parametrize("shape", [(300, 6), (300, 120), (20, 90)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_null_components_change_nothing(rng, solver, container, dtype, shape, offset):
    X = rng.standard_normal((shape[0], 2)) @ rng.standard_normal((2, shape[1])) + offset
    moved = container((X + 1e-6 * rng.standard_normal(shape)).astype(dtype))
    X = container(X.astype(dtype))
    pca = DeflationPCA(solver=solver, whiten=True, random_state=0).fit(X)
    assert (pca.rank_, pca.noise_variance_) == (2, 0)
    assert_array_equal(pca.transform(moved)[:, 2:], 0)
    two = DeflationPCA(2, solver=solver, random_state=0).fit(X)
    assert two.noise_variance_ == 0
    assert pca.score(moved) == pytest.approx(two.score(moved), rel=1e-2)  # Of rounding errors.


def test_rank_of_channels_with_their_mean_removed(rng, solver, dtype):
    X = (rng.laplace(size=(2000, 32)) @ rng.random((32, 32))).astype(dtype)
    assert DeflationPCA(solver=solver).fit(X - X.mean(axis=1, keepdims=True)).rank_ == 31


@pytest.mark.parametrize("n_components", [None, 2, 0.9, "mle"])
@pytest.mark.parametrize("value", [0.0, 2.0, 0.1])
def test_constant_data_gives_finite_results(solver, container, n_components, value):
    X = container(np.full((30, 4), value))
    pca = DeflationPCA(n_components, scale=True, whiten=True, solver=solver).fit(X)
    assert pca.rank_ == 0
    assert not pca.explained_variance_ratio_.any()
    assert_array_equal(pca.inverse_transform(pca.transform(X)), value)
    assert np.isfinite(pca.score(X))


def test_scaling_does_not_blow_up_rounding_errors(table, rng):
    nearly_constant = np.where(rng.random(200) < 0.5, 0.1 + 0.2, 0.3) * 2.0**100
    pca = DeflationPCA(scale=True).fit(np.c_[table, nearly_constant, np.ones(200)])
    assert pca.rank_ == 12
    assert pca.explained_variance_.sum() == pytest.approx(12)


def test_signs_survive_shuffles_of_tied_loadings(rng, solver, dtype):
    X = (rng.standard_normal((100, 2)) @ [[1, -0.5], [0, 1]]).astype(dtype)
    for _ in range(40):
        pca = DeflationPCA(scale=True, solver=solver).fit(rng.permutation(X))
        assert_array_equal(np.sign(pca.components_), [[1, -1], [1, 1]])


def test_the_seed_changes_only_the_last_digits(rng):
    X = rng.standard_normal((600, 100))
    one, other = (DeflationPCA(5, solver="deflation", random_state=s) for s in (0, 1))
    assert_allclose(one.fit_transform(X), other.fit(X).transform(X), atol=1e-9)


def test_float_widths_can_differ_between_calls(table, dtype):
    other = table.astype(np.float32 if dtype == np.float64 else np.float64)
    pca = DeflationPCA(3).fit(table.astype(dtype))
    assert_allclose(pca.transform(other), DeflationPCA(3).fit_transform(table), atol=1e-3)
    assert pca.score(other) == pytest.approx(DeflationPCA(3).fit(table).score(table), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1e-7, 1e-8, 1e-10])
def test_rank_of_two_groups_of_dependent_channels_in_other_units(rng, solver, dtype, unit):
    groups = rng.standard_normal((2, 300, 40)).astype(dtype)
    groups -= groups.mean(axis=2, keepdims=True)
    X = np.c_[groups[0], groups[1] * dtype(unit)]
    assert DeflationPCA(solver=solver, random_state=0).fit(X).rank_ == 78


@pytest.mark.parametrize("shape", [(400, 220), (50, 130)])
@pytest.mark.parametrize("units", [[3e16], [1e16, 1e16, 1e9], [1e25]])
def test_a_timestamp_hides_no_later_component(rng, solver, container, dtype, shape, units):
    """The reference is LAPACK's Jacobi SVD, which no scaling of the columns can spoil."""
    X = rng.standard_normal(shape)
    X[:, 3:7] *= [5, 4, 3, 2]
    X[:, 20 : 20 + len(units)] = (50 + rng.random((shape[0], len(units)))) * units
    X = X.astype(dtype)
    centred = X - X.mean(axis=0, dtype=float)
    values = lapack.dgejsv(centred if shape[0] > shape[1] else centred.T, joba=2, jobu=3, jobv=3)[0]
    variances = values**2 / (shape[0] - 1)
    pca = DeflationPCA(6, solver=solver, whiten=True, random_state=0).fit(container(X))
    assert pca.rank_ == 6
    assert_allclose(pca.explained_variance_, variances[:6], rtol=1e-4)
    assert pca.noise_variance_ == pytest.approx(variances[6:].sum() / (shape[1] - 6), rel=1e-4)
    assert_allclose(np.cov(pca.transform(container(X)).T), np.eye(6), atol=1e-3)


@pytest.mark.parametrize(
    "units", [np.repeat([1e15, 1e-15], [5, 3]), np.geomspace(1e-15, 1e15, 150)], ids=["two", "all"]
)
def test_units_far_apart_spoil_no_value(container, dtype, units):
    for seed in range(2000 // len(units) // 3):
        rng = np.random.default_rng(seed)
        X = (rng.standard_normal((400, len(units))) * rng.permutation(units)).astype(dtype)
        values = lapack.dgejsv(X - X.mean(axis=0, dtype=float), joba=2, jobu=3, jobv=3)[0]
        assert_allclose(DeflationPCA().fit(container(X)).singular_values_, values, rtol=2e-5)


def test_a_warm_start_sees_a_change_beside_a_timestamp(rng):
    X = rng.standard_normal((200, 8)) @ rng.standard_normal((8, 8)) * np.repeat([1e16, 1], [1, 7])
    pca = DeflationPCA(3, warm_start=True, random_state=0).fit(X)
    X[:, 1:] = rng.permuted(X[:, 1:], axis=0)
    assert_allclose(pca.fit(X).explained_variance_, DeflationPCA(3).fit(X).explained_variance_)


@pytest.mark.parametrize("n_components", [None, 6])
def test_float32_rounding_of_copied_columns_is_no_component(solver, container, n_components):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((60, 6)) @ rng.standard_normal((6, 6))
        X = (np.c_[X, X[:, :3]] * 10 ** rng.uniform(-5, 5, 9)).astype(np.float32)
        pca = DeflationPCA(n_components, whiten=True, solver=solver, random_state=0)
        scores = pca.fit_transform(container(X))
        assert pca.rank_ == 6
        assert_allclose(scores[:, :6].std(axis=0, ddof=1), 1, atol=0.02)


def test_with_scale_no_unit_decides_the_reconstruction_error(table, container):
    X = container(table * np.logspace(-6, 6, 12))
    errors = DeflationPCA(3, scale=True).fit(X).reconstruction_error(X)
    Z = (table - table.mean(axis=0)) / table.std(axis=0, ddof=1)
    assert_allclose(errors, ((Z @ np.linalg.svd(Z)[2][3:].T) ** 2).sum(axis=1))


def test_the_means_of_sparse_columns_are_no_component():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((40, 6)) @ rng.standard_normal((6, 27)) + 3 * rng.normal(size=27)
        X = (np.c_[X, X[:, :3]] * 10 ** rng.uniform(-5, 5, 30)).astype(np.float32)
        assert DeflationPCA(solver="deflation", random_state=0).fit(sparse.csr_array(X)).rank_ == 6


@pytest.mark.parametrize("seed", [9, 26, 29, 52])
def test_null_axes_leave_the_clear_axes_of_a_wide_table_alone(container, seed):
    """Large columns cancel in its small axes, whose errors then come from no null axis."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 60)) * (rng.random((30, 60)) < 0.1)
    X = (X * np.geomspace(1e-15, 1e15, 60)).astype(np.float32)
    values = lapack.dgejsv((X - X.mean(axis=0, dtype=float)).T, joba=2, jobu=3, jobv=3)[0]
    pca = DeflationPCA(random_state=0).fit(container(X))
    assert pca.rank_ >= 25
    assert_allclose(pca.singular_values_[:25], values[:25], rtol=1e-4)


def test_centred_rows_have_one_axis_fewer(solver):
    X = np.random.default_rng(0).standard_normal((20, 3, 17))
    X[..., :2] *= 1e30
    assert {DeflationPCA(solver=solver, random_state=0).fit(x).rank_ for x in X} == {2}
