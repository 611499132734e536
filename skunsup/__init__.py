"""Fast, exact unsupervised learning for scikit-learn."""

from skunsup._density.estimator import DensityClustering
from skunsup._dictionary.estimator import SparseDictionary
from skunsup._ica.estimator import FastICAEstimator
from skunsup._kmeans.estimator import LloydKMeans
from skunsup._linkage.estimator import LinkageClustering
from skunsup._mixture.estimator import MixtureClustering
from skunsup._nmf.estimator import NNMF
from skunsup._pca.estimator import DeflationPCA
from skunsup._tsne.estimator import TSNEEmbedding

__all__ = [
    "NNMF",
    "DeflationPCA",
    "DensityClustering",
    "FastICAEstimator",
    "LinkageClustering",
    "LloydKMeans",
    "MixtureClustering",
    "SparseDictionary",
    "TSNEEmbedding",
]
