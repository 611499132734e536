import numpy as np
import pytest
from scipy import special


@pytest.fixture
def product(rng):
    """A table that four non-negative components give exactly."""
    return rng.random((60, 4)) @ rng.random((4, 12))


@pytest.fixture
def counts(rng):
    """Poisson counts around a table of rank 4. About a fifth are zero."""
    return rng.poisson(2 * rng.gamma(0.7, size=(90, 4)) @ rng.gamma(0.7, size=(4, 25))) * 1.0


@pytest.fixture(scope="session")
def plain_loss():
    """The beta-divergence, straight from its definition, without the missing entries."""

    def loss(X, Y, beta):
        x, y = X[~np.isnan(X)].astype(float), Y[~np.isnan(X)].astype(float)
        if beta == 1:
            return special.kl_div(x, y).sum()
        if beta == 0:
            return np.sum(x / y - np.log(x / y) - 1)
        return np.sum(x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)) / (
            beta * (beta - 1)
        )

    return loss
