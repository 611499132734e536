"""The parts of a learning step, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup._core.data.blocks import as_block
from skunsup._core.data.rows import LocalRows
from skunsup._dictionary import descent
from skunsup._dictionary.batches import Batches, random_parts
from skunsup._dictionary.coder import Coder, Problem
from skunsup._dictionary.descent import Statistics, batch_statistics, descend
from skunsup._dictionary.relocation import best_moves, coded, relocated

pytestmark = pytest.mark.kernels

LASSO = Problem(0.2, None, False)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_atoms", "n_features"), [(1, 1), (5, 7), (9, 8), (33, 17), (70, 9)])
def test_statistics_match_numpy(rng, unit, container, dtype, n_atoms, n_features):
    X = rng.standard_normal((700, n_features)).astype(dtype)
    coder = Coder(unit(rng.standard_normal((n_atoms, n_features))), LASSO)
    rows, chosen = LocalRows(container(X)), rng.permutation(700)[:600]
    sums = batch_statistics(rows, chosen, coder)
    codes = coder(as_block(X[chosen])).toarray()
    assert_allclose(sums.code_gram, codes.T @ codes, atol=1e-10)
    assert_allclose(sums.targets, codes.T @ X[chosen], atol=1e-10)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(("n_atoms", "n_features"), [(1, 7), (32, 8), (33, 9), (70, 17)])
def test_descent_moves_one_atom_at_a_time(rng, unit, n_atoms, n_features, positive):
    X, codes = rng.random((200, n_features)), rng.standard_normal((200, n_atoms))
    atoms, inertia = unit(rng.random((n_atoms, n_features))), 99 * rng.random(n_atoms)
    expected = atoms.copy()
    for k, weights in enumerate(codes.T):
        pull = weights @ (X - codes @ expected) + (weights @ weights + inertia[k]) * expected[k]
        pull = np.maximum(pull, 0) if positive else pull
        expected[k] = pull / np.linalg.norm(pull) if pull.any() else expected[k]
    sums = Statistics(codes.T @ codes, codes.T @ X)
    assert_allclose(descend(atoms, sums, inertia, positive), expected, atol=1e-10)


def test_steps_on_all_rows_never_raise_the_objective(plant, unit):
    X, _ = plant(300)
    atoms, regrets = unit(X[:24]), []
    for _ in range(15):
        coder = Coder(atoms, LASSO)
        regrets.append(coded(X, coder).regrets.sum())
        atoms = descend(atoms, batch_statistics(LocalRows(X), np.arange(300), coder), 0, False)
    assert (np.diff(regrets) < 0).all()


@pytest.mark.parametrize("problem", [LASSO, Problem(0.0, 3, False)], ids=["lasso", "omp"])
def test_duplicate_atoms_move_to_missing_ones_and_gain_what_was_promised(plant, problem):
    X, truth = plant(n_features=40)
    atoms = np.vstack([truth[:22], truth[0], -truth[1]])
    before = coded(X, Coder(atoms, problem))
    *moves, _ = best_moves(atoms, (before.codes**2).sum(axis=0), before, before, False)
    moved = relocated(atoms, moves)
    assert len(moves) == 2
    assert abs(truth @ moved.T).max(axis=1).min() > 0.8
    gain = before.regrets.sum() - coded(X, Coder(moved, problem)).regrets.sum()
    assert gain >= sum(move.gain - move.loss for move in moves) > 0


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_blocks_find_their_own_rows_of_a_part(rng, unit, container, monkeypatch):
    monkeypatch.setattr(descent, "_DISTANT_ENTRIES", 1)  # Blocks shorter than the parts' runs.
    X, coder = rng.standard_normal((500, 6)), Coder(unit(rng.standard_normal((9, 6))), LASSO)
    for n_parts in 1, 3, 70:
        part = next(random_parts(n_parts, rng))
        chosen = X[part.between(0, 500)]
        sums, codes = batch_statistics(LocalRows(container(X)), part, coder), coder(chosen)
        assert_allclose(sums.targets, codes.T @ chosen, atol=1e-10)


def test_single_precision_products_give_the_same_sums(rng, unit):
    rows, atoms = LocalRows(rng.standard_normal((300, 37))), unit(rng.standard_normal((35, 37)))
    single, double = (
        batch_statistics(rows, np.arange(300), Coder(atoms, LASSO, dtype)) for dtype in "fd"
    )
    assert_allclose(single.targets, double.targets, atol=1e-5 * abs(double.targets).max())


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
