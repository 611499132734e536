"""Fast, exact unsupervised learning for scikit-learn."""

from skunsup._kmeans.estimator import LloydKMeans

__all__ = [
    "LloydKMeans",
]
