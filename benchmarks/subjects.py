"""Each estimator with its counterpart in scikit-learn, and synthetic tables to give them."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

SEEDED = {"random_state": 0}


@dataclass(frozen=True, eq=False)
class Model:
    """An estimator by name, so that its library is imported only when it is built."""

    path: str
    params: dict = field(default_factory=SEEDED.copy)

    def __call__(self, **params: Any) -> Any:
        return resolve_name(self.path)(**self.params | params)


@dataclass(frozen=True)
class Subject:
    ours: Model
    peer: Model
    size: str = "n_components"  # The parameter that is K.
    k: int = 8
    online_peer: Model | None = None  # The counterpart that has `partial_fit`.

    def build(self, model: Model, **params: Any) -> Any:
        return model(**{self.size: self.k} | params)


class Idle(BaseEstimator):
    """It does nothing, to show what a Pipeline or a search costs by itself."""

    def __init__(self, n_components: int = 2, n_clusters: int = 2) -> None:
        self.n_components, self.n_clusters = n_components, n_clusters

    def fit(self, X: Any, y: None = None) -> "Idle":
        self.labels_ = np.zeros(1, int)
        return self

    def score(self, X: Any, y: None = None) -> float:
        return 0.0


IDLE = Model("benchmarks.subjects:Idle", {})
DECOMPOSITION = "sklearn.decomposition:"
MINI_BATCH_DICTIONARY = Model(
    DECOMPOSITION + "MiniBatchDictionaryLearning",
    # It codes by lasso, as ours does, and is spared its default of 1,000 epochs.
    SEEDED | {"alpha": 1.0, "transform_algorithm": "lasso_lars", "max_iter": 5},
)

SUBJECTS = {
    "pca": Subject(
        Model("skunsup:DeflationPCA"),
        Model(DECOMPOSITION + "PCA"),
        online_peer=Model(DECOMPOSITION + "IncrementalPCA", {}),
    ),
    "kmeans": Subject(
        Model("skunsup:LloydKMeans"),
        Model("sklearn.cluster:KMeans"),
        size="n_clusters",
        online_peer=Model("sklearn.cluster:MiniBatchKMeans"),
    ),
    "linkage": Subject(
        Model("skunsup:LinkageClustering", {}),
        Model("sklearn.cluster:AgglomerativeClustering", {}),
        size="n_clusters",
    ),
    "density": Subject(
        Model("skunsup:DensityClustering", {}),
        Model("sklearn.cluster:HDBSCAN", {}),
        size="min_cluster_size",
    ),
    "mixture": Subject(
        Model("skunsup:MixtureClustering"), Model("sklearn.mixture:GaussianMixture")
    ),
    "nmf": Subject(
        Model("skunsup:NNMF"),
        Model(DECOMPOSITION + "NMF"),
        online_peer=Model(DECOMPOSITION + "MiniBatchNMF"),
    ),
    "dictionary": Subject(
        Model("skunsup:SparseDictionary", SEEDED | {"alpha": 1.0}),
        MINI_BATCH_DICTIONARY,
        online_peer=MINI_BATCH_DICTIONARY,
    ),
    "ica": Subject(Model("skunsup:FastICAEstimator"), Model(DECOMPOSITION + "FastICA")),
    "tsne": Subject(Model("skunsup:TSNEEmbedding"), Model("sklearn.manifold:TSNE"), k=2),
}


def synthetic(n_rows: int, n_columns: int, n_sources: int = 12) -> NDArray:
    """Noisy mixtures of a few skewed sources: non-negative, clumped and nearly of low rank."""
    rng = np.random.default_rng(0)
    mixing = rng.gamma(0.5, size=(n_sources, n_columns))
    sources = rng.exponential(size=(n_rows, n_sources)) ** 2 / 4
    sources[np.arange(n_rows), rng.integers(n_sources, size=n_rows)] += 3
    return sources @ mixing + rng.uniform(0, 0.5, size=(n_rows, n_columns))


def synthetic_text(n_rows: int, n_words: int, length: int = 60) -> sparse.csr_matrix:
    """Weights of words that follow Zipf's law, from another first word in each of 20 topics."""
    rng = np.random.default_rng(0)
    firsts = rng.integers(20, size=(n_rows, 1)) * (n_words // 20)
    words = (firsts + rng.zipf(1.3, (n_rows, length)) % n_words) % n_words
    rows = np.arange(n_rows).repeat(length)
    return sparse.csr_matrix((rng.random(len(rows)), (rows, words.ravel())), (n_rows, n_words))
