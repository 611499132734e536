import numpy as np
import pytest


@pytest.fixture
def unit():
    return lambda vectors: vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture
def plant(unit):
    """Rows that each add up a few random atoms, plus noise relative to their spread."""

    def plant(n_rows=1000, n_features=16, n_atoms=24, n_nonzero=3, noise=0.1, seed=0):
        rng = np.random.default_rng([7, seed])
        atoms = unit(rng.standard_normal((n_atoms, n_features)))
        codes = np.zeros((n_rows, n_atoms))
        chosen = rng.random(codes.shape).argsort(axis=1)[:, :n_nonzero]
        np.put_along_axis(codes, chosen, rng.standard_normal(chosen.shape), axis=1)
        X = codes @ atoms
        return X + noise * X.std() * rng.standard_normal(X.shape), atoms

    return plant


@pytest.fixture
def recovered():
    """The share of true atoms that a model has found."""
    return lambda model, atoms, cosine=0.99: np.mean(
        abs(atoms @ model.components_.T).max(axis=1) > cosine
    )


@pytest.fixture
def objective():
    def objective(model, X):
        codes = model.transform(X)
        errors = X - codes @ model.components_
        return (0.5 * (errors**2).sum() + model.alpha_ * abs(codes).sum()) / len(X)

    return objective
