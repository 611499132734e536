"""
Do two networks learn the same layers?
======================================

Two networks trained from different starts cannot be compared neuron by neuron, because each may
hold the same information in other directions. SVCCA (Raghu et al., 2017) keeps each layer's
leading principal components, and averages the canonical correlations between the two sets. We keep
ten of each, since a layer with more would match anything better. With whitened scores, the
correlations are the singular values of the cross-covariance.

**What to look for.** The two trained networks are much alike, most of all in their first layers
and in their last. Against an untrained network every figure is lower. It is still far from zero,
because any layer carries much of its input: always compare with such a baseline.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from skunsup import DeflationPCA

X, y = load_digits(return_X_y=True)
X = X / 16


def whitened_layers(seed, n_epochs, learning_rate=0.01):
    network = MLPClassifier((48, 48, 48), learning_rate_init=learning_rate, random_state=seed)
    for _ in range(n_epochs):
        network.partial_fit(X, y, classes=range(10))
    layers, activations = [], X
    for weights, biases in zip(network.coefs_[:-1], network.intercepts_, strict=False):
        activations = np.maximum(activations @ weights + biases, 0)
        layers.append(DeflationPCA(10, whiten=True).fit_transform(activations))
    return layers


def svcca(a, b):
    return np.linalg.svd(a.T @ b / (len(a) - 1), compute_uv=False).mean()


first = whitened_layers(0, n_epochs=30)
others = {
    "Second network, trained": whitened_layers(1, n_epochs=30),
    "Second network, untrained": whitened_layers(1, n_epochs=1, learning_rate=1e-12),
}

figure, axes = plt.subplots(1, 2, figsize=(8, 3.8), sharey=True, layout="constrained")
names = ["Layer 1", "Layer 2", "Layer 3"]
for ax, (name, second) in zip(axes, others.items(), strict=True):
    similarity = np.array([[svcca(a, b) for b in second] for a in first])
    image = ax.imshow(similarity, cmap="Blues", vmin=0.4, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(similarity):
        colour = "white" if value > 0.75 else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    ax.set(xticks=range(3), xticklabels=names, yticks=range(3), yticklabels=names, xlabel=name)
axes[0].set_ylabel("First network, trained")
figure.colorbar(image, label="Mean canonical correlation")
plt.show()
