"""
How does k-means find its clusters?
===================================

The textbook start deals the rows out at random. Lloyd's algorithm then repeats two moves: put each
centre at the mean of its rows, and give each row to its nearest centre.

**What to look for.** The first centres (crosses) all lie near the middle, since each is the mean of
a random third of the rows. Their small differences are enough to cut the plane into sectors, and a
few steps later they have settled. The inertia, which is the sum of squared distances to the
centres, falls until no row moves.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from skunsup import LloydKMeans
from skunsup.plot import EmbeddingDisplay

X, _ = make_blobs(240, centers=[[0, 0], [5, 1], [2, 5]], cluster_std=1.1, random_state=0)
labels = np.random.default_rng(3).integers(3, size=len(X))

figure, axes = plt.subplots(2, 3, figsize=(9.5, 6), layout="constrained")
for step, ax in enumerate(axes.flat):
    centres = np.array([X[labels == k].mean(axis=0) for k in range(3)])
    if step > 0:
        labels = np.linalg.norm(X[:, None] - centres, axis=2).argmin(axis=1)
    inertia = np.sum((X - centres[labels]) ** 2)
    title = f"Step {step}" if step else "Random partition"
    if ax is axes[-1, -1]:
        kmeans = LloydKMeans(3, init=centres).fit(X)
        labels, centres, inertia = kmeans.labels_, kmeans.cluster_centers_, kmeans.inertia_
        title = "Converged"
    EmbeddingDisplay(X, labels=labels).plot(ax, s=12)
    ax.scatter(*centres.T, marker="X", s=110, color="black", edgecolor="white")
    ax.set(title=f"{title}: inertia {inertia:.0f}", xticks=[], yticks=[])
    ax.get_legend().remove()
plt.show()
