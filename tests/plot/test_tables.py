import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import LogNorm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from scipy.stats import zscore
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import DeflationPCA, LinkageClustering, LloydKMeans
from skunsup.datasets import load_penguins
from skunsup.plot import HeatmapDisplay, ProfileDisplay


def words(texts):
    return [text.get_text() for text in texts]


def optimal_order(X, method="ward"):
    return hierarchy.leaves_list(hierarchy.linkage(X, method, optimal_ordering=True))


def test_profile_writes_means_and_colours_effects(assert_legible):
    X, species = load_penguins(return_X_y=True)
    display = ProfileDisplay.from_labels(X, species)
    names = words(display.ax_.get_yticklabels())
    cells = dict(zip(names, np.reshape(words(display.texts_), (-1, 4)).tolist(), strict=True))
    assert cells["body_mass_g"] == ["3701", "3733", "5076", "4202"]
    assert cells["island=Dream"] == ["37%", "100%", "0%", "36%"]
    assert_array_equal(display.description.features[display.features_], names)
    assert_allclose(display.image_.get_array().T, display.description.effects[:, display.features_])
    assert sum(display.image_.get_clim()) == 0
    assert words(display.ax_.get_xticklabels())[1] == "Chinstrap\nn = 68"
    assert_legible(display, display.texts_ + display.ax_.get_xticklabels())


def test_profile_of_a_pipeline_is_in_the_tables_units(arrests):
    model = make_pipeline(DeflationPCA(2, scale=True), LloydKMeans(3, random_state=0)).fit(arrests)
    found = ProfileDisplay.from_estimator(model, arrests).description
    assert_allclose(found.means, arrests.groupby(model[-1].labels_).mean())


def test_profile_gives_each_cluster_its_feature_and_tells_close_numbers_apart():
    X = 1e6 + np.hstack([np.zeros((30, 50)), np.eye(3).repeat(10, axis=0)])
    display = ProfileDisplay.from_labels(X, np.arange(30) // 10, n_features=3)
    assert display.features_.tolist() == [50, 51, 52]
    assert words(display.texts_)[:2] == ["1000001.0", "1000000.0"]


@pytest.mark.parametrize("unit", [1, 1e-60])
def test_heatmap_is_in_scipys_optimal_order(unit, arrests, assert_legible):
    display = HeatmapDisplay(arrests * unit, scale="columns").plot()
    scaled = zscore(arrests.to_numpy())
    rows, columns = optimal_order(scaled), optimal_order(scaled.T)
    assert_allclose(display.image_.get_array(), scaled[np.ix_(rows, columns)])
    cells = display.axes_["cells"]
    assert words(cells.get_yticklabels()) == list(arrests.index[rows])
    assert words(cells.get_xticklabels()) == list(arrests.columns[columns])
    assert_legible(display, cells.get_yticklabels())


def test_heatmap_of_an_estimator_has_its_tree_and_its_clusters(arrests):
    model = make_pipeline(StandardScaler(), LinkageClustering(3, linkage="average")).fit(arrests)
    is_urban = (arrests["UrbanPop"] > 65).sort_values()
    display = HeatmapDisplay.from_estimator(model, arrests, labels=is_urban)
    order = display.row_order_
    assert_array_equal(order, optimal_order(zscore(arrests), "average"))
    strips = display.axes_["row_labels"].images[0].get_array().sum(axis=2)
    for strip, labels in zip(strips.T, (model[-1].labels_, arrests["UrbanPop"] > 65), strict=True):
        assert_array_equal(pd.factorize(strip)[0], pd.factorize(np.asarray(labels)[order])[0])
    # Each leaf's branch rises to the height of that row's first merge.
    heights = hierarchy.cophenet(model[-1].linkage_matrix_)
    first_merges = np.sort(squareform(heights))[:, 1]
    branches = np.array(display.axes_["row_tree"].collections[0].get_segments())
    leaves = branches[branches[:, 0, 0] == 0]
    assert_allclose(leaves[:, 1, 0], first_merges[order[leaves[:, 0, 1].astype(int)]])
    assert_array_equal(pickle.loads(pickle.dumps(display)).row_order_, order)


def test_many_rows_are_averaged_in_an_order_that_the_tree_allows(container, rng):
    X = rng.normal(size=(2000, 3)) + 5 * rng.integers(3, size=(2000, 1))
    model = LinkageClustering(40).fit(X)
    display = HeatmapDisplay.from_estimator(model, container(X), column_linkage=None)
    order = display.row_order_
    assert_array_equal(np.sort(order), range(2000))
    for labels in (model.labels_, model.cut(900)):
        assert np.count_nonzero(np.diff(labels[order])) == labels.max()
    assert_allclose(display.image_.get_array(), X[order].reshape(500, 4, 3).mean(axis=1))
    plain = hierarchy.leaves_list(model.linkage_matrix_)
    steps = [np.linalg.norm(np.diff(X[each], axis=0), axis=1).sum() for each in (order, plain)]
    assert steps[0] < steps[1]


def test_without_a_tree_rows_are_grouped_and_gaps_stay_gaps():
    X = np.array([[1, 2], [3, np.nan], [5, 6]])
    display = HeatmapDisplay(X, row_linkage=None, labels=[*"bab"]).plot(norm=LogNorm())
    assert_array_equal(display.image_.get_array().filled(np.nan), X[[1, 0, 2]])
    assert "row_tree" not in display.axes_


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 1), (4, 3)])
def test_tiny_and_constant_tables_draw_in_small_axes(shape):
    _, ax = plt.subplots(figsize=(2, 1.5))
    HeatmapDisplay(np.ones(shape), scale="rows").plot(ax).figure_.canvas.draw()
    assert ax.child_axes[0].images[0].get_array().shape == shape


def test_heatmap_errors_name_the_cause(arrests):
    with pytest.raises(ValueError, match="row_linkage has 2 leaves, but the table has 50 rows"):
        HeatmapDisplay(arrests, row_linkage=[[0, 1, 1, 2]]).plot()
    with pytest.raises(ValueError, match="scale='both'"):
        HeatmapDisplay(arrests, scale="both").plot()
