"""
Are there clusters at all?
==========================

k-means cuts one skewed cloud into tidy pieces as readily as it finds real groups. The gap statistic
asks whether the pieces are tighter than they would be in a like table with no groups.

**What to look for.** Both scatters look clustered once they are coloured. For the cloud the gap
stays near zero, and the answer is one cluster, which means none. For the real groups it jumps at
three, by many times its error bars.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from skunsup import LloydKMeans
from skunsup.plot import EmbeddingDisplay, GapDisplay

tables = {
    "One skewed cloud": np.random.default_rng(0).gamma(2, size=(300, 2)) * [1.5, 1],
    "Three groups": make_blobs(300, centers=[[0, 0], [9, 1], [3, 5]], random_state=0)[0],
}

figure, axes = plt.subplots(2, 2, figsize=(9, 6.2), layout="constrained")
axes[1, 1].sharey(axes[1, 0])
for (top, bottom), (name, X) in zip(axes.T, tables.items(), strict=True):
    EmbeddingDisplay.from_estimator(LloydKMeans(3, random_state=0).fit(X), X, ax=top)
    top.set_title(name)
    GapDisplay.from_estimator(LloydKMeans(), X, ax=bottom, n_clusters=range(1, 9), random_state=0)
plt.show()
