"""Rows keep their own labels, every colour has a key, and no scale misleads."""

import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from sklearn.pipeline import make_pipeline

from skunsup import DeflationPCA, LinkageClustering, LloydKMeans, MixtureClustering, plot
from skunsup.model_selection import GapResult, cluster_stability
from skunsup.plot import BiplotDisplay, ComponentsDisplay, DendrogramDisplay, EmbeddingDisplay


def words(texts):
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("display", [EmbeddingDisplay, BiplotDisplay])
def test_a_scatter_matches_series_by_index(display, arrests):
    pca, shuffled = DeflationPCA(2).fit(arrests), arrests.sample(frac=1, random_state=0)
    drawn = display.from_estimator(
        pca, arrests, labels=shuffled["Murder"] > 8, row_names=shuffled["Rape"], s=shuffled["Rape"]
    )
    is_orange = [to_hex(color) == "#e69f00" for color in drawn.scatter_.get_facecolors()]
    assert_array_equal(is_orange, arrests["Murder"] > 8)
    assert_array_equal(drawn.scatter_.get_sizes(), arrests["Rape"])
    assert words(drawn.texts_) == list(map(str, arrests["Rape"]))


def test_other_displays_match_series_by_index(arrests):
    model, labels = LinkageClustering(3).fit(arrests), arrests["Murder"] > 8
    for display in (DendrogramDisplay, plot.SilhouetteDisplay):
        drawn = display.from_estimator(model, arrests, labels=labels[::-1])
        assert_array_equal(drawn.labels, labels)
    times = pd.Series(np.arange(50.0), arrests.index)
    signals = plot.SignalsDisplay(arrests, times=times[::-1]).plot()
    assert_array_equal(signals.lines_[0].get_xdata(), times)
    drawn = EmbeddingDisplay(arrests.iloc[:, :2], labels=labels[::-1]).plot()
    assert_array_equal(drawn.scatter_.get_facecolors()[:, 0] > 0.5, labels)


def test_an_unrelated_index_goes_by_position_only_if_it_is_the_default(arrests):
    model, labels = LinkageClustering(3).fit(arrests), pd.Series(np.arange(50) % 2)
    assert_array_equal(
        DendrogramDisplay.from_estimator(model, arrests, labels=labels).labels, labels
    )
    with pytest.raises(ValueError, match="index of labels lacks 'Alabama'"):
        DendrogramDisplay.from_estimator(model, arrests, labels=labels.rename(str))


DAYS = pd.date_range("2020", periods=70)


@pytest.mark.parametrize(
    ("labels", "limits"),
    [
        (np.arange(70), (0, 69)),
        (pd.Series([None, *range(30, 99)], dtype="Int64"), (30, 98)),
        ([18 + i // 2 for i in range(70)], (18, 52)),
        (DAYS.tz_localize("Asia/Tokyo"), date2num(DAYS[[0, -1]])),
        (list(DAYS.date), date2num(DAYS[[0, -1]])),
    ],
)
def test_many_numbers_or_dates_get_a_colour_bar(labels, limits, rng):
    X = rng.normal(size=(70, 2))
    tree = DendrogramDisplay.from_estimator(LinkageClustering().fit(X), labels=labels, max_leaves=3)
    for display in (EmbeddingDisplay(X, labels=labels).plot(), tree):
        assert_allclose(display.figure_.axes[1].get_ylim(), limits)


def test_many_clusters_are_named_and_get_no_colour_bar(rng):
    X = rng.normal(size=(140, 2))
    display = EmbeddingDisplay.from_estimator(LinkageClustering(70).fit(X), X)
    assert len(display.figure_.axes) == 1
    assert words(display.ax_.texts) == list(map(str, range(70)))
    tree = DendrogramDisplay.from_estimator(LinkageClustering(30).fit(X))
    assert len(tree.ax_.get_legend().get_texts()) == 30


@pytest.mark.parametrize(
    ("labels", "legend"),
    [
        (["C10", "C2", "B"], ["B", "C2", "C10"]),
        (pd.Series(["C10", "C2", "B"], dtype="category"), ["B", "C2", "C10"]),
        (
            pd.Series(pd.to_datetime(["2021-03-04", None, "2020-01-02"])),
            ["2020-01-02", "2021-03-04", "missing"],
        ),
        ([datetime.timedelta(days) for days in (10, 2, 2)], ["2 days", "10 days"]),
    ],
)
def test_keys_are_in_natural_order(labels, legend):
    display = EmbeddingDisplay(np.eye(3, 2), labels=labels).plot()
    assert words(display.ax_.get_legend().get_texts()) == legend


def test_no_name_hides_a_small_group(rng):
    labels = np.repeat(range(8), [100] * 7 + [13])
    points = rng.normal(size=(713, 2)) * np.where(labels < 7, 1, 0.05)[:, None]
    points += np.array([*rng.uniform(0, 20, (7, 2)), (10, 10)])[labels]
    display = EmbeddingDisplay(points, labels=[f"Type {label}" for label in labels]).plot()
    display.figure_.canvas.draw()
    small = display.ax_.transData.transform(points[700:])
    assert [text.get_visible() for text in display.ax_.texts] == [True] * 8
    assert not any(text.get_window_extent().count_contains(small) for text in display.ax_.texts)


def test_bars_and_the_curves_of_clusters_share_one_scale(arrests):
    model = LloydKMeans(4, random_state=0).fit(arrests)
    assert len({ax.get_xlim() for ax in ComponentsDisplay.from_estimator(model).axes_}) == 1
    lines = ComponentsDisplay.from_estimator(model, kind="curves").lines_
    slopes = [np.ptp(line.get_ydata()) for line in lines] / np.ptp(model.cluster_centers_, axis=1)
    assert_allclose(slopes, slopes[0])


def test_a_components_curve_has_its_zero_and_its_range():
    display = ComponentsDisplay([[-3, 0, 1], [-2, -1, -2]]).plot(kind="curves")
    zeros = [line.get_ydata()[0] for line in display.ax_.lines if line not in display.lines_]
    assert zeros[0] == pytest.approx(display.lines_[0].get_ydata()[1])
    assert zeros[1] > display.lines_[1].get_ydata().max()
    assert words(display.ax_.texts)[0] == "\N{MINUS SIGN}3.0 to 1.0"


def test_values_in_volts_have_whole_ticks_and_fill_the_axes(arrests):
    X = arrests * 1e-8
    pca = DeflationPCA(2).fit(X)
    biplot = BiplotDisplay.from_estimator(pca, X, row_names=False)
    bars = ComponentsDisplay.from_estimator(LloydKMeans(2).fit(X))
    tree = DendrogramDisplay.from_estimator(LinkageClustering().fit(X), max_leaves=2)
    for axis in (biplot.ax_.yaxis, bars.axes_[0].xaxis, tree.ax_.yaxis):
        axis.figure.canvas.draw()
        assert not axis.get_offset_text().get_text()
        ticks = [float(t.replace("\N{MINUS SIGN}", "-")) for t in words(axis.get_ticklabels())]
        assert_allclose(ticks, axis.get_ticklocs(), atol=1e-18)
    assert biplot.ax_.get_xlim()[1] < 2 * np.abs(biplot.scores).max()


@pytest.mark.parametrize("columns", [[0, 1, 2, "length"], [*"aabc"]])
def test_columns_may_have_any_names(columns, arrests):
    X, names = arrests.set_axis(columns, axis=1), list(map(str, columns))
    pca, model = DeflationPCA().fit(X), LloydKMeans(2).fit(X)
    assert words(BiplotDisplay.from_estimator(pca, X).arrow_texts_) == names
    assert words(plot.SignalsDisplay(X).plot().ax_.get_yticklabels()) == names
    for ax in (
        ComponentsDisplay.from_estimator(model).axes_[0],
        plot.ProfileDisplay.from_estimator(model, X).ax_,
    ):
        assert sorted(words(ax.get_yticklabels())) == names
    cells = plot.HeatmapDisplay.from_estimator(model, X).axes_["cells"]
    assert sorted(words(cells.get_xticklabels())) == names
    assert len(EmbeddingDisplay.from_estimator(model, X).embedding) == 50
    assert len(cluster_stability(model, X, 2, random_state=np.random.default_rng(0)).labels) == 50


def test_an_ellipse_is_a_contour_of_its_groups_normal_density(rng):
    points = rng.normal(size=(103, 2)) @ [[2, 1], [0, 0.5]]
    labels = [0] * 50 + [1] * 2 + [-1] * 51
    display = EmbeddingDisplay(points, labels=labels).plot(ellipses=True)
    (ellipse,) = display.ellipses_
    rim = ellipse.get_patch_transform().transform([(1, 0), (0, 1), (0.6, -0.8)])
    offsets = rim - points[:50].mean(axis=0)
    squared = (offsets @ np.linalg.inv(np.cov(points[:50].T)) * offsets).sum(axis=1)
    assert_allclose(squared, chi2.ppf(0.95, 2))
    assert len(BiplotDisplay(points, np.eye(2)).plot(ellipses=True).ellipses_) == 1
    with pytest.raises(ValueError, match="ellipses=True needs groups"):
        EmbeddingDisplay(points, labels=points[:, 0]).plot(ellipses=True)


def test_a_map_passes_through_its_sites_with_zero_in_the_middle():
    sites = pd.DataFrame(np.mgrid[:4, :3].reshape(2, -1).T + 1e6, index=[*"abcdefghijkl"])
    weights = sites.to_numpy().T - 1e6 - [[1], [0]]
    display = ComponentsDisplay(weights, feature_names=sites.index).plot(positions=sites[::-1])
    across, up = (panel.images[0] for panel in display.axes_)
    steps = (np.arange(96) + 0.5) / 96
    assert_allclose(across.get_array()[40], (3 * steps - 1) / 2, atol=1e-5)
    assert_allclose(up.get_array()[:, 40], steps, atol=1e-5)
    assert (up.origin, up.get_clim()) == ("lower", (-1, 1))
    with pytest.raises(ValueError, match=r"maps need \(12, 2\)"):
        display.plot(positions=np.ones((12, 3)))
    with pytest.raises(ValueError, match="lie on one line"):
        display.plot(positions=weights[[0, 0]].T)


def test_a_model_that_ignores_units_is_drawn_without_them(arrests):
    X = arrests * [1, 1e6, 1, 1]
    standard = (X - X.mean()) / X.std(ddof=0)
    mixture = MixtureClustering(2, random_state=0).fit(X)
    for model in mixture, make_pipeline(DeflationPCA(2, scale=True), LloydKMeans(2)).fit(X):
        assert_allclose(
            np.abs(plot.HeatmapDisplay.from_estimator(model, X).image_.get_array()).max(),
            standard.abs().max(axis=None),
        )
    assert EmbeddingDisplay.from_estimator(mixture, X).ax_.get_xlabel() == "PC1 (62.0%)"
    bars = ComponentsDisplay.from_estimator(mixture).axes_[0].patches
    expected = np.average(standard, axis=0, weights=mixture.predict_proba(X)[:, 0])
    assert_allclose(sorted(bar.get_width() for bar in bars), np.sort(expected), atol=0.02)


def test_a_dendrogram_has_room_for_a_long_key(arrests, assert_legible):
    display = DendrogramDisplay.from_estimator(LinkageClustering(20).fit(arrests))
    assert_legible(display, display.ax_.get_legend().get_texts())


def test_what_is_no_table_gets_the_estimators_advice():
    with pytest.raises(ValueError, match="X is of type dict"):
        plot.HeatmapDisplay({"a": [1, 2]}).plot()


def test_a_mixed_frame_is_drawn_without_its_empty_columns_and_identifiers():
    X = pd.DataFrame({"a": range(120), "b": np.arange(120) % 7, "empty": np.nan})
    X["id"] = X["a"].astype(str)
    model = LinkageClustering(2, linkage="average", metric="gower").fit(X)
    axes = EmbeddingDisplay.from_estimator(model, X).ax_
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")


def test_two_columns_with_gaps_are_drawn_along_their_principal_axes(arrests):
    X = arrests[["Murder", "Assault"]].mask(np.eye(50, 2) > 0)
    display = EmbeddingDisplay.from_estimator(MixtureClustering(2, random_state=0).fit(X), X)
    assert display.embedding.shape == (50, 2)
    assert display.ax_.get_xlabel().startswith("PC1")


@pytest.mark.parametrize(
    ("rise", "text"), [(0, "K = 1"), (1, "K = 1: a single cloud can give this rise")]
)
def test_a_gap_that_rises_in_vain_is_explained(rise, text, assert_legible):
    result = GapResult(np.arange(1, 4), rise * np.array([0, 1, 1]), np.full(3, 0.1), 1)
    display = plot.GapDisplay(result).plot()
    assert words(display.ax_.texts) == [text]
    assert_legible(display, display.ax_.texts)
