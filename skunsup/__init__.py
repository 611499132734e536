"""Fast, exact unsupervised learning for scikit-learn."""

from skunsup._ica.estimator import FastICAEstimator
from skunsup._kmeans.estimator import LloydKMeans

__all__ = [
    "FastICAEstimator",
    "LloydKMeans",
]
