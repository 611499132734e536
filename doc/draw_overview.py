"""Draw the picture on the front page and in the README."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from skunsup import DeflationPCA, LinkageClustering, TSNEEmbedding
from skunsup.datasets import load_usarrests
from skunsup.plot import BiplotDisplay, DendrogramDisplay, EmbeddingDisplay

arrests, (digits, labels) = load_usarrests(as_frame=True).data, load_digits(return_X_y=True)
scaled = (arrests - arrests.mean()) / arrests.std()
tree = LinkageClustering(4, linkage="complete").fit(scaled)

figure, axes = plt.subplot_mosaic(
    "AB;CC", figsize=(11, 8), height_ratios=[5, 3], layout="constrained"
)
BiplotDisplay.from_estimator(
    DeflationPCA().fit(scaled), scaled, ax=axes["A"], labels=tree.labels_, row_names=False
)
EmbeddingDisplay.from_estimator(
    TSNEEmbedding(random_state=0).fit(digits), digits, ax=axes["B"], labels=labels
)
DendrogramDisplay.from_estimator(tree, scaled, ax=axes["C"])
axes["A"].set_title("PCA of arrests in the US states")
axes["B"].set_title("t-SNE of handwritten digits")
axes["C"].set_title("The states under complete linkage, cut into four clusters")
if __name__ == "__main__":  # The tests import this file.
    figure.savefig(Path(__file__).parent / "_static" / "overview.png", dpi=100)
