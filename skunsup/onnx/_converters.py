"""Each estimator's `transform` and `predict`, as ONNX nodes."""

import copy
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup import DeflationPCA, FastICAEstimator, LloydKMeans, MixtureClustering
from skunsup.onnx._graph import Graph


class Results(NamedTuple):
    """The names of the tensors that hold what these methods give."""

    transform: str
    predict: str | None = None
    score_samples: str | None = None


def pca(graph: Graph, X: str, model: DeflationPCA) -> Results:
    """`transform` is (x - mean_) @ M, so about a mean of 0 it maps the identity matrix to M."""
    centred = copy.copy(model)
    centred.mean_ = np.zeros(model.n_features_in_)
    vars(centred).pop("feature_names_in_", None)
    vars(centred).pop("_sklearn_output_config", None)
    matrix = np.asarray(centred.transform(sparse.eye_array(model.n_features_in_, format="csr")))
    return _linear_map(graph, X, model._model().mean, matrix)


def ica(graph: Graph, X: str, model: FastICAEstimator) -> Results:
    return _linear_map(graph, X, model._mean(), model._components().T)


def kmeans(graph: Graph, X: str, model: LloydKMeans) -> Results:
    centres = model._centres().astype(float)
    if model.effective_metric_ == "cosine":
        return _spherical_kmeans(graph, X, centres)
    squares = graph.squared_distances(X, centres, np.ones((len(centres), 1)))
    return Results(graph.node("Sqrt", squares), graph.cheapest(squares))


def mixture(graph: Graph, X: str, model: MixtureClustering) -> Results:
    gaussians = model._gaussians()
    means, factors = np.asarray(model.means_, float), gaussians.factors
    if not gaussians.is_diagonal:
        factors = np.broadcast_to(factors.swapaxes(1, 2), (len(means), *factors.shape[1:]))
    halves = graph.squared_distances(X, means, factors * math.sqrt(0.5))
    log_densities = graph.node("Sub", gaussians.log_norms(), halves)
    return Results(
        graph.node("Softmax", log_densities, axis=1),
        graph.cheapest(graph.node("Neg", log_densities)),
        graph.reduce_rows("ReduceLogSumExp", log_densities, keepdims=0),
    )


def _linear_map(graph: Graph, X: str, mean: NDArray, matrix: NDArray) -> Results:
    centred = graph.node("Sub", X, mean.astype(float))
    return Results(graph.node("MatMul", centred, matrix.astype(float)))


def _spherical_kmeans(graph: Graph, X: str, centres: NDArray) -> Results:
    """Between unit vectors, the cosine distance is half the squared distance."""
    largest = graph.reduce_rows("ReduceMax", graph.node("Abs", X))
    rows = graph.node("Div", X, largest)  # So that no square underflows.
    rows = graph.node("Div", rows, graph.node("Sqrt", graph.reduce_rows("ReduceSumSquare", rows)))
    squares = graph.squared_distances(rows, centres, np.ones((len(centres), 1)))
    is_zero = graph.node("Equal", largest, 0.0)
    distances = graph.node("Where", is_zero, 1.0, graph.node("Mul", squares, 0.5))
    return Results(distances, graph.cheapest(distances))
