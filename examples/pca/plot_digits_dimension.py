"""
How many dimensions do the digits have?
=======================================

Each handwritten digit is 64 pixels, but neighbouring pixels move together.

**What to look for.** The scree plot has no sharp elbow: 21 components hold 90% of the variance,
and the rest fade slowly. The first two hold only 29%. That is enough to set 0, 4 and 6 apart,
while 5 and 8 lie on top of the others. In the bottom row, a 5 takes shape with five components,
and after that gains only detail.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from skunsup import DeflationPCA
from skunsup.plot import EmbeddingDisplay, ScreeDisplay

X, y = load_digits(return_X_y=True)
pca = DeflationPCA().fit(X)
enough = DeflationPCA(0.9).fit(X).n_components_

figure = plt.figure(figsize=(10, 6.2), layout="constrained")
top, bottom = figure.subfigures(2, 1, height_ratios=[3, 1])
left, right = top.subplots(1, 2)
ScreeDisplay.from_estimator(pca, ax=left)
left.axvline(enough, color="grey", linestyle=":")
left.set_title(f"{enough} components hold 90%")
EmbeddingDisplay.from_estimator(pca, X, ax=right, labels=y)
right.set_title(f"Two hold {pca.explained_variance_ratio_[:2].sum():.0%}")

for ax, size in zip(bottom.subplots(1, 7), [1, 2, 5, 10, enough, 40, 64], strict=True):
    smaller = DeflationPCA(size).fit(X)
    rebuilt = smaller.inverse_transform(smaller.transform(X[[15]]))
    ax.imshow(rebuilt.reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
    ax.set(xticks=[], yticks=[], xlabel=f"{size} kept")
plt.show()
