"""How each library does each job.

An entrant is a function of X that returns the job's output. It imports its library on its first
call, which is the untimed warm-up, so a process holds one library only.
"""

from pkgutil import resolve_name
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray


def fitted(X: NDArray, estimator: str, attribute: str, **params: Any) -> NDArray:
    """Fit a scikit-learn estimator, named as "module:Class", and return one attribute."""
    return getattr(resolve_name(estimator)(**params).fit(X), attribute)


def starting_rows(X: NDArray, k: int) -> NDArray:
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def lloyd(X: NDArray, estimator: str, k: int, **params: Any) -> NDArray:
    steps = {"init": starting_rows(X, k), "n_init": 1, "max_iter": 30, "tol": 0, "random_state": 0}
    return fitted(X, estimator, "cluster_centers_", n_clusters=k, **steps, **params)


def faiss_kmeans(X: NDArray, k: int, n_steps: int, from_starting_rows: bool = False) -> NDArray:
    import faiss

    X = X.astype(np.float32, copy=False)
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], k, niter=n_steps, seed=0, **every_row)
    model.train(X, init_centroids=starting_rows(X, k) if from_starting_rows else None)
    return np.asarray(model.centroids)


def superkmeans_centres(X: NDArray, k: int, **params: Any) -> NDArray:
    from superkmeans import SuperKMeans

    return SuperKMeans(n_clusters=k, dimensionality=X.shape[1], **params).train(X)


def fastcluster_heights(X: NDArray, function: str, method: str, metric: str) -> NDArray:
    return resolve_name(f"fastcluster:{function}")(X, method, metric)[:, 2]


def blas_fastcluster_heights(X: NDArray, method: str, metric: str) -> NDArray:
    """What a practised user does with wide rows: distances by a matrix product, then the tree."""
    import fastcluster
    from scipy.spatial.distance import squareform
    from sklearn.metrics import pairwise_distances

    distances = squareform(pairwise_distances(X, metric=metric), checks=False)
    return fastcluster.linkage(distances, method, preserve_input=False)[:, 2]


def quitefastmst_heights(X: NDArray) -> NDArray:
    import quitefastmst

    return quitefastmst.mst_euclid(X)[0]


def nmf_factors(X: NDArray, estimator: str, **params: Any) -> tuple[NDArray, NDArray]:
    model = resolve_name(estimator)(random_state=0, **params)
    return model.fit_transform(X), model.components_


def spams_atoms(X: NDArray, k: int, alpha: float) -> NDArray:
    import spams

    schedule = {"iter": 400, "batchsize": 256, "numThreads": cpu_count()}
    return spams.trainDL(np.asfortranarray(X.T), K=k, lambda1=alpha, verbose=False, **schedule).T


def picard_unmixing(X: NDArray, k: int | None) -> NDArray:
    from picard import picard

    whitening, rotation, _ = picard(X.T, n_components=k, tol=1e-4, random_state=0)
    return rotation @ whitening


def embedding(X: NDArray, estimator: str, **params: Any) -> NDArray:
    return resolve_name(estimator)(**params).fit_transform(X)


def opentsne_embedding(X: NDArray) -> NDArray:
    import openTSNE

    return np.array(openTSNE.TSNE(n_jobs=cpu_count(), random_state=0).fit(X))


def mixture_parameters(X: NDArray, estimator: str, k: int) -> tuple[NDArray, ...]:
    model = resolve_name(estimator)(k, random_state=0).fit(X)
    return model.weights_, model.means_, model.covariances_


def equal_sizes(
    X: NDArray, estimator: str, k: int, bounds: tuple[str, str], **params: Any
) -> NDArray:
    sizes = dict(zip(bounds, (len(X) // k, -(-len(X) // k)), strict=True))
    return fitted(X, estimator, "labels_", n_clusters=k, random_state=0, **sizes, **params)
