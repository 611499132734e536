"""
How does the linkage shape the tree?
====================================

The linkage says how far apart two clusters are. Here SciPy's seven build a tree of the same 50 US
states, from their scaled arrest rates, and each tree is cut into four clusters.

**What to look for.** Ward and complete linkage give balanced trees, whose cuts are four groups of
useful size. Single linkage adds states to a growing chain, so its cut leaves 46 of them in one
cluster. Centroid and median linkage can merge lower than an earlier merge. In the median tree that
happens at the cut, so no line can show it, and only the colours do.
"""

import matplotlib.pyplot as plt
from sklearn.preprocessing import scale

from skunsup import LinkageClustering
from skunsup.datasets import load_usarrests
from skunsup.plot import DendrogramDisplay

arrests = load_usarrests(as_frame=True).data
X = scale(arrests)

figure, axes = plt.subplot_mosaic(
    [["ward"] * 3, ["complete", "average", "weighted"], ["single", "centroid", "median"]],
    figsize=(10, 8.5),
    layout="constrained",
)
for linkage, ax in axes.items():
    model = LinkageClustering(4, linkage=linkage).fit(X)
    DendrogramDisplay.from_estimator(model, arrests, ax=ax)
    ax.set_title(linkage.capitalize())
    ax.get_legend().remove()
    if linkage != "ward":
        ax.set_xticks([])
plt.show()
