import os
from pathlib import Path

import numpy as np
import pytest
import sklearn
from hypothesis import HealthCheck, settings
from scipy import sparse

if sklearn.__version__.startswith("1.6."):
    # Its test helpers demand this variable if array-api-compat is installed, which anndata needs.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCIPY_ARRAY_API", "1")
        import sklearn.utils.estimator_checks

# No deadline: the first example of a property pays for compilation.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--with-canary", action="store_true", help="fail unless bounds are checked")


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def container(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def oracles():
    """The folder of results from R and from the textbook."""
    return Path(__file__).parent / "oracles"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that we may not redistribute."""
    if "SKUNSUP_DATA" not in os.environ:
        pytest.skip("SKUNSUP_DATA is not set")
    return Path(os.environ["SKUNSUP_DATA"])
