import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.metrics import silhouette_samples
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering
from skunsup.model_selection import GapResult
from skunsup.plot import (
    DendrogramDisplay,
    EmbeddingDisplay,
    GapDisplay,
    SensitivityDisplay,
    SilhouetteDisplay,
)


def words(texts):
    return [text.get_text() for text in texts]


@pytest.mark.parametrize(
    "model", [LinkageClustering(4), AgglomerativeClustering(4, compute_distances=True)]
)
def test_dendrogram_matches_scipy(model, arrests, assert_legible):
    display = DendrogramDisplay.from_estimator(model.fit(arrests), arrests)
    tree = hierarchy.linkage(arrests, "ward")
    expected = hierarchy.dendrogram(tree, no_plot=True)
    assert_allclose(display.linkage_matrix, tree)
    assert words(display.ax_.get_xticklabels()) == list(arrests.index[expected["leaves"]])
    corners = np.stack([(np.array(expected["icoord"]) - 5) / 10, expected["dcoord"]], axis=-1)
    drawn = np.array(display.lines_.get_segments())[:, :2]
    assert_allclose(*(np.sort(each.reshape(-1, 2) @ [1, 1j]) for each in (drawn, corners)))
    assert tree[-4, 2] < display.cut_line_.get_ydata()[0] < tree[-3, 2]
    assert_legible(display, display.ax_.get_xticklabels())


def test_a_cluster_has_one_colour_in_every_display(arrests):
    model = make_pipeline(StandardScaler(), LinkageClustering(4)).fit(arrests)
    points = EmbeddingDisplay.from_estimator(model, arrests).scatter_.get_facecolors()
    bars = SilhouetteDisplay.from_estimator(model, arrests).bars_
    assert_allclose([bars[label].get_facecolor() for label in model[-1].labels_], points)
    tree = DendrogramDisplay.from_estimator(model, orientation="horizontal")
    branches = zip(tree.lines_.get_segments(), tree.lines_.get_colors(), strict=True)
    feet = {tree.leaves_[int(line[0, 1])]: color for line, color in branches if line[0, 0] == 0}
    assert [to_hex(feet[row]) for row in range(50)] == [to_hex(color) for color in points]


@pytest.mark.parametrize("X", [np.ones((1500, 1)), np.arange(1500.0)[:, None] ** 2])
def test_deep_trees_draw_truncated_or_whole(X):
    model = LinkageClustering(linkage="single").fit(X)
    names = words(DendrogramDisplay.from_estimator(model).ax_.get_xticklabels())
    assert len(names) == 40
    assert sum(int(n.strip("()").replace(",", "")) if "(" in n else 1 for n in names) == 1500
    whole = DendrogramDisplay.from_estimator(model, max_leaves=2000)
    assert_array_equal(np.sort(whole.leaves_), np.arange(1500))


def test_cut_line_is_at_the_threshold_and_absent_where_no_height_will_do(arrests):
    model = LinkageClustering(distance_threshold=150).fit(arrests)
    assert DendrogramDisplay.from_estimator(model).cut_height == 150
    inverted = LinkageClustering(2, linkage="centroid").fit([[0, 0], [1, 0], [0.5, 0.9]])
    assert DendrogramDisplay.from_estimator(inverted).cut_line_ is None


def test_silhouette_bars_are_sorted_and_named(arrests, assert_legible):
    model = LinkageClustering(3, linkage="average", metric="cosine").fit(arrests)
    display = SilhouetteDisplay.from_estimator(model, arrests)
    values = silhouette_samples(arrests, model.labels_, metric="cosine")
    order = np.lexsort((-values, model.labels_))
    assert_allclose(
        np.concatenate([bars.get_data().values for bars in display.bars_]), values[order]
    )
    assert words(display.ax_.get_yticklabels()) == list(arrests.index[order])
    assert display.mean_line_.get_xdata()[0] == pytest.approx(values.mean())
    assert_legible(display, display.ax_.get_yticklabels())


def test_tiny_clusters_keep_room_for_their_names(rng, assert_legible):
    display = SilhouetteDisplay(rng.uniform(size=5003), [0] * 5000 + [1, 2, 3]).plot()
    assert words(display.ax_.get_yticklabels())[:2] == ["0 (n = 5,000)", "1 (n = 1)"]
    assert_legible(display, display.ax_.get_yticklabels())


def test_gap_shows_its_errors_and_its_choice():
    display = GapDisplay(GapResult([1, 2, 4], [0.1, 0.5, 0.4], [0.1, 0.2, 0.3], 2)).plot()
    curve, _, (bars,) = display.errorbar_
    assert_allclose(curve.get_xydata(), [[1, 0.1], [2, 0.5], [4, 0.4]])
    assert_allclose(bars.get_segments()[1], [[2, 0.3], [2, 0.7]])
    assert display.best_line_.get_xdata()[0] == 2


def test_sensitivity_names_what_varies(arrests, assert_legible):
    model = make_pipeline(StandardScaler(), LinkageClustering())
    grid = {
        "standardscaler": [StandardScaler(), "passthrough"],
        "linkageclustering__n_clusters": [2, 3],
        "linkageclustering__linkage": ["average"],
    }
    display = SensitivityDisplay.from_estimator(model, arrests, grid)
    assert words(display.ax_.get_yticklabels())[1:3] == [
        "n_clusters=2, no standardscaler  (1)",
        "n_clusters=3, StandardScaler  (2)",
    ]
    assert_array_equal(display.image_.get_array(), display.result.agreement)
    assert words(display.texts_) == [f"{value:.2f}" for value in display.result.agreement.flat]
    assert_legible(display, display.texts_ + display.ax_.get_yticklabels())


def test_errors_name_the_cause(arrests):
    with pytest.raises(ValueError, match="compute_distances=True"):
        DendrogramDisplay.from_estimator(AgglomerativeClustering().fit(arrests))
    with pytest.raises(TypeError, match="DBSCAN builds no tree"):
        DendrogramDisplay.from_estimator(DBSCAN().fit(arrests))
    with pytest.raises(ValueError, match="row_names has shape"):
        DendrogramDisplay.from_estimator(LinkageClustering().fit(arrests), arrests[:9])
    with pytest.raises(ValueError, match="at least 2 clusters"):
        SilhouetteDisplay.from_estimator(DBSCAN(999).fit(arrests), arrests)


def test_silhouettes_of_given_labels_leave_out_the_missing(arrests):
    labels = [None, *np.where(arrests["Murder"][1:] > 8, "high", "low")]
    model = LinkageClustering(3).fit(arrests)
    values = SilhouetteDisplay.from_estimator(model, arrests, labels=labels).silhouettes
    assert values == pytest.approx([0, *silhouette_samples(arrests[1:], labels[1:])])


def test_a_truncated_tree_stays_legible_in_small_axes(rng):
    _, ax = plt.subplots(figsize=(3, 3))
    DendrogramDisplay.from_estimator(LinkageClustering(3).fit(rng.normal(size=(200, 2))), ax=ax)
    assert [label.get_fontsize() for label in ax.get_xticklabels()] == [8] * 18
