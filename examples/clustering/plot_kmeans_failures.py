"""
Where does k-means go wrong?
============================

k-means minimises squared distances to centres, so it looks for round groups of like spread. It
returns K clusters whether or not the data is like that.

**What to look for.** In the top row, three far outliers take a centre for themselves and two real
groups must share one; the moons are cut by a straight line; and the wide group loses its edges to
its tight neighbours. A better optimiser would not help, since these partitions have less inertia
than the true ones. The bottom row changes the model instead: density finds groups of any shape and
leaves the outliers out, and a mixture gives each group a spread of its own.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_moons

from skunsup import DensityClustering, LloydKMeans, MixtureClustering
from skunsup.plot import EmbeddingDisplay

groups, _ = make_blobs(150, centers=[[0, 0], [4, 0], [2, 5]], cluster_std=0.5, random_state=0)
outliers = np.vstack([groups, [[19, 12], [21, 9], [18, 15]]])
moons, _ = make_moons(300, noise=0.05, random_state=0)
densities, _ = make_blobs(
    450, centers=[[-5, 0], [0, 0], [5, 0]], cluster_std=[0.3, 1.8, 0.3], random_state=0
)
cases = [
    ("Outliers", outliers, 3, "DensityClustering, with noise in grey", DensityClustering(10)),
    ("Shapes", moons, 2, "DensityClustering", DensityClustering(10)),
    ("Densities", densities, 3, "MixtureClustering", MixtureClustering(3, random_state=0)),
]

figure, axes = plt.subplots(2, 3, figsize=(10, 5.6), layout="constrained")
for (top, bottom), (name, X, k, remedy, model) in zip(axes.T, cases, strict=True):
    EmbeddingDisplay.from_estimator(LloydKMeans(k, random_state=0).fit(X), X, ax=top, s=10)
    top.set_title(f"{name}: k-means")
    EmbeddingDisplay.from_estimator(model.fit(X), X, ax=bottom, s=10)
    bottom.set_title(remedy)
for ax in axes.flat:
    ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
    ax.get_legend().remove()
plt.show()
