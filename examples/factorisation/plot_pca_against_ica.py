"""
Why ICA, and not PCA, to unmix signals?
=======================================

Three microphones each hear another blend of three sources. PCA finds directions that are
uncorrelated, but so is any rotation of the whitened signals. ICA picks the rotation in which they
are least Gaussian, and so most nearly independent.

**What to look for.** The principal components are still blends. ICA returns the sine, the square
wave and the sawtooth. It cannot know their order, sign or size, so one may be upside down.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

from skunsup import DeflationPCA, FastICAEstimator
from skunsup.plot import SignalsDisplay

RATE = 200
time = np.arange(20 * RATE) / RATE
sources = np.column_stack(
    [np.sin(5 * time), signal.square(3.3 * time), signal.sawtooth(7.7 * time)]
)
sources += np.random.default_rng(0).normal(0, 0.03, sources.shape)
X = sources @ np.array([[1, 0.6, 1.4], [0.7, 1, 0.5], [0.9, 1.8, 0.6]])

figure, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
shown = {"Sources": (sources, ["Sine", "Square", "Sawtooth"]), "Microphones": (X, [*"ABC"])}
for ax, (title, (signals, names)) in zip(axes[0], shown.items(), strict=True):
    SignalsDisplay(signals, names=names, sampling_rate=RATE).plot(ax, window=(0, 6))
    ax.set_title(title)
models = {"PCA": DeflationPCA(), "ICA": FastICAEstimator(random_state=0)}
for ax, (title, model) in zip(axes[1], models.items(), strict=True):
    SignalsDisplay.from_estimator(model.fit(X), X, ax=ax, sampling_rate=RATE, window=(0, 6))
    ax.set_title(title)
plt.show()
