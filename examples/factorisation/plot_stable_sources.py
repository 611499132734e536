"""
Which sources are real?
=======================

A grid of 25 sensors records four spiky sources, each from its own place, on top of Gaussian noise.
ICA is asked for eight.

**What to look for.** Four sources come back in every run, and their maps show the four places. The
other four are noise: they change with the start and the rows, and their maps have no shape.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from skunsup import FastICAEstimator
from skunsup.model_selection import component_stability
from skunsup.plot import ComponentsDisplay

rng = np.random.default_rng(0)
sensors = np.mgrid[:5, :5].reshape(2, -1).T
places = [(0.5, 1), (3, 0.5), (1, 3.5), (3.5, 3)]
mixing = np.exp(-cdist(places, sensors, "sqeuclidean") / 2)
X = rng.laplace(size=(4000, 4)) @ mixing + 0.3 * rng.normal(size=(4000, 25))

result = component_stability(FastICAEstimator(8), X, random_state=0)
names = [f"Stability {stability:.2f}" for stability in result.stability]
ComponentsDisplay.from_estimator(result.estimator, names=names, positions=sensors)
plt.show()
