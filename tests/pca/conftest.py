import numpy as np
import pytest


@pytest.fixture(params=["gram", "deflation"])
def solver(request):
    return request.param


@pytest.fixture(scope="session")
def with_spectrum():
    """Makes a centred table that has the given singular values."""

    def make(n_rows, n_features, singular_values, seed=0):
        rng = np.random.default_rng(seed)
        left = rng.standard_normal((n_rows, len(singular_values)))
        right = rng.standard_normal((n_features, len(singular_values)))
        return (
            np.linalg.qr(left - left.mean(axis=0))[0] * singular_values @ np.linalg.qr(right)[0].T
        )

    return make


@pytest.fixture
def table(rng):
    """Correlated columns with their own means and scales."""
    return (
        rng.standard_normal((200, 12)) @ rng.standard_normal((12, 12)) * rng.uniform(1, 4, 12) + 5
    )
