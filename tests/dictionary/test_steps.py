"""The parts of a learning step, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup._core.data.blocks import as_block
from skunsup._core.data.rows import LocalRows
from skunsup._core.linalg.lasso import Problem
from skunsup._dictionary import statistics
from skunsup._dictionary.atom_update import update_atoms
from skunsup._dictionary.batches import Batches, random_parts
from skunsup._dictionary.coder import Coder
from skunsup._dictionary.relocation import Residuals, Sample, best_moves, relocated
from skunsup._dictionary.statistics import Statistics, batch_statistics

pytestmark = pytest.mark.kernels

LASSO = Problem(0.2, None, False)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_atoms", "n_features"), [(1, 1), (5, 7), (9, 8), (33, 17), (70, 150)])
def test_statistics_match_numpy(rng, unit, container, dtype, n_atoms, n_features):
    X = rng.standard_normal((700, n_features)).astype(dtype)
    coder = Coder(unit(rng.standard_normal((n_atoms, n_features))), LASSO)
    rows, chosen = LocalRows(container(X)), rng.permutation(700)[:600]
    sums = batch_statistics(rows, chosen, coder)
    codes = coder(as_block(X[chosen]))
    assert_allclose(sums.A, codes.T @ codes, atol=1e-10)
    assert_allclose(sums.B, codes.T @ X[chosen], atol=1e-10)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("n_atoms", "n_features"), [(1, 7), (48, 32), (49, 9), (131, 37)])
def test_descent_moves_one_atom_at_a_time(rng, unit, n_atoms, n_features, positive):
    X, codes = rng.random((200, n_features)), rng.standard_normal((200, n_atoms))
    atoms, inertia = unit(rng.random((n_atoms, n_features))), 99 * rng.random(n_atoms)
    expected = atoms.copy()
    for k, weights in enumerate(codes.T):
        pull = weights @ (X - codes @ expected) + (weights @ weights + inertia[k]) * expected[k]
        pull = np.maximum(pull, 0) if positive else pull
        expected[k] = pull / np.linalg.norm(pull) if pull.any() else expected[k]
    sums = Statistics(codes.T @ codes, codes.T @ X)
    assert_allclose(update_atoms(atoms, sums, positive, inertia), expected, atol=1e-10)


def test_steps_on_all_rows_never_raise_the_objective(plant, unit):
    X, _ = plant(300)
    atoms, losses = unit(X[:24]), []
    for _ in range(15):
        coder = Coder(atoms, LASSO)
        losses.append(Residuals(Sample(X), coder).excess_losses.sum())
        atoms = update_atoms(atoms, batch_statistics(LocalRows(X), np.arange(300), coder), False)
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("problem", [LASSO, Problem(0.0, 3, False)], ids=["lasso", "omp"])
def test_duplicate_atoms_move_to_missing_ones_and_gain_what_was_promised(plant, problem):
    X, truth = plant(n_features=40)
    atoms = np.vstack([truth[:22], truth[0], -truth[1]])
    before = Residuals(Sample(X), Coder(atoms, problem))
    *moves, _ = best_moves((before.coder(X) ** 2).sum(axis=0), before, before, False)
    moved = relocated(atoms, moves)
    assert len(moves) == 2
    assert abs(truth @ moved.T).max(axis=1).min() > 0.8
    gain = (
        before.excess_losses.sum() - Residuals(Sample(X), Coder(moved, problem)).excess_losses.sum()
    )
    assert gain >= sum(move.gain - move.loss for move in moves) > 0


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_blocks_find_their_own_rows_of_a_part(rng, unit, container, monkeypatch):
    # Blocks shorter than the parts' runs, and coded in several pieces.
    monkeypatch.setattr("skunsup._core.data.rows._LARGE_BLOCK_ENTRIES", 200)
    monkeypatch.setattr(statistics, "_PIECE_ENTRIES", 400)
    X, coder = rng.standard_normal((500, 6)), Coder(unit(rng.standard_normal((9, 6))), LASSO)
    for n_parts in 1, 3, 70:
        part = next(random_parts(n_parts, rng))
        chosen = X[part.between(0, 500)].astype("f4")
        sums, codes = (
            batch_statistics(LocalRows(container(X.astype("f4")), float), part, coder),
            coder(chosen),
        )
        assert_allclose(sums.B, codes.T @ chosen, atol=1e-10)


def test_single_precision_products_give_the_same_sums(rng, unit):
    rows, atoms = LocalRows(rng.standard_normal((300, 37))), unit(rng.standard_normal((35, 37)))
    single, double = (
        batch_statistics(rows, np.arange(300), Coder(atoms, LASSO, dtype)) for dtype in "fd"
    )
    assert_allclose(single.B, double.B, atol=1e-5 * abs(double.B).max())


@pytest.mark.parametrize("n_rows", [2, 1000, 150_001])
def test_an_epoch_has_each_row_once(rng, n_rows):
    batches = Batches(LocalRows(np.arange(float(n_rows))[:, None]), rng)
    epoch = np.concatenate([batches.draw(1), batches.draw(n_rows - 1)])
    batches.draw(1)
    assert_array_equal(np.sort([epoch, batches.draw(n_rows)]), [np.arange(n_rows)] * 2)


def test_a_batch_is_mixed_however_the_rows_are_sorted(rng):
    n_rows = 3 * 2**16
    batch = Batches(LocalRows(np.zeros((n_rows, 1))), rng).draw(3000)
    for classes in batch % 3, batch // 2**16:
        assert_allclose(np.bincount(classes), 1000, rtol=0.1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("block_entries", [2**22, 2000])
def test_implicit_residuals_match_numpy(rng, unit, monkeypatch, container, block_entries):
    monkeypatch.setattr("skunsup._core.data.rows._LARGE_BLOCK_ENTRIES", block_entries)
    X, atoms, candidates = np.split(rng.standard_normal((214, 11)), [200, 209])
    coder, weights = Coder(unit(atoms), LASSO), np.maximum(rng.standard_normal((200, 20)), 0)
    residuals = Residuals(Sample(as_block(container(X))), coder)
    explicit = X - coder(X) @ coder.atoms
    fits = explicit @ candidates.T
    expected = np.sign(fits) * np.maximum(abs(fits) - LASSO.alpha, 0)
    assert_allclose(residuals.new_codes(candidates), expected, atol=1e-12)
    assert_allclose(residuals.weighted_sums(weights), weights.T @ explicit, atol=1e-11)
