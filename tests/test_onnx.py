"""Exported graphs, run in onnxruntime, against the estimators' own methods."""

import importlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from skunsup import DeflationPCA, FastICAEstimator, LloydKMeans, MixtureClustering

# skl2onnx 1.20 does not import with scikit-learn 1.10.
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
onnxruntime = pytest.importorskip("onnxruntime")
onnx = importlib.import_module("onnx")
importlib.import_module("skunsup.onnx")

MODELS = [
    DeflationPCA(3),
    DeflationPCA(3, scale=True),
    DeflationPCA(3, whiten=True),
    DeflationPCA(scale=True, whiten=True),
    DeflationPCA(3, center=False),
    DeflationPCA(3, center=False, scale=True, whiten=True),
    DeflationPCA(3, rotation="varimax"),
    DeflationPCA(3, rotation="varimax", scale=True, whiten=True),
    FastICAEstimator(3),
    FastICAEstimator(3, whiten="arbitrary-variance"),
    LloydKMeans(3),
    LloydKMeans(3, metric="cosine"),
    LloydKMeans(4, max_size=80),
    LloydKMeans(4, metric="cosine", min_size=70),
    *(MixtureClustering(3, covariance_type=kind) for kind in ("full", "tied", "diag", "spherical")),
]
ONE_OF_EACH = [DeflationPCA(2), FastICAEstimator(2), LloydKMeans(3), MixtureClustering(3)]
UNITS = {
    "plain": (1, 0),
    "offset": (1, 1e5),
    "distant units": (np.logspace(-3, 3, 5), np.logspace(-3, 3, 5) * 100),
    "tiny": (1e-20, 0),
}


def table(n_rows=300, seed=0):
    """Three groups that overlap."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(5) + 0.3 * np.eye(5, k=1)
    return rng.laplace(size=(n_rows, 5)) @ mixing + 4 * np.eye(3, 5)[np.arange(n_rows) % 3]


def fit(model, X):
    return clone(model).set_params(random_state=0).fit(X)


def serve(model, X, **options):
    graph = skl2onnx.to_onnx(model, X[:1], **options)
    onnx.checker.check_model(graph, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
    feed = {name: X[[name]].to_numpy() for name in X} if hasattr(X, "columns") else {"X": X}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_close(found, expected, roundings=300):
    """To so many rounding errors of each column's largest entry."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    size = np.maximum(abs(expected).max(axis=0), np.finfo(expected.dtype).tiny)
    error = roundings * np.finfo(found.dtype).eps
    assert_allclose(found / size, expected / size, rtol=0, atol=error)


def assert_serves(model, X, roundings=300, **options):
    *labels, transformed = serve(model, X, **options).values()
    assert_close(transformed, np.asarray(model.transform(X)), roundings)
    assert_array_equal(labels, [model.predict(X)] if hasattr(model, "predict") else [])


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_the_graph_gives_what_the_estimator_does(model, units, dtype):
    scale, offset = UNITS[units]
    X, new = ((table(seed=seed) * scale + offset).astype(dtype) for seed in (0, 1))
    # These models cannot subtract the offset, so their own results are only good to its rounding.
    keeps_offset = getattr(model, "metric", None) == "cosine" or not getattr(model, "center", True)
    assert_serves(fit(model, X), new, 1e5 if keeps_offset and units == "offset" else 300)


@pytest.mark.parametrize("model", ONE_OF_EACH, ids=str)
def test_the_rows_may_have_another_type_than_the_fit(model):
    X = table() + 1000
    assert_serves(fit(model, X), X.astype(np.float32))
    assert_serves(fit(model, X.astype(np.float32)), X)
    assert_serves(fit(model, X), X.astype(np.int64))


def test_tight_clusters_far_apart_are_told_apart():
    X = np.vstack([table(), table() + 1e9])
    kmeans = fit(LloydKMeans(6), X)
    assert_serves(kmeans, X)
    # A row's own rounding error is 1e-7.
    assert_allclose(serve(kmeans, X)["scores"], cdist(X, kmeans.cluster_centers_), atol=1e-5)
    # The estimator subtracts one mean from all the rows, and so rounds them once more.
    assert_serves(fit(MixtureClustering(6, reg_covar=0), X), X, roundings=1e10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_size_bounds_change_the_label_and_not_the_distances(metric):
    X = table()
    label, scores = serve(fit(LloydKMeans(4, metric=metric, max_size=75), X), X).values()
    assert (label != scores.argmin(axis=1)).sum() > 10
    assert_allclose(np.bincount(label), 75, atol=3)


@pytest.mark.parametrize("max_size", [None, 75])
def test_a_tiny_row_has_a_direction_and_a_row_of_zeros_has_none(max_size):
    model = fit(LloydKMeans(4, metric="cosine", max_size=max_size), table())
    assert_serves(model, np.vstack([np.zeros(5), table(5), table(5) * 1e-200]))


@pytest.mark.parametrize("n_clusters", [1, 30, 4097])
def test_a_tie_goes_to_the_first_centre(rng, n_clusters):
    X, centres = (rng.integers(4, size=(n, 5)) + 1e6 for n in (100, n_clusters))
    model = fit(LloydKMeans(1), X)
    model.cluster_centers_ = centres
    label, scores = serve(model, X).values()
    assert_array_equal(label, cdist(X, centres).argmin(axis=1))
    assert_allclose(scores, cdist(X, centres), rtol=1e-15)


def test_constant_columns_and_null_components():
    X = np.column_stack([table(), table()[:, 0], np.ones(300)])
    assert_serves(fit(DeflationPCA(scale=True, whiten=True), X), X)


def test_batches_and_assigned_attributes_are_exported():
    X = table()
    assert_serves(DeflationPCA(2).partial_fit(X[:100]).partial_fit(X[100:]), X)
    ica, kmeans = fit(FastICAEstimator(2), X), fit(LloydKMeans(3), X)
    ica.mean_, kmeans.cluster_centers_ = 0, np.eye(4, 5, dtype=int)
    assert_serves(ica, X)
    assert_serves(kmeans, X)


@pytest.mark.parametrize("first", ONE_OF_EACH, ids=str)
def test_a_later_step_gets_transform(first, dtype):
    X, y = table().astype(dtype), np.arange(300) % 3
    first = clone(first).set_params(random_state=0)
    assert_serves(make_pipeline(StandardScaler(), first, LloydKMeans(3, random_state=0)).fit(X), X)
    model = make_pipeline(first, LogisticRegression()).fit(X, y)
    outputs = serve(model, X, options={"zipmap": False})
    assert_array_equal(outputs["label"], model.predict(X))
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-5)


def test_unions_and_column_transformers_get_transform():
    X = pd.DataFrame(table(), columns=list("abcde"))
    branch = make_pipeline(DeflationPCA(2), LloydKMeans(3, random_state=0))
    mixture = MixtureClustering(2, random_state=0)
    assert_serves(make_column_transformer((branch, ["e", "a", "b"]), (mixture, ["c"])).fit(X), X)
    assert_serves(make_union(branch, mixture).fit(X.to_numpy()), X.to_numpy())


def test_the_outputs_are_named_as_for_scikit_learn():
    X = table()
    assert list(serve(fit(LloydKMeans(3), X), X)) == ["label", "scores"]
    mixture = fit(MixtureClustering(3), X)
    outputs = serve(mixture, X * 30, options={"score_samples": True})
    assert list(outputs) == ["label", "probabilities", "score_samples"]
    assert_close(outputs["score_samples"], mixture.score_samples(X * 30))


@pytest.mark.parametrize("model", ONE_OF_EACH, ids=str)
def test_the_columns_of_a_frame_are_matched_by_name(model):
    X = pd.DataFrame(table(), columns=list("abcde")).astype({"b": np.int64})
    model = fit(model, X).set_output(transform="pandas")
    assert_close([*serve(model, X[list("edcba")]).values()][-1], model.transform(X).to_numpy())
    with pytest.raises(ValueError, match=r"fitted on the columns \['a'\]"):
        serve(model, X.rename(columns={"a": "z"}))


@pytest.mark.parametrize("model", [*ONE_OF_EACH, LloydKMeans(3, metric="cosine")], ids=str)
def test_a_row_that_is_not_finite_gets_nan_and_no_label(model, dtype):
    X = table().astype(dtype)
    model, new = fit(model, X), X[:6].copy()
    new[3] = 0
    new[range(4), [0, 4, 2, 1]] = np.nan, np.nan, np.inf, np.nan
    *labels, transformed = serve(model, new).values()
    assert np.isnan(transformed[:4]).all()
    assert_close(transformed[4:], model.transform(new[4:]))
    for each in labels:
        assert_array_equal(each, [-1, -1, -1, -1, *model.predict(new[4:])])


@pytest.mark.parametrize("opset", [13, 17, 18])
def test_older_opsets(opset):
    X = table()
    steps = DeflationPCA(3), LloydKMeans(4, metric="cosine"), MixtureClustering(2)
    steps = [step.set_params(random_state=0) for step in steps]
    assert_serves(make_pipeline(*steps).fit(X), X, target_opset=opset)


def test_refusals():
    X = table()
    with pytest.raises(NotFittedError):
        serve(DeflationPCA(), X)
    with pytest.raises(ValueError, match="fitted on 5 features"):
        serve(DeflationPCA().fit(X), X[:, :1])
    with pytest.raises(ValueError, match="target_opset=12 is too old"):
        serve(DeflationPCA().fit(X), X, target_opset=12)
