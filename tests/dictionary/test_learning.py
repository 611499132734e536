"""What `fit` and `partial_fit` find."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_wine, make_sparse_coded_signal
from sklearn.decomposition import DictionaryLearning
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.model_selection import GridSearchCV

from skunsup import SparseDictionary


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("use_omp", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_atoms", "n_nonzero", "noise"),
    [
        (500, 16, 24, 3, 0.0),
        (1500, 20, 50, 3, 0.1),
        (2000, 50, 20, 4, 0.2),
        (3000, 8, 16, 2, 0.0),
        (3000, 30, 30, 1, 0.05),
        (5000, 32, 64, 6, 0.3),
    ],
)
def test_planted_atoms_are_recovered(
    plant, recovered, n_rows, n_features, n_atoms, n_nonzero, noise, use_omp, seed
):
    X, atoms = plant(n_rows, n_features, n_atoms, n_nonzero, noise, seed)
    model = SparseDictionary(n_atoms, n_nonzero_coefs=n_nonzero if use_omp else None)
    assert recovered(model.set_params(random_state=seed).fit(X), atoms) >= 0.95


def test_omp_on_noiseless_rows_finds_the_atoms_to_many_digits(plant, recovered):
    X, atoms = plant(n_features=40, n_nonzero=2, noise=0)
    model = SparseDictionary(24, n_nonzero_coefs=2, random_state=0).fit(X)
    assert recovered(model, atoms, 1 - 1e-6) == 1


def test_positive_atoms_and_codes_are_recovered(rng, unit, recovered):
    atoms = unit(rng.random((20, 40)) ** 8)
    X = (rng.exponential(size=(2000, 20)) * (rng.random((2000, 20)) < 0.12)) @ atoms
    model = SparseDictionary(20, positive_code=True, positive_dict=True, random_state=0).fit(X)
    assert model.components_.min() >= 0
    assert model.transform(X).min() >= 0
    assert recovered(model, atoms) == 1


def test_a_start_of_duplicate_and_zero_atoms_is_repaired(plant, recovered):
    X, atoms = plant()
    start = np.vstack([np.tile(X[:2], (10, 1)), np.zeros((4, 16))])
    assert recovered(SparseDictionary(dict_init=start, random_state=0).fit(X), atoms) >= 0.95


def test_the_objective_is_as_low_as_scikit_learns(objective):
    X = load_digits().data[:60, 16:48]
    peer = DictionaryLearning(6, alpha=4, fit_algorithm="lars", max_iter=40, random_state=0).fit(X)
    model = SparseDictionary(6, alpha=4, random_state=0).fit(X)
    assert objective(model, X) <= 1.002 * peer.error_[-1] / len(X)


@pytest.mark.parametrize("alpha", [0.1, 1e-3])
def test_a_tiny_alpha_on_unscaled_columns_converges(objective, alpha):
    X = load_wine().data
    # No code is shorter than its row, so this is nearly a lower bound.
    bound = alpha * np.linalg.norm(X, axis=1).mean()
    assert objective(SparseDictionary(30, alpha=alpha, random_state=0).fit(X), X) < 1.002 * bound


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_gross_outliers_leave_the_penalty_and_the_other_atoms_alone(plant, recovered, container):
    X, atoms = plant(5000)
    expected = 0.75 * np.sqrt(np.delete(X, [0, 7], axis=0).var(axis=0).mean())
    X[[0, 7], [3, 5]] = 9999
    model = SparseDictionary(24, random_state=0).fit(container(X))
    assert model.alpha_ == pytest.approx(expected)
    assert recovered(model, atoms, 0.98) >= 0.95


def test_atoms_of_a_photograph_are_oriented_and_local(shared_data):
    image = np.load(shared_data / "natural_images.npz")["camera"] / 255
    X = extract_patches_2d(image, (12, 12), max_patches=10_000, random_state=0).reshape(-1, 144)
    X -= X.mean(axis=1, keepdims=True)
    atoms = SparseDictionary(64, random_state=0).fit(X).components_
    # How much of the gradient lies along one direction: 0 for noise, and 1 for stripes.
    down, across = np.gradient(atoms.reshape(-1, 12, 12), axis=(1, 2))
    gradients = (across + 1j * down).reshape(64, -1)
    coherence = abs((gradients**2).sum(axis=1)) / (abs(gradients) ** 2).sum(axis=1)
    assert np.median(coherence) > 0.7
    # The strongest quarter of the pixels holds 0.72 of the energy of noise, and 0.48 of a wave.
    assert np.median(np.sort(atoms**2)[:, -36:].sum(axis=1)) > 0.8


@pytest.mark.parametrize("n_nonzero_coefs", [None, 3])
@pytest.mark.parametrize("k", [12, 20])
def test_a_grid_search_finds_the_number_of_atoms(n_nonzero_coefs, k):
    X, _, _ = make_sparse_coded_signal(
        1500, n_components=k, n_features=30, n_nonzero_coefs=3, random_state=0
    )
    X += 0.1 * X.std() * np.random.default_rng(0).standard_normal(X.shape)
    model = SparseDictionary(n_nonzero_coefs=n_nonzero_coefs, random_state=0)
    search = GridSearchCV(model, {"n_components": [k - 3, k, 3 * k]}, cv=2, refit=False).fit(X)
    assert search.best_params_ == {"n_components": k}


@pytest.fixture
def classes(plant):
    """Rows sorted by class, where each class has atoms of its own."""
    tables, atoms = zip(*(plant(5120, 40, 15, seed=seed) for seed in range(4)), strict=True)
    return np.vstack(tables), np.vstack(atoms)


def streamed(model, X, size):
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size])
    return model


def test_rows_sorted_by_class_do_not_hurt_fit_or_one_partial_fit(classes, recovered):
    X, atoms = classes
    assert recovered(SparseDictionary(60, random_state=0).fit(X), atoms) >= 0.95
    assert recovered(SparseDictionary(60, random_state=0).partial_fit(X), atoms, 0.98) >= 0.95


def test_a_stream_sorted_by_class_keeps_every_class(classes, recovered):
    X, atoms = classes
    model = streamed(SparseDictionary(60, random_state=0), X, 256)
    for of_one_class in np.split(atoms, 4):
        assert recovered(model, of_one_class, 0.95) >= 0.85


@pytest.mark.parametrize("size", [20, 256, 3000])
def test_a_stream_recovers_planted_atoms(plant, recovered, size):
    X, atoms = plant(15_000)
    assert recovered(streamed(SparseDictionary(24, random_state=0), X, size), atoms, 0.98) >= 0.95


@pytest.mark.parametrize("options", [{"n_nonzero_coefs": 3}, {"alpha": 0.01}])
def test_a_stream_with_omp_or_a_small_penalty_recovers_planted_atoms(plant, recovered, options):
    X, atoms = plant(15_000, 20, 50)
    model = streamed(SparseDictionary(50, random_state=0, **options), X, 500)
    assert recovered(model, atoms, 0.98) >= 0.98


@pytest.mark.parametrize(("n_single_rows", "alpha"), [(0, "auto"), (0, 0.25), (9, "auto")])
def test_an_early_outlier_does_not_hold_a_stream_back(plant, recovered, n_single_rows, alpha):
    sizes = [1] * n_single_rows + [500] * 30
    X, atoms = plant(sum(sizes), 20, 30)
    X[5] *= 1000
    model = SparseDictionary(30, alpha=alpha, random_state=0)
    for chunk in np.split(X, np.cumsum(sizes)[:-1]):
        model.partial_fit(chunk)
    assert recovered(model, atoms, 0.98) == 1


def test_a_pattern_that_only_huge_rows_have_is_still_learned(plant, recovered):
    X, atoms = plant(5000)
    X[::100] = 1000 * np.eye(16)[0]
    model = SparseDictionary(25, random_state=0).fit(X)
    assert recovered(model, np.vstack([atoms, np.eye(16)[0]]), 0.98) == 1


def test_partial_fit_goes_on_from_a_fit_in_its_order(plant):
    X, _ = plant(4000)
    model = SparseDictionary(24, random_state=0).fit(X[:3000])
    atoms = model.components_
    streamed(model, X[3000:], 100)
    assert model.alpha_ == pytest.approx(0.75 * np.sqrt(X.var(axis=0).mean()))
    assert 0.99 < (atoms * model.components_).sum(axis=1).min() < 1 - 1e-6


def test_a_stream_survives_a_pickle_mixed_containers_and_a_reused_buffer(plant):
    chunks, buffer = np.split(plant(1200)[0], 12), np.empty((100, 16))
    expected = streamed(SparseDictionary(24, random_state=0), np.vstack(chunks), 100)
    for containers in [np.asarray, sparse.csr_array], [sparse.csr_array, np.asarray]:
        model = SparseDictionary(24, random_state=0)
        for chunk, container in zip(chunks, 6 * containers, strict=True):
            buffer[:] = chunk
            model = pickle.loads(pickle.dumps(model)).partial_fit(container(buffer))
            buffer[:] = np.nan
        assert_allclose(model.components_, expected.components_, atol=1e-8)


def test_a_stream_may_start_with_zeros_or_one_row(plant, recovered):
    X, atoms = plant(8000)
    model = SparseDictionary(24, random_state=0).partial_fit(np.zeros((3, 16))).partial_fit(X[:1])
    assert model.alpha_ > 0
    assert recovered(model.partial_fit(X), atoms, 0.95) >= 0.9


def test_blank_rows_do_not_lower_the_penalty(plant, recovered):
    X, atoms = plant(30_000)
    X[np.arange(len(X)) % 5 > 0] = 0
    model = streamed(SparseDictionary(24, random_state=0), X, 500)
    assert model.alpha_ == pytest.approx(0.75 * np.sqrt(X[::5].var(axis=0).mean()))
    assert recovered(model, atoms, 0.98) >= 0.95


def test_a_model_keeps_no_rows(plant):
    X, _ = plant(3000, n_features=100)
    model = streamed(SparseDictionary(24, random_state=0), X, 500)
    # Beside the atoms, there is room for three moments of each column and for the names.
    assert len(pickle.dumps(model)) < model.components_.nbytes + 3 * X[0].nbytes + 1400
    assert_array_equal(
        model.fit(X).components_, SparseDictionary(24, random_state=0).fit(X).components_
    )
