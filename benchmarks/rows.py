"""The rows of the race: each job with its input, entrants, measure of quality and goal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from joblib import cpu_count

from . import entrants, inputs, quality

OURS = "skunsup"
ARPACK = "scikit-learn arpack"
MATRIX, VECTOR, MST = "fastcluster", "fastcluster vector", "quitefastmst"
BLAS = "BLAS and fastcluster"


@dataclass(frozen=True)
class Row:
    job: str
    load: Callable
    ours: Callable
    peers: dict[str, Callable]
    measure: Callable
    tolerance: float  # On the measure, relative to the best peer's.
    goal: float  # Times faster than the fastest peer.
    higher_is_better: bool = False
    warm_up_rows: int = 300
    unraced: tuple[str, ...] = ()  # Peers that do a rougher job, and are only reported.
    missed: ClassVar[str] = "worse"  # What a result beyond the tolerance is.

    @property
    def entrants(self) -> dict[str, Callable]:
        return {**self.peers, OURS: self.ours}

    def quality(self, X: Any, output: Any) -> float:
        return float(self.measure(X, output))

    def note(self, entrant: str, output: Any) -> None:
        """Keep whatever of an entrant's output is needed to judge the others."""


class TreeRow(Row):
    """A row judged by the merge heights or the labels of its first peer, kept on disk.

    Where distances tie, as in worms_2, other heights can be just as right.
    """

    missed = "apart"

    @property
    def reference(self) -> Path:
        return inputs.CACHE / f"{self.job}.npy"

    def quality(self, X: Any, output: Any) -> float:
        if not self.reference.exists():
            np.save(self.reference, next(iter(self.peers.values()))(X))
        return float(self.measure(np.load(self.reference), output))

    def note(self, entrant: str, output: Any) -> None:
        if entrant == next(iter(self.peers)):
            np.save(self.reference, output)


def seeded(estimator: str, attribute: str, **params: Any) -> Callable:
    return partial(
        entrants.fitted, estimator=estimator, attribute=attribute, random_state=0, **params
    )


def pca(name: str, load: Callable, k: int, goal: float, *others: str) -> Row:
    fit = partial(seeded, attribute="components_", n_components=k)
    peers: dict[str, Callable] = {
        "scikit-learn": fit("sklearn.decomposition:PCA"),
        ARPACK: fit("sklearn.decomposition:PCA", svd_solver="arpack"),
        "intelex": fit("sklearnex.decomposition:PCA"),
    }
    peers = {peer: peers[peer] for peer in ("scikit-learn", *others)}
    job = f"PCA of {name}, {k} components"
    return Row(job, load, fit("skunsup:DeflationPCA"), peers, quality.variance_missed, 1e-5, goal)


def kmeans(name: str, load: Callable, k: int, goal: float) -> Row:
    fit = partial(seeded, attribute="cluster_centers_", n_clusters=k)
    peers: dict[str, Callable] = {
        "scikit-learn": fit("sklearn.cluster:KMeans"),
        "intelex": fit("sklearnex.cluster:KMeans"),
    }
    job = f"k-means of {name}, K = {k}"
    return Row(job, load, fit("skunsup:LloydKMeans"), peers, quality.inertia, 0.01, goal)


def codebook(name: str, load: Callable, k: int, goal: float) -> Row:
    """SuperKMeans' default takes 10 steps on a sample, so it is reported but not raced."""
    superkmeans = partial(entrants.superkmeans_centres, k=k)
    peers: dict[str, Callable] = {
        "faiss": partial(entrants.faiss_kmeans, k=k, n_steps=25),
        "SuperKMeans": partial(superkmeans, hierarchical=False, iters=25, sampling_fraction=1.0),
        "SuperKMeans default": superkmeans,
    }
    ours = seeded("skunsup:LloydKMeans", "cluster_centers_", n_clusters=k)
    job, options = (
        f"k-means of {name}, K = {k:,}",
        {"warm_up_rows": 4 * k, "unraced": ("SuperKMeans default",)},
    )
    return Row(job, load, ours, peers, quality.inertia, 0.01, goal, **options)


def lloyd(name: str, load: Callable, k: int, goal: float) -> Row:
    fit = partial(partial, entrants.lloyd, k=k)
    peers: dict[str, Callable] = {
        "scikit-learn": fit(estimator="sklearn.cluster:KMeans"),
        "scikit-learn Elkan": fit(estimator="sklearn.cluster:KMeans", algorithm="elkan"),
        "intelex": fit(estimator="sklearnex.cluster:KMeans"),
        "faiss": partial(entrants.faiss_kmeans, k=k, n_steps=30, from_starting_rows=True),
    }
    job = f"30 Lloyd steps on {name}, K = {k}"
    ours = fit(estimator="skunsup:LloydKMeans")
    return Row(job, load, ours, peers, quality.inertia, 0.002, goal, warm_up_rows=2 * k)


def linkage(
    name: str, load: Callable, method: str, goal: float, *names: str, metric: str = "euclidean"
) -> Row:
    fastcluster = partial(entrants.fastcluster_heights, method=method, metric=metric)
    peers: dict[str, Callable] = {
        MATRIX: partial(fastcluster, function="linkage"),
        VECTOR: partial(fastcluster, function="linkage_vector"),
        BLAS: partial(entrants.blas_fastcluster_heights, method=method, metric=metric),
        MST: entrants.quitefastmst_heights,
    }
    ours = partial(
        entrants.fitted,
        estimator="skunsup:LinkageClustering",
        attribute="distances_",
        linkage=method,
        metric=metric,
    )
    job = f"{method.title()} linkage of {name}" + ("" if metric == "euclidean" else f" ({metric})")
    return TreeRow(job, load, ours, {n: peers[n] for n in names}, quality.height_ratio, 1e-6, goal)


def mixture(name: str, load: Callable, k: int, goal: float) -> Row:
    fit = partial(partial, entrants.mixture_parameters, k=k)
    peers: dict[str, Callable] = {"scikit-learn": fit(estimator="sklearn.mixture:GaussianMixture")}
    job, ours = f"Mixture of {name}, K = {k}", fit(estimator="skunsup:MixtureClustering")
    return Row(
        job, load, ours, peers, quality.likelihood_per_value, 0.01, goal, higher_is_better=True
    )


def density(name: str, load: Callable, size: int, goal: float) -> Row:
    """Judged by the labels of the first peer."""
    fit = partial(partial, entrants.fitted, attribute="labels_", min_cluster_size=size)
    peers: dict[str, Callable] = {
        "hdbscan-rs": fit(estimator="hdbscan_rs:HDBSCAN"),
        # It does not count the row itself.
        "fast-hdbscan": fit(estimator="fast_hdbscan:HDBSCAN", min_samples=size - 1),
    }
    job, ours = f"HDBSCAN of {name}, at least {size}", fit(estimator="skunsup:DensityClustering")
    return TreeRow(job, load, ours, peers, quality.disagreement, 0.01, goal, warm_up_rows=3000)


def equal_sizes(name: str, load: Callable, k: int, goal: float) -> Row:
    fit = partial(partial, entrants.equal_sizes, k=k)
    peer = fit(
        estimator="k_means_constrained:KMeansConstrained", bounds=("size_min", "size_max"), n_init=1
    )
    ours = fit(estimator="skunsup:LloydKMeans", bounds=("min_size", "max_size"))
    job, measure = (
        f"k-means of {name}, K = {k}, equal sizes",
        partial(quality.inertia_of_equal_sizes, k=k),
    )
    return Row(job, load, ours, {"k-means-constrained": peer}, measure, 0.01, goal)


def nmf(name: str, load: Callable, k: int, goal: float, loss: str = "frobenius") -> Row:
    solver, measure = {
        "frobenius": ("cd", quality.frobenius_loss),
        "kullback-leibler": ("mu", quality.kl_loss),
    }[loss]
    fit = partial(partial, entrants.nmf_factors, n_components=k, beta_loss=loss)
    peers: dict[str, Callable] = {
        "scikit-learn": fit(estimator="sklearn.decomposition:NMF", solver=solver)
    }
    job = f"NMF of {name}, {k} components"
    return Row(job, load, fit(estimator="skunsup:NNMF"), peers, measure, 0.002, goal)


def dictionary(name: str, load: Callable, k: int, alpha: float, goal: float, epochs: int) -> Row:
    """`epochs` holds scikit-learn to about the 400 batches that SPAMS gets."""
    fit = partial(seeded, attribute="components_", n_components=k, alpha=alpha)
    peers: dict[str, Callable] = {
        "SPAMS": partial(entrants.spams_atoms, k=k, alpha=alpha),
        "scikit-learn": fit("sklearn.decomposition:MiniBatchDictionaryLearning", max_iter=epochs),
    }
    measure = partial(quality.lasso_objective, load=load, alpha=alpha)
    job = f"Dictionary of {name}, {k} atoms"
    return Row(job, load, fit("skunsup:SparseDictionary"), peers, measure, 0.002, goal)


def ica(name: str, load: Callable, k: int | None, goal: float) -> Row:
    fit = partial(seeded, attribute="components_", n_components=k)
    peers: dict[str, Callable] = {
        "scikit-learn": fit("sklearn.decomposition:FastICA", whiten_solver="eigh"),
        "Picard": partial(entrants.picard_unmixing, k=k),
    }
    ours, measure = fit("skunsup:FastICAEstimator"), quality.non_gaussianity
    return Row(f"ICA of {name}", load, ours, peers, measure, 0.01, goal, higher_is_better=True)


def tsne(name: str, load: Callable, goal: float, large: bool = False) -> Row:
    embed = partial(partial, entrants.embedding)
    threaded = partial(embed, n_jobs=cpu_count(), random_state=0)
    # h2pack and manifolds-rs get their fast neighbour search and repulsion.
    peers: dict[str, Callable] = {
        "scikit-learn": threaded(estimator="sklearn.manifold:TSNE"),
        "intelex": threaded(estimator="sklearnex.manifold:TSNE"),
        "openTSNE": entrants.opentsne_embedding,
        "h2pack": threaded(estimator="tsne_h2pack:TSNE", knn_method="faiss"),
        "manifolds-rs": embed(estimator="manifolds_rs:TSNE", approx="fft_3k", seed=0),
    }
    if large:
        del peers["scikit-learn"]
    ours = embed(estimator="skunsup:TSNEEmbedding", random_state=0)
    return Row(f"t-SNE of {name}", load, ours, peers, quality.neighbours_lost, 0.02, goal)


FASHION_20K = "20,000 of Fashion-50", inputs.fashion_20k
FASHION_10K = "10,000 of Fashion", inputs.fashion_10k
BLOBS_32 = "20 blobs, 12,000 x 32", partial(inputs.blobs, 12_000, 32, 20, 3)
BLOBS_14 = "8 blobs, 10,000 x 14", partial(inputs.blobs, 10_000, 14, 8, 2)

ROWS = {
    "pca-digits": pca("digits", inputs.digits, 10, 2, "intelex"),
    "pca-fashion": pca("Fashion", inputs.fashion, 50, 1.5, "intelex"),
    "pca-faces": pca("faces", inputs.faces, 50, 4, ARPACK),
    "pca-low-rank": pca("10,000 x 5,000", inputs.low_rank, 20, 3, ARPACK),
    "pca-news": pca("newsgroups", inputs.news, 100, 3),
    "kmeans-digits": kmeans("digits", inputs.digits, 10, 2),
    "kmeans-astronaut": kmeans("a photo's pixels", inputs.astronaut, 64, 6),
    "kmeans-fashion": kmeans("Fashion", inputs.fashion, 100, 4),
    "kmeans-news": kmeans("newsgroups", inputs.news, 20, 3),
    "codebook-fashion": codebook("Fashion", inputs.fashion, 1024, 2),
    "codebook-news-256": codebook("news-256", inputs.news_256, 512, 2),
    "bounded-mnist": equal_sizes("MNIST-50", inputs.mnist_50, 20, 20),
    "lloyd-news-256": lloyd("news-256", inputs.news_256, 64, 2.5),
    "lloyd-birch1": lloyd("birch1", inputs.birch1, 100, 6),
    "lloyd-fashion-50": lloyd("Fashion-50", inputs.fashion_50_double, 100, 4),
    "lloyd-fashion-128": lloyd("Fashion-128", inputs.fashion_128, 1000, 3),
    "linkage-ward-digits": linkage("digits", inputs.digits, "ward", 3, MATRIX, VECTOR),
    "linkage-ward-20k": linkage(*FASHION_20K, "ward", 8, MATRIX, VECTOR),
    "linkage-average-20k": linkage(*FASHION_20K, "average", 5, MATRIX),
    "linkage-complete-20k": linkage(*FASHION_20K, "complete", 5, MATRIX),
    "linkage-single-20k": linkage(*FASHION_20K, "single", 3, VECTOR, MST),
    "linkage-ward-worms": linkage("worms_2", inputs.worms, "ward", 50, VECTOR),
    "linkage-single-worms": linkage("worms_2", inputs.worms, "single", 1.2, MST),
    "linkage-ward-wide": linkage(*FASHION_10K, "ward", 3, BLAS),
    "linkage-complete-wide": linkage(*FASHION_10K, "complete", 3, BLAS),
    "linkage-average-cosine": linkage(
        "12,000 of news-256", inputs.news_12k, "average", 4, BLAS, metric="cosine"
    ),
    "linkage-ward-blobs": linkage(*BLOBS_32, "ward", 6, BLAS, MATRIX, VECTOR),
    "linkage-weighted-blobs": linkage(*BLOBS_14, "weighted", 4, MATRIX, metric="cityblock"),
    "density-worms": density("worms_2", inputs.worms, 50, 2),
    "density-fashion": density("20,000 of Fashion-30", inputs.fashion_30_20k, 15, 2),
    "mixture-fashion": mixture("Fashion-30", inputs.fashion_30, 20, 15),
    "mixture-astronaut": mixture("a photo's pixels", inputs.noisy_astronaut, 16, 30),
    "nmf-digits": nmf("digits", inputs.digits, 16, 5),
    "nmf-faces": nmf("faces", inputs.faces, 40, 8),
    "nmf-news": nmf("newsgroups", inputs.news, 20, 5),
    "nmf-audio": nmf("a spectrogram (KL)", inputs.spectrogram, 16, 8, "kullback-leibler"),
    "dictionary-camera": dictionary("image patches", inputs.camera_patches, 256, 0.15, 3, epochs=2),
    "dictionary-mnist": dictionary("MNIST", inputs.mnist_ninths, 100, 0.1, 3, epochs=13),
    "ica-eeg": ica("an EEG", inputs.eeg, None, 4),
    "ica-mixture": ica("500,000 x 64", inputs.mixture, None, 6),
    "ica-grass": ica("image patches, 100 sources", inputs.grass_patches, 100, 5),
    "tsne-digits": tsne("digits", inputs.digits, 3),
    "tsne-mnist": tsne("MNIST-50", inputs.mnist_50, 3),
    "tsne-fashion": tsne("Fashion-50", inputs.fashion_50, 3, large=True),
}
