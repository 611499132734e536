"""How well each way of choosing the clusters agrees with reference labels.

python -m benchmarks.choosing [pattern] [--battery NAME] [--seed N] [--each]
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import pairwise_distances_argmin, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold

from skunsup import LinkageClustering, LloydKMeans, MixtureClustering
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.index import Index

from .labelled import all_tables

SIZES = [*range(1, 21), 22, 25, 28, 31, 35, 40, 45, 50]
LINKAGES = ["ward", "average", "complete", "single"]


def sizes_for(X: NDArray) -> list[int]:
    return [size for size in SIZES if size <= len(X) // 2]


def search(models: list[BaseEstimator], X: NDArray) -> NDArray:
    """What `GridSearchCV` picks on shuffled folds. To be quick, candidates share graphs."""
    sizes = sizes_for(X)
    scores = np.zeros((len(models), len(sizes)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        index = Index(LocalRows(X[test]), Metric("euclidean", {}))
        new = index.sample.table
        nearest = pairwise_distances_argmin(new, X[train])
        for totals, model in zip(scores, models, strict=True):
            if isinstance(model, LinkageClustering):
                labels = [cut[nearest] for cut in map(model.fit(X[train]).cut, sizes)]
            else:
                labels = [model.set_params(n_clusters=k).fit(X[train]).predict(new) for k in sizes]
            totals += [index.score(each) for each in labels]
    best, size = np.unravel_index(scores.argmax(), scores.shape)
    return clone(models[best]).set_params(n_clusters=sizes[size]).fit_predict(X)


def by_silhouette(X: NDArray) -> NDArray:
    candidates = (KMeans(size, random_state=0).fit_predict(X) for size in sizes_for(X)[1:])
    return max(candidates, key=partial(silhouette_score, X))


def by_bic(X: NDArray) -> NDArray:
    models = (GaussianMixture(size, random_state=0).fit(X) for size in sizes_for(X))
    return min(models, key=lambda model: model.bic(X)).predict(X)


CHOOSERS: dict[str, Callable[[NDArray], NDArray]] = {
    "auto linkage": lambda X: LinkageClustering("auto", linkage="auto").fit_predict(X),
    "auto Ward": lambda X: LinkageClustering("auto").fit_predict(X),
    "auto k-means": lambda X: LloydKMeans("auto", random_state=0).fit_predict(X),
    "auto mixture": lambda X: MixtureClustering("auto", random_state=0).fit_predict(X),
    "search linkage": partial(search, [LinkageClustering(linkage=name) for name in LINKAGES]),
    "search k-means": partial(search, [LloydKMeans(random_state=0)]),
    "peer silhouette": by_silhouette,
    "peer BIC": by_bic,
    "peer HDBSCAN": lambda X: HDBSCAN(max(len(X) // 100, 5), copy=True).fit_predict(X),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="which choosers, as a regex")
    parser.add_argument("--battery", default="", help="which tables, as a regex")
    parser.add_argument("--seed", type=int, default=0, help="draws other rows and noise")
    parser.add_argument("--each", action="store_true", help="list every table's figure")
    options = parser.parse_args()
    tables = [t for t in all_tables(options.seed) if re.search(options.battery, t.battery)]
    warnings.simplefilter("ignore")
    for name in filter(re.compile(options.pattern).search, CHOOSERS):
        start, figures = time.process_time(), {table.battery: [] for table in tables}
        for table in tables:
            labels = CHOOSERS[name](table.X)
            figures[table.battery].append(figure := table.agreement(labels))
            if options.each:
                print(f"  {table.name:28} {figure:5.2f}  K={labels.max() + 1}")
        cells = [
            f"{battery} {sum(found):.0f} of {len(found)}"
            if "none" in battery
            else f"{battery} {np.mean(found):.3f}"
            for battery, found in figures.items()
        ]
        print(f"{name:16} {', '.join(cells)}; {time.process_time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
