"""Each estimator's `transform` and `predict`, as ONNX nodes."""

import copy
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from skunsup import DeflationPCA, FastICAEstimator, LloydKMeans, MixtureClustering
from skunsup.onnx._graph import Graph

_MOST_TABULATED = 4096  # Centres. The table of their distances then takes 128 MB.


class Results(NamedTuple):
    """The names of the tensors that hold what these methods give."""

    transform: str
    predict: str | None = None
    score_samples: str | None = None


def pca(graph: Graph, X: str, model: DeflationPCA) -> Results:
    """`transform` is (x - mean_) @ M, so about a mean of 0 it maps the identity matrix to M."""
    centred = copy.copy(model)
    centred.mean_ = np.zeros(model.n_features_in_)
    centred.__dict__.pop("feature_names_in_", None)
    matrix = np.asarray(centred.transform(sparse.eye_array(model.n_features_in_, format="csr")))
    return _linear_map(graph, X, model._model().mean, matrix)


def ica(graph: Graph, X: str, model: FastICAEstimator) -> Results:
    return _linear_map(graph, X, model._mean(), model._components().T)


def kmeans(graph: Graph, X: str, model: LloydKMeans) -> Results:
    centres = model._centres().astype(float)
    if model.effective_metric_ == "cosine":
        rows, is_zero = _directions(graph, X)
        squares = graph.node("Where", is_zero, 2.0, _squared_distances(graph, rows, centres))
        distances = graph.node("Mul", squares, 0.5)  # 1 - u.v = |u - v|^2 / 2
    else:
        squares = _squared_distances(graph, X, centres)
        distances = graph.node("Sqrt", squares)
    prices = model._prices()
    costs = squares if prices is None else graph.node("Add", squares, prices)
    return Results(distances, graph.cheapest(costs))


def mixture(graph: Graph, X: str, model: MixtureClustering) -> Results:
    gaussians = model._gaussians()
    means, factors = np.asarray(model.means_, float), gaussians.factors
    if not gaussians.is_diagonal:
        factors = np.broadcast_to(factors.swapaxes(1, 2), (len(means), *factors.shape[1:]))
    halves = graph.scan_centres(X, means, factors * math.sqrt(0.5))
    log_densities = graph.node("Sub", gaussians.log_norms(), halves)
    return Results(
        graph.node("Softmax", log_densities, axis=1),
        graph.cheapest(graph.node("Neg", log_densities)),
        graph.reduce_rows("ReduceLogSumExp", log_densities, keepdims=0),
    )


def _linear_map(graph: Graph, X: str, mean: NDArray, matrix: NDArray) -> Results:
    centred = graph.node("Sub", X, mean.astype(float))
    return Results(graph.node("MatMul", centred, matrix.astype(float)))


def _squared_distances(graph: Graph, X: str, centres: NDArray) -> str:
    """|x - c|^2 = |r|^2 - 2 r.(c - p) + |c - p|^2, where r = x - p and p is a centre near x.

    The usual formula has p = 0. It cancels where clusters lie far apart, so it only chooses p.
    """
    if len(centres) > _MOST_TABULATED:
        return graph.scan_centres(X, centres, np.ones((len(centres), 1)))
    origin = np.quantile(centres, 0.5, axis=0, method="lower")
    twice = 2 * (centres - origin).T
    products = graph.node("MatMul", graph.node("Sub", X, origin), twice)
    rough = graph.node("Sub", ((centres - origin) ** 2).sum(axis=1), products)
    near = graph.node("ArgMin", rough, axis=1, keepdims=0)

    r = graph.node("Sub", X, graph.node("Gather", centres, near))
    with_c = graph.node("MatMul", r, twice)
    with_p = graph.node("GatherElements", with_c, graph.node("Unsqueeze", near, [1]), axis=1)
    between = graph.node("Gather", squareform(pdist(centres, "sqeuclidean")), near)
    excess = graph.node("Sub", between, graph.node("Sub", with_c, with_p))
    return graph.node("Abs", graph.node("Add", graph.reduce_rows("ReduceSumSquare", r), excess))


def _directions(graph: Graph, X: str) -> tuple[str, str]:
    """The rows at unit length, and which have no length."""
    largest = graph.reduce_rows("ReduceMax", graph.node("Abs", X))
    rows = graph.node("Div", X, largest)  # So that no square underflows.
    lengths = graph.node("Sqrt", graph.reduce_rows("ReduceSumSquare", rows))
    return graph.node("Div", rows, lengths), graph.node("Equal", largest, 0.0)
