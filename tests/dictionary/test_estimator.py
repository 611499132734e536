"""The interface, and hard inputs."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity

from skunsup import SparseDictionary
from skunsup._core.base.held_out import fold_numbers
from skunsup._core.data.dask_rows import DaskRows
from skunsup._core.parallel.threads import own_threads
from skunsup._dictionary import batches, start


@pytest.fixture
def X(plant):
    return plant(400, 12, 8, 2)[0]


def fit(X, n_components=8, **parameters):
    return SparseDictionary(n_components, random_state=0, **parameters).fit(X)


def test_transform_solves_the_problem_of_fit(X):
    model = fit(X, 6, alpha=0.1)
    codes = model.transform(X)
    assert_allclose(codes, sparse_encode(X, model.components_, alpha=0.1), atol=1e-10)
    model.set_params(alpha=5, n_nonzero_coefs=1, positive_code=True, n_components=99)
    assert_array_equal(model.transform(X), codes)


def test_atoms_have_length_one_a_fixed_sign_and_falling_energy(X):
    model = fit(X, None)
    atoms = model.components_
    assert atoms.shape == (12, 12)
    assert_allclose(np.linalg.norm(atoms, axis=1), 1)
    assert_array_equal(atoms.max(axis=1), abs(atoms).max(axis=1))
    assert (np.diff((model.transform(X) ** 2).sum(axis=0)) <= 0).all()


def test_a_given_start_keeps_its_order_and_signs(plant):
    X, atoms = plant()
    assert (fit(X, None, dict_init=3 * atoms).components_ * atoms).sum(axis=1).min() > 0.99
    assert_allclose(fit(X, None, dict_init=3 * atoms, max_iter=0).components_, atoms)


@pytest.mark.parametrize("parameters", [{}, {"n_nonzero_coefs": 2}])
def test_sparse_output_holds_the_same_codes(X, dtype, parameters):
    X, model = X.astype(dtype), fit(X, **parameters)
    dense, codes = model.transform(X), model.set_params(sparse_output=True).transform(X)
    assert (codes.format, codes.dtype, codes.nnz) == ("csr", dtype, np.count_nonzero(dense))
    assert codes.has_canonical_format
    assert_array_equal(codes.toarray(), dense)
    assert_allclose(model.inverse_transform(codes), dense @ model.components_, atol=1e-5)
    lazy = model.transform(da.from_array(X, chunks=(150, 12)))
    assert_array_equal(lazy.compute().toarray(), dense)
    assert_allclose(model.inverse_transform(lazy), model.inverse_transform(codes))


def test_score_predicts_hidden_columns(X):
    model, Y = fit(X), np.empty_like(X)
    for hidden in fold_numbers(12) == np.arange(5)[:, None]:
        shown, atoms = X[:, ~hidden], model.components_[:, ~hidden]
        residuals = shown - sparse_encode(shown, atoms, alpha=model.alpha_) @ atoms
        codes = sparse_encode(shown + residuals, atoms, alpha=model.alpha_)
        Y[:, hidden] = codes @ model.components_[:, hidden]
    cosines, squares = cosine_similarity(X, Y).diagonal().clip(0), (X**2).sum(axis=1)
    explained = np.average(cosines**2, weights=np.minimum(squares, np.median(squares)))
    charge = model.n_components_ * np.log(400) / 800
    assert model.score(X) == pytest.approx(-np.log(1.001 - explained) - charge)
    assert model.score(sparse.csr_array(X)) == pytest.approx(model.score(X))


@pytest.fixture
def stored(tmp_path):
    """A table as a memory map, and as Dask arrays of dense and of sparse chunks."""

    def stored(X):
        np.save(tmp_path / "X.npy", X)
        chunked = da.from_array(X, chunks=((len(X) - 1701, 1, 0, 1700), -1))
        mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
        return mapped, chunked, chunked.map_blocks(sparse.csr_array)

    return stored


def test_small_files_and_dask_arrays_give_the_fit_in_memory(plant, stored):
    X, _ = plant(2000)
    expected = fit(X, 24).components_
    for table in stored(X):
        assert_allclose(fit(table, 24).components_, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_large_tables_are_learned_where_they_are(plant, stored, objective, monkeypatch, method):
    X, _ = plant(40_000, noise=0.5)
    monkeypatch.setattr(batches, "_FETCHED_ENTRIES", 1)
    monkeypatch.setattr(batches, "_SAMPLE_ENTRIES", 1)
    taken, take = [], DaskRows.take
    monkeypatch.setattr(DaskRows, "take", lambda rows, i: taken.append(len(i)) or take(rows, i))
    local, *models = (
        getattr(SparseDictionary(24, random_state=0), method)(A) for A in (X, *stored(X))
    )
    assert 0 < sum(taken) <= 2 * 5120  # Of the two Dask arrays.
    slack = 1.002 if method == "fit" else 1.01  # One pass in large batches makes fewer steps.
    assert objective(models[0], X) < slack * objective(local, X)
    for model in models[1:]:
        assert_allclose(model.components_, models[0].components_, atol=1e-8)


@pytest.mark.parametrize(("tol", "is_ample"), [(2e-2, True), (5e-3, False)])
def test_a_sample_is_enough_only_for_few_atoms(plant, objective, monkeypatch, tol, is_ample):
    X, _ = plant(40_000, 20, 6, 2, noise=0.5)
    monkeypatch.setattr(batches, "_FETCHED_ENTRIES", 1)
    monkeypatch.setattr(batches, "_SAMPLE_ENTRIES", 1)
    steps, real_sum = [], DaskRows.sum
    monkeypatch.setattr(DaskRows, "sum", lambda *a: steps.append(a[1].__name__) or real_sum(*a))
    local, distant = (fit(A, 6, tol=tol) for A in (X, da.from_array(X, (10_000, 20))))
    assert ("_part_statistics" not in steps) == is_ample
    assert objective(distant, X) < (1 + tol / 2) * objective(local, X)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-10, 0), (1e10, 0), (1, 1e4)])
def test_wide_rows_lose_nothing_to_single_precision(plant, monkeypatch, scale, offset):
    X = scale * plant(500, 130, 8, 2)[0] + offset
    model = fit(X)
    monkeypatch.setattr(start, "_WIDE", np.inf)
    assert_allclose(model.components_, fit(X).components_, atol=0 if offset else 1e-5)


@pytest.mark.parametrize("parameters", [{}, {"n_nonzero_coefs": 2}])
@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-140, float), (1e140, float), (1e-30, "f4"), (1e30, "f4")]
)
def test_the_unit_does_not_matter(X, scale, dtype, parameters):
    scaled = (X * scale).astype(dtype)
    for method in "fit", "partial_fit":
        expected, model = (
            getattr(SparseDictionary(8, random_state=0, **parameters), method)(A)
            for A in (X, scaled)
        )
        assert_allclose(model.components_, expected.components_, atol=1e-4)
        assert model.score(scaled) == pytest.approx(expected.score(X), rel=1e-3)


def test_the_structure_under_an_offset_is_not_lost(X):
    model = fit(X + 1e4, 24)
    assert model.alpha_ == pytest.approx(fit(X).alpha_)
    assert np.std(model.inverse_transform(model.transform(X + 1e4)) - 1e4 - X) < 0.5 * X.std()


@pytest.mark.parametrize("parameters", [{}, {"n_nonzero_coefs": 3}, {"positive_dict": True}])
@pytest.mark.parametrize(
    "table",
    [np.full((30, 4), 2.0), -np.ones((1, 5)), np.tile(np.eye(3), (10, 1)), np.c_[1.0:9.0]],
    ids=["constant", "one row", "repeated", "one column"],
)
def test_degenerate_tables_are_reconstructed(table, parameters):
    model = fit(table, 6, **parameters)
    errors = model.inverse_transform(model.transform(table)) - table
    assert np.linalg.norm(errors, axis=1).max() <= model.alpha_ + 1e-9
    assert np.isfinite(model.score(table))


def test_a_table_of_zeros_has_codes_of_zero():
    model = fit(np.zeros((10, 3)))
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert not model.transform(np.zeros((2, 3))).any()


def test_a_model_with_no_codes_warns(X):
    with pytest.warns(UserWarning, match="Every code is zero.*Lower alpha=100"):
        fit(X, alpha=100)


def test_running_out_of_passes_warns(X):
    with pytest.warns(ConvergenceWarning, match="max_iter=3 passes"):
        assert fit(X, max_iter=3, batch_size=70).n_iter_ == 3


def test_tiny_batches_grow_and_reach_the_same_objective(X, objective):
    assert objective(fit(X, batch_size=1), X) == pytest.approx(objective(fit(X), X), rel=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_nonzero_coefs": 9}, "n_nonzero_coefs=9 is more than the 8 atoms"),
        ({"dict_init": np.ones((8, 5))}, r"dict_init has shape \(8, 5\).* is \(8, 12\)"),
        ({"dict_init": np.ones((3, 12))}, r"dict_init has shape \(3, 12\).* is \(8, 12\)"),
        ({"dict_init": np.full((8, 12), np.nan)}, "dict_init contains NaN"),
    ],
)
def test_impossible_parameters_are_refused(X, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **parameters)


@pytest.mark.parametrize("atoms", [np.ones((8, 5)), np.full((8, 12), np.inf), np.ones((0, 12))])
def test_unusable_components_never_reach_a_kernel(X, atoms):
    model = fit(X)
    model.components_ = atoms
    with pytest.raises(ValueError, match=r"components_ .*(does not fit|must be finite)"):
        model.transform(X)


def test_a_dictionary_that_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"1,000,000 atoms.*Lower n_components"):
        SparseDictionary().fit(sparse.eye_array(5, 10**6))


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_components", [6, None])
def test_a_new_size_between_batches_is_refused(X, first, n_components):
    model = getattr(SparseDictionary(4), first)(X).set_params(n_components=n_components)
    with pytest.raises(ValueError, match="n_components has changed since the last batch"):
        model.partial_fit(X)


def test_dense_codes_that_cannot_fit_are_refused_at_once(X):
    model = fit(X, dict_init=np.tile(X, (5, 1)), n_components=None, max_iter=0)
    with pytest.raises(MemoryError, match=r"1,000,000,000 codes on 2,000 atoms.*sparse_output"):
        model.transform(np.broadcast_to(X[0], (10**9, 12)))


def test_the_number_of_threads_does_not_matter(plant):
    X, _ = plant(3000, 32, 64)
    with own_threads(1):
        alone = fit(X, 64, tol=0.1)
    with own_threads(8):
        assert_array_equal(fit(X, 64, tol=0.1).components_, alone.components_)
