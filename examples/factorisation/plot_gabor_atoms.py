"""
What are photographs made of?
=============================

We cut small patches from a photograph and ask for 100 atoms, such that each patch is the sum of a
few. First the patches are whitened, so that broad shading does not outweigh detail.

**What to look for.** PCA's components fill the whole patch with ever finer waves. Most atoms of the
sparse dictionary are instead short bars and edges, each with a place and an orientation. They
resemble Gabor functions, and the receptive fields of cells in the visual cortex (Olshausen and
Field, 1996).

The photograph ships with scikit-learn, and is from https://www.flickr.com/photos/vultilion/
(CC BY 2.0).
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.pipeline import make_pipeline

from skunsup import DeflationPCA, SparseDictionary
from skunsup.plot import ComponentsDisplay

photograph = load_sample_image("flower.jpg").mean(axis=2, dtype="float32") / 255
photograph = photograph[70:390, 150:480]
patches = extract_patches_2d(photograph, (12, 12), max_patches=30_000, random_state=0)
X = patches.reshape(len(patches), -1)
X -= X.mean(axis=1, keepdims=True)

model = make_pipeline(DeflationPCA(64, whiten=True), SparseDictionary(100, random_state=0)).fit(X)

figure, axes = plt.subplots(1, 3, figsize=(12, 4.3), layout="constrained")
axes[0].imshow(photograph, cmap="gray")
axes[0].set_axis_off()
ComponentsDisplay.from_estimator(model[0], ax=axes[1], image_shape=(12, 12))
ComponentsDisplay.from_estimator(model, ax=axes[2], image_shape=(12, 12))
for ax, title in zip(axes, ["Photograph", "Principal components", "Sparse atoms"], strict=True):
    ax.set_title(title)
plt.show()
