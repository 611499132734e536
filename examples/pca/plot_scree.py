"""
What does a scree plot say about a cloud's shape?
=================================================

A pancake is wide in two directions and a cigar in one. The top row shows them in three
dimensions. We add noise to make ten columns, and turn them at random before PCA sees them.

**What to look for.** The pancake has two large shares and the cigar one. After them the curve
drops to a flat floor, which is the noise. The number of components before the floor is the
dimension of the cloud, however it is turned.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import ortho_group

from skunsup import DeflationPCA
from skunsup.plot import ScreeDisplay

rng = np.random.default_rng(0)
rotation = ortho_group.rvs(10, random_state=0)
spreads = {"Pancake": [3, 2.6] + [0.3] * 8, "Cigar": [4] + [0.3] * 9}

figure = plt.figure(figsize=(9, 6.5), layout="constrained")
for column, (name, spread) in enumerate(spreads.items()):
    cloud = rng.normal(size=(800, 10)) * spread
    view = figure.add_subplot(2, 2, 1 + column, projection="3d")
    view.scatter(*cloud[:, :3].T, s=4)
    view.set(title=name, xlim=(-9, 9), ylim=(-9, 9), zlim=(-9, 9))
    view.tick_params(label1On=False)

    pca = DeflationPCA().fit(cloud @ rotation)
    ScreeDisplay.from_estimator(pca, ax=figure.add_subplot(2, 2, 3 + column))
plt.show()
