"""The displays and the selection tools, on noise and on mixed tables."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_samples
from sklearn.preprocessing import minmax_scale

from skunsup import DensityClustering, LinkageClustering, plot
from skunsup.inspection import top_features
from skunsup.model_selection import cluster_stability


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def frame(rng):
    kinds = np.repeat(["a", "b"], 20)
    sizes = np.where(kinds == "a", 100, 900) + rng.uniform(0, 99, 40)
    return pd.DataFrame({"kind": kinds, "size": np.r_[np.nan, sizes[1:]], "x": rng.random(40)})


@pytest.mark.parametrize(
    "model",
    [DensityClustering(8, metric="gower"), LinkageClustering(linkage="average", metric="gower")],
)
def test_displays_take_a_mixed_frame(frame, model):
    labels = model.fit_predict(frame)
    scaled = minmax_scale(frame[["size", "x"]])
    table = np.c_[frame.kind == "a", frame.kind == "b", scaled]
    D = np.nanmean(abs(table[:, None, 1:] - table[:, 1:]), axis=2)
    silhouettes = plot.SilhouetteDisplay.from_estimator(model, frame).silhouettes
    assert_allclose(silhouettes, silhouette_samples(D, labels, metric="precomputed"))
    heatmap = plot.HeatmapDisplay.from_estimator(model, frame)
    assert heatmap.feature_names == ["kind=a", "kind=b", "size", "x"]
    assert_allclose(heatmap.data, table)
    first_axis = plot.EmbeddingDisplay.from_estimator(model, frame).embedding[:, 0]
    assert abs(np.corrcoef(first_axis, labels)[0, 1]) > 0.99


def test_stability_takes_a_mixed_frame(frame):
    model = LinkageClustering(linkage="average", metric="gower")
    assert_array_equal(cluster_stability(model, frame, 3, random_state=0).jaccard, [1, 1])


def test_the_tools_leave_noise_out():
    X, _ = make_blobs(90, centers=9 * np.eye(3), cluster_std=0.5, random_state=0)
    X[0] = 60
    model = DensityClustering(10).fit(X)
    assert (model.labels_[0], model.n_clusters_) == (-1, 3)
    tree = plot.DendrogramDisplay.from_estimator(model)
    assert tree.cut_height is None
    assert_array_equal(tree.linkage_matrix, model.linkage_matrix_)
    assert_array_equal(cluster_stability(model, X, 3, random_state=0).jaccard, [1, 1, 1])
    assert len(top_features(model).weights) == 3
