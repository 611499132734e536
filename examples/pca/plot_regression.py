"""
Does PCA help a regression with many correlated columns?
========================================================

We simulate 100 spectra of 70 wavelengths, each a noisy mixture of five substances, and predict the
amount of one. With almost as many columns as rows, least squares fits the noise. Principal
component regression gives it the leading scores instead.

**What to look for.** The error on held-out rows drops until five components, one for each
substance, and then climbs back to that of plain least squares. The training error only ever falls,
so it cannot choose. PCA does not look at the target: it helps here because the signal lies in the
directions of most variance.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ValidationCurveDisplay
from sklearn.pipeline import make_pipeline

from skunsup import DeflationPCA

rng = np.random.default_rng(0)
peaks = np.exp(-(((np.arange(70) - np.c_[[12, 24, 35, 46, 58]]) / 7) ** 2))
amounts = rng.normal(size=(100, 5))
X = amounts @ peaks + rng.normal(0, 0.3, (100, 70))
y = amounts[:, 2] + rng.normal(0, 0.2, 100)

figure, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
ValidationCurveDisplay.from_estimator(
    make_pipeline(DeflationPCA(), LinearRegression()),
    X,
    y,
    param_name="deflationpca__n_components",
    param_range=[*range(1, 10), *range(10, 71, 5)],
    scoring="neg_root_mean_squared_error",
    negate_score=True,
    score_name="Root mean squared error",
    ax=ax,
)
ax.set(xscale="linear", xlabel="Components kept (70 is plain least squares)", ylim=(0, None))
plt.show()
