"""
Which number of clusters, and which linkage?
============================================

Our clusterers score held-out rows, so a plain grid search can choose among them. The data is five
groups and three stray rows. It is sorted by group, so the folds must be shuffled.

**What to look for.** Read the whole curves, not only the winner. Ward reaches a plateau at five,
and what it adds after that are clusters of one stray row: so there are five groups. The other
linkages first spend clusters on the strays, and peak only at seven or eight. Their early splits,
of a stray row against all the rest, rightly score near zero.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, KFold

from skunsup import LinkageClustering
from skunsup.plot import EmbeddingDisplay

centres = [[0, 0], [7, 0], [0, 7], [7, 7], [13, 3]]
X, _ = make_blobs(400, centers=centres, cluster_std=0.8, shuffle=False, random_state=0)
X = np.vstack([X, [[-9, 15], [22, 14], [4, -12]]])

sizes, linkages = range(1, 13), ["ward", "complete", "average", "single"]
search = GridSearchCV(
    LinkageClustering(),
    {"linkage": linkages, "n_clusters": sizes},
    cv=KFold(5, shuffle=True, random_state=0),
).fit(X)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
curves = search.cv_results_["mean_test_score"].reshape(len(linkages), len(sizes))
colours = ["#0072B2", "#E69F00", "#009E73", "#CC79A7"]
for linkage, curve, marker, colour in zip(linkages, curves, "os^x", colours, strict=True):
    left.plot(sizes, curve, marker=marker, markersize=4, color=colour, label=linkage)
left.set(xlabel="Number of clusters", ylabel="Score on held-out rows", xticks=sizes)
left.legend(frameon=False)
EmbeddingDisplay.from_estimator(search, X, ax=right)
right.set_title("The winner: {linkage} linkage, K = {n_clusters}".format(**search.best_params_))
plt.show()
