import numpy as np
import pytest


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def make_groups():
    def make(n_rows=400, n_columns=4, n_groups=3, apart=4, seed=0):
        """Normal groups of unequal size, each with its own covariance, and their labels."""
        rng = np.random.default_rng(seed)
        shares = np.arange(n_groups, 0, -1) + 1.0
        y = rng.choice(n_groups, n_rows, p=shares / shares.sum())
        maps = np.eye(n_columns) + rng.normal(0, 0.5 / n_columns**0.5, (n_groups, *[n_columns] * 2))
        noise = np.einsum("ij,ijk->ik", rng.normal(size=(n_rows, n_columns)), maps[y])
        return noise + apart * rng.normal(size=(n_groups, n_columns))[y], y

    return make


@pytest.fixture(scope="session")
def matrices():
    def of(model):
        """A covariance matrix for each component, whatever the type."""
        (k, d), C = model.means_.shape, model.covariances_
        if model.covariance_type in ("full", "tied"):
            return np.broadcast_to(C, (k, d, d))
        return C.reshape(k, -1, 1) * np.eye(d)

    return of
