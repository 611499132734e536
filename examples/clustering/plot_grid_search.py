"""
Which number of clusters, and which linkage?
============================================

With ``"auto"`` the fit chooses both. The data is two rings, two round groups and three stray rows.

**What to look for.** Read the whole curves, not only the winner. The linkages that follow shapes
agree on four clusters. Ward's cuts the rings into pieces, and never scores as high. Filled
markers are the candidates that the data cannot tell from the best.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_circles

from skunsup import LinkageClustering
from skunsup.plot import EmbeddingDisplay, SelectionDisplay

rings, _ = make_circles(700, noise=0.05, factor=0.4, random_state=0)
blobs, _ = make_blobs(300, centers=[[2.2, 0.7], [2.2, -0.7]], cluster_std=0.18, random_state=0)
X = np.vstack([rings, blobs, [[-1.8, 1.6], [3.6, 1.5], [1, -1.9]]])

model = LinkageClustering("auto", linkage="auto").fit(X)

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
SelectionDisplay.from_estimator(model, ax=left)
EmbeddingDisplay.from_estimator(model, X, ax=right)
plt.show()
