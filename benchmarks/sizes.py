"""Which number of components a bare search picks, for tables whose true number is known.

    python -m benchmarks.sizes [pattern ...]

Each line gives the true size, the size picked, and the score of each size tried.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import make_sparse_coded_signal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.inputs import data_file, read
from skunsup import NNMF, SparseDictionary

LOSSES = {"frobenius": "frobenius", "kl": "kullback-leibler"}
NEWSGROUPS = {
    "4a": [0, 1, 14, 19],  # Those of scikit-learn's examples. Two are about religion.
    "4b": [1, 9, 13, 17],
    "20": list(range(20)),
}


class Case(NamedTuple):
    name: str
    load: Callable[[], Any]
    model: Any
    true_size: int
    sizes: list[int]


def newsgroups(groups: list[int], weighting: str) -> sparse.csr_matrix:
    counts = sparse.load_npz(data_file("newsgroups20_counts")).astype(np.float64)
    counts = counts[np.isin(read("newsgroups20_counts", "y"), groups)]
    counts = counts[:, counts.getnnz(axis=0) > 0]
    return counts if weighting == "counts" else TfidfTransformer().fit_transform(counts)


def parts(n: int, d: int, k: int, noise: float, weakest: float) -> NDArray:
    """Sums of non-negative parts, whose strengths fall from 1 to `weakest`, with normal noise."""
    rng = np.random.default_rng(0)
    Y = rng.gamma(0.5, size=(n, k)) * np.geomspace(1, weakest, k) @ rng.gamma(0.5, size=(k, d))
    return np.maximum(Y + noise * Y.std() * rng.standard_normal(Y.shape), 0)


def topics(n: int, d: int, k: int, length: int) -> sparse.csr_array:
    """Word counts from latent Dirichlet allocation, in documents of uneven length."""
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(k, 0.2), n) @ rng.dirichlet(np.full(d, 0.05), k)
    return sparse.csr_array(rng.poisson(length * rng.gamma(2, 0.5, (n, 1)) * shares), dtype=float)


def signals(n: int, d: int, k: int, noise: float) -> NDArray:
    """Sums of three atoms."""
    Y, _, _ = make_sparse_coded_signal(
        n, n_components=k, n_features=d, n_nonzero_coefs=3, random_state=0
    )
    return Y + noise * Y.std() * np.random.default_rng(0).standard_normal(Y.shape)


def around(k: int) -> list[int]:
    return sorted({max(round(k * factor), 1) for factor in (0.25, 0.5, 0.8, 1, 1.25, 2, 4)})


def cases() -> Iterator[Case]:
    for label, loss in LOSSES.items():
        nmf = NNMF(beta_loss=loss, random_state=0)
        for (name, groups), weighting in product(NEWSGROUPS.items(), ("counts", "tfidf")):
            sizes = [2, 4, 8, 16, 32] if len(groups) == 4 else [2, 5, 10, 20, 40, 80]
            load = partial(newsgroups, groups, weighting)
            yield Case(f"news-{name}-{weighting}-{label}", load, nmf, len(groups), sizes)
        for k, length in (5, 30), (15, 30), (15, 200):
            load = partial(topics, 1500, 1000, k, length)
            yield Case(f"topics-{k}-length{length}-{label}", load, nmf, k, around(k))
    shapes = (300, 30, 3), (500, 100, 10), (1000, 200, 20)
    for (n, d, k), noise, weakest in product(shapes, (0.1, 0.5, 1), (1, 0.2)):
        load, nmf = partial(parts, n, d, k, noise, weakest), NNMF(random_state=0)
        yield Case(f"parts-{k}-noise{noise}-weakest{weakest}", load, nmf, k, around(k))
    coders = {"lasso": {}, "omp": {"n_nonzero_coefs": 3}}
    for (d, k), noise, coder in product(((30, 12), (30, 20), (24, 40)), (0.1, 0.5), coders):
        model = SparseDictionary(random_state=0, **coders[coder])
        load = partial(signals, 2000, d, k, noise)
        yield Case(f"atoms-{k}-noise{noise}-{coder}", load, model, k, around(k))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    folds = KFold(options.folds, shuffle=True, random_state=0)
    for name, load, model, true_size, sizes in cases():
        if any(fnmatch(name, pattern) for pattern in options.patterns):
            search = GridSearchCV(model, {"n_components": sizes}, cv=folds, refit=False).fit(load())
            scores = zip(sizes, search.cv_results_["mean_test_score"], strict=True)
            curve = "  ".join(f"{size}: {score:.3g}" for size, score in scores)
            picked = search.best_params_["n_components"]
            print(f"{name:32} {true_size:3} {picked:3}   {curve}", flush=True)


if __name__ == "__main__":
    main()
