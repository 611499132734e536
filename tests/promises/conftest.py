"""What all the estimators promise, tested on each of them."""

import numpy as np
import pytest
from distributed import LocalCluster
from sklearn.base import clone

import skunsup

ESTIMATORS = {
    "pca": skunsup.DeflationPCA(3, random_state=0),
    "kmeans": skunsup.LloydKMeans(4, random_state=0),
    "linkage": skunsup.LinkageClustering(4),
    "density": skunsup.DensityClustering(8),
    "mixture": skunsup.MixtureClustering(4, random_state=0),
    "nmf": skunsup.NNMF(3, random_state=0),
    "dictionary": skunsup.SparseDictionary(4, random_state=0),
    "ica": skunsup.FastICAEstimator(3, random_state=0),
    "tsne": skunsup.TSNEEmbedding(perplexity=10, random_state=0),
}


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    """Each estimator, unfitted. `parametrize(..., indirect=True)` picks some by name."""
    return clone(ESTIMATORS[request.param])


@pytest.fixture(scope="session")
def make_table():
    def make(n_rows, n_columns=8, seed=0):
        """Whole numbers below 256, so exact in every type: four parts mixed, with many zeros."""
        rng = np.random.default_rng(seed)
        parts = rng.random((4, n_columns)) * (np.arange(n_columns) % 4 == np.arange(4)[:, None])
        parts += 0.5 * (parts > 0) + 0.3 * np.roll(parts, 1, axis=1)
        codes = np.eye(4)[rng.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])] * [60, 50, 40, 30]
        codes += rng.exponential(8, codes.shape) * (rng.random(codes.shape) < 0.3)
        return np.minimum(rng.poisson(codes @ parts), 255).astype(np.float64)

    return make


@pytest.fixture
def X(make_table):
    return make_table(150)


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def estimators():
    """All of them by name. Clone them before fitting."""
    return ESTIMATORS
