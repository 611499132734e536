"""Run the estimators on real data, and print their findings and times beside scikit-learn's."""

import time
import warnings

import numpy as np
from scipy.signal import sawtooth
from sklearn import cluster, decomposition, manifold, mixture
from sklearn.datasets import load_digits, load_wine, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import skunsup
from skunsup.datasets import load_usarrests

digits, digit_labels = load_digits(return_X_y=True)


def race(title, ours, theirs, X):
    """Fit both, and return them. Ours is fitted once beforehand, so that compiling is not timed."""
    print(f"\n{title}")
    ours.fit(X)
    seconds = []
    for model in ours, theirs:
        times = []
        while sum(times) < 0.3:
            start = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(X)
            times.append(time.perf_counter() - start)
        seconds.append(min(times))
    print(
        f"  {1000 * seconds[0]:.1f} ms; scikit-learn {1000 * seconds[1]:.1f} ms "
        f"({seconds[1] / seconds[0]:.1f} times as long)"
    )
    return ours, theirs


def pca():
    ours, _ = race(
        "DeflationPCA of the digits", skunsup.DeflationPCA(10), decomposition.PCA(10), digits
    )
    print(f"  10 components of 64 hold {ours.explained_variance_ratio_.sum():.0%} of the variance.")
    arrests = load_usarrests()
    scores = skunsup.DeflationPCA(2, scale=True).fit_transform(arrests.data)
    first, second = scores[arrests.row_names.index("California")]
    print(f"  On USArrests, California scores {first:.2f} and {second:.2f}.")


def kmeans():
    models = skunsup.LloydKMeans(10, random_state=1), cluster.KMeans(10, random_state=1)
    ours, theirs = race("LloydKMeans of the digits", *models, digits)
    print(f"  Inertia {ours.inertia_:,.0f}; scikit-learn {theirs.inertia_:,.0f}.")
    print(
        f"  Agreement with the true digits: {adjusted_rand_score(digit_labels, ours.labels_):.2f}."
    )


def linkage():
    models = skunsup.LinkageClustering(10), cluster.AgglomerativeClustering(10)
    ours, _ = race("LinkageClustering of the digits, by Ward's method", *models, digits)
    print(
        f"  Agreement with the true digits: {adjusted_rand_score(digit_labels, ours.labels_):.2f}."
    )


def density():
    X, moons = make_moons(10_000, noise=0.07, random_state=0)
    models = skunsup.DensityClustering(50), cluster.HDBSCAN(50, copy=True)
    ours, _ = race("DensityClustering of two simulated moons", *models, X)
    print(f"  Agreement with the true moons: {adjusted_rand_score(moons, ours.labels_):.2f}.")


def gaussian_mixture():
    X = skunsup.DeflationPCA(15).fit_transform(digits)
    models = (
        skunsup.MixtureClustering(10, random_state=0),
        mixture.GaussianMixture(10, random_state=0),
    )
    ours, theirs = race("MixtureClustering of the digits' first 15 scores", *models, X)
    print(f"  Log-likelihood {ours.score(X):.2f}; scikit-learn {theirs.score(X):.2f}.")


def tsne():
    models = skunsup.TSNEEmbedding(random_state=0), manifold.TSNE(random_state=0)
    ours, _ = race("TSNEEmbedding of 600 digits", *models, digits[:600])
    print(f"  Trustworthiness {manifold.trustworthiness(digits[:600], ours.embedding_):.3f}.")


def automatic():
    print("\nThe automatic choice of the number of clusters and the linkage")
    for name, (X, truth) in {
        "Two simulated moons": make_moons(1000, noise=0.07, random_state=0),
        "The digits": (digits, digit_labels),
        "Uniform noise": (np.random.default_rng(0).random((1000, 5)), np.zeros(1000)),
    }.items():
        model = skunsup.LinkageClustering("auto", linkage="auto").fit(X)
        agreement = adjusted_rand_score(truth, model.labels_)
        print(
            f"  {name}: {model.n_clusters_} by {model.linkage_} linkage; agreement {agreement:.2f}."
        )


def nmf():
    models = skunsup.NNMF(16, random_state=0), decomposition.NMF(16, random_state=0)
    ours, theirs = race("NNMF of the digits into 16 strokes", *models, digits)
    print(f"  Error {ours.reconstruction_err_:.1f}; scikit-learn {theirs.reconstruction_err_:.1f}.")


def dictionary():
    X = (digits - digits.mean(axis=0)) / 16
    ours, _ = race(
        "SparseDictionary of the digits, with 64 atoms",
        skunsup.SparseDictionary(64, alpha=0.3, random_state=0),
        decomposition.MiniBatchDictionaryLearning(64, alpha=0.3, max_iter=5, random_state=0),
        X,
    )
    codes = ours.transform(X)
    kept = 1 - np.square(X - ours.inverse_transform(codes)).sum() / np.square(X).sum()
    print(
        f"  {np.count_nonzero(codes) / len(X):.1f} atoms a digit keep {kept:.0%} of the variance."
    )


def ica():
    rng, t = np.random.default_rng(0), np.linspace(0, 200, 50_000)
    sources = np.c_[np.sin(2 * t), sawtooth(3 * t), rng.laplace(size=(len(t), 6))]
    X = sources @ rng.standard_normal((8, 8))
    models = skunsup.FastICAEstimator(random_state=0), decomposition.FastICA(random_state=0)
    ours, _ = race("FastICAEstimator of 8 simulated signals, mixed", *models, X)
    matches = abs(np.corrcoef(sources.T, ours.transform(X).T)[:8, 8:]).max(axis=1)
    print(f"  Every source is recovered, with a correlation of at least {matches.min():.3f}.")


def search():
    X, cultivars = load_wine(return_X_y=True)
    grid = {"tree__n_clusters": range(2, 9), "tree__linkage": ["ward", "average", "complete"]}
    folds = KFold(shuffle=True, random_state=0)

    def searched(reduce, tree, scoring=None):
        steps = [("scale", StandardScaler()), ("pca", reduce), ("tree", tree)]
        return GridSearchCV(Pipeline(steps), grid, cv=folds, scoring=scoring)

    def silhouette(pipeline, held_out):
        """scikit-learn's tree cannot place new rows, so it has to cluster them afresh."""
        reduced = pipeline[:-1].transform(held_out)
        return silhouette_score(reduced, pipeline[-1].fit_predict(reduced))

    ours, _ = race(
        "A search over K and linkage: scaling, PCA and clustering of 178 wines",
        searched(skunsup.DeflationPCA(2), skunsup.LinkageClustering()),
        searched(decomposition.PCA(2), cluster.AgglomerativeClustering(), silhouette),
        X,
    )
    best = ours.best_estimator_[-1]
    print(f"  With no labels, it chose {best.n_clusters} clusters and {best.linkage} linkage.")
    print(f"  Agreement with the 3 cultivars: {adjusted_rand_score(cultivars, best.labels_):.2f}.")


if __name__ == "__main__":
    print("The first run compiles each estimator, which takes a few seconds.")
    clusterers = kmeans, linkage, density, gaussian_mixture
    for job in pca, *clusterers, nmf, dictionary, ica, tsne, automatic, search:
        job()
