"""
What does t-SNE show that PCA does not?
=======================================

Both draw the 64 pixels of handwritten digits in two dimensions, without seeing the labels. We fit
them to most of the digits, and then place 150 new ones in the finished maps.

**What to look for.** PCA keeps the widest directions, and most digits overlap. t-SNE keeps each row
beside its neighbours, and the digits form islands. The new rows, ringed in black, nearly all land
on the island of their own colour. Do not read the islands' sizes, or the distances between them:
t-SNE keeps neither.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from skunsup import DeflationPCA, TSNEEmbedding
from skunsup.plot import EmbeddingDisplay

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), test_size=150, random_state=0)
models = {"PCA": DeflationPCA(2), "t-SNE": TSNEEmbedding(random_state=0)}

figure, axes = plt.subplots(1, 2, figsize=(12, 5.5), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    display = EmbeddingDisplay.from_estimator(model.fit(X), X, ax=ax, labels=y)
    placed = model.transform(X_new)
    colours = dict(zip(y, display.scatter_.get_facecolors(), strict=True))
    ax.scatter(*placed.T, s=22, color=[colours[digit] for digit in y_new], edgecolor="black")
    share = KNeighborsClassifier().fit(display.embedding, y).score(placed, y_new)
    ax.set_title(f"{name}: {share:.0%} of new rows land among their own digit")
plt.show()
