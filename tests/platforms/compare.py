"""`compare.py record FILE` fits every estimator here. `compare.py check FILE`, on another platform,
fits them again on four threads, loads the first platform's pickles, and compares both.
"""

import pickle
import platform
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.manifold import trustworthiness

import skunsup
from skunsup._core.parallel import threads

ESTIMATORS = [
    skunsup.DeflationPCA(4, random_state=0),
    skunsup.LloydKMeans(4, random_state=0),
    skunsup.LinkageClustering(4),
    skunsup.LinkageClustering(4, linkage="average"),
    skunsup.DensityClustering(30),
    skunsup.MixtureClustering(4, random_state=0),
    skunsup.NNMF(4, random_state=0),
    skunsup.SparseDictionary(4, random_state=0),
    skunsup.FastICAEstimator(4, random_state=0),
    skunsup.TSNEEmbedding(perplexity=10, random_state=0),
]


def make_table():
    """Four groups, each mostly one of four parts, so that every method has one right answer."""
    rng = np.random.default_rng(0)
    parts = rng.random((4, 21)) * (np.arange(21) % 4 == np.arange(4)[:, None])
    codes = np.eye(4)[rng.choice(4, 1500, p=[0.4, 0.3, 0.2, 0.1])] * [12, 10, 8, 6]
    return (codes + rng.exponential(0.3, codes.shape)) @ parts + 0.05 * rng.random((1500, 21))


def record(path):
    assert {type(estimator).__name__ for estimator in ESTIMATORS} == set(skunsup.__all__)
    X = make_table()
    models = [clone(estimator).fit(X[:-50]) for estimator in ESTIMATORS]
    path.write_bytes(pickle.dumps((X, [(model, model.transform(X[-50:])) for model in models])))


def check(path):
    threads.effective_n_threads = lambda: 4
    X, recorded = pickle.loads(path.read_bytes())
    for loaded, expected in recorded:
        refitted, close = clone(loaded).fit(X[:-50]), {"atol": 1e-2 * abs(expected).max()}
        assert_allclose(loaded.transform(X[-50:]), expected, **close)
        if isinstance(loaded, skunsup.TSNEEmbedding):  # Rounding leads to another map, as good.
            scores = [trustworthiness(X[:-50], m.embedding_) for m in (refitted, loaded)]
            assert_allclose(*scores, atol=0.005)
        else:
            assert_allclose(refitted.transform(X[-50:]), expected, **close)
        print(f"{platform.system()} {platform.machine()}: {loaded} agrees", flush=True)


if __name__ == "__main__":
    {"record": record, "check": check}[sys.argv[1]](Path(sys.argv[2]))
