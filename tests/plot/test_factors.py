from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, minmax_scale

from skunsup.inspection import top_features
from skunsup.plot import ComponentsDisplay, ScreeDisplay, SignalsDisplay


def test_scree_finds_the_pca_in_a_pipeline(arrests):
    model = make_pipeline(StandardScaler(), PCA(), KMeans(2)).fit(arrests)
    display = ScreeDisplay.from_estimator(model)
    assert_array_equal(display.line_.get_xdata(), [1, 2, 3, 4])
    assert_allclose(display.line_.get_ydata(), [0.620, 0.247, 0.089, 0.043], atol=5e-4)
    assert display.cumulative_line_.get_ydata()[-1] == pytest.approx(1)
    with pytest.raises(TypeError, match="KMeans has no explained_variance_ratio_"):
        ScreeDisplay.from_estimator(model[-1])


def test_images_fill_the_grid_by_rows_with_zero_at_mid_grey(rng):
    atoms = rng.normal(size=(6, 4, 5))
    grid = ComponentsDisplay(atoms.reshape(6, -1)).plot(image_shape=(4, 5)).image_.get_array()
    assert grid.shape == (9, 17, 4)
    assert_allclose(grid[5:, 6:11, 0], 0.5 + atoms[4] / np.abs(atoms[4]).max() / 2)
    assert not grid[4, :, 3].any()


def test_centres_are_drawn_as_rows_of_the_data(rng):
    X = rng.uniform(size=(40, 12))
    model = make_pipeline(PCA(), KMeans(2, tol=0, random_state=0)).fit(X)
    display = ComponentsDisplay.from_estimator(model, image_shape=(2, 2, 3), components=[1])
    centre = X[model[-1].labels_ == 1].mean(axis=0)
    assert_allclose(display.image_.get_array()[..., :3].ravel(), minmax_scale(centre), atol=1e-9)


def test_curves_keep_their_shape_in_separate_lanes(rng):
    spectra, hertz = rng.uniform(size=(3, 50)), np.linspace(0, 900, 50)
    lines = ComponentsDisplay(spectra).plot(positions=hertz).lines_
    for lane, (line, spectrum) in enumerate(zip(lines, spectra, strict=True)):
        assert_array_equal(line.get_xdata(), hertz)
        assert_allclose(minmax_scale(line.get_ydata()), minmax_scale(spectrum), atol=1e-12)
        assert np.abs(line.get_ydata() + lane).max() < 0.5


def test_bars_are_the_top_features(arrests, assert_legible):
    model = make_pipeline(StandardScaler(), PCA(3), KMeans(7, random_state=0)).fit(arrests)
    display = ComponentsDisplay.from_estimator(model, n_features=3)
    for panel, names, weights in zip(display.axes_, *top_features(model, 3), strict=True):
        assert [label.get_text() for label in panel.get_yticklabels()] == list(names)
        assert_allclose([bar.get_width() for bar in panel.patches], weights)
    assert_legible(display, [label for ax in display.axes_ for label in ax.get_yticklabels()])


def test_signals_are_cut_to_the_window(rng):
    X = rng.normal(size=(500, 3))
    pca = PCA().fit(X)
    display = SignalsDisplay.from_estimator(pca, X, sampling_rate=50, window=(2, 4), components=[2])
    ((times, heights),) = (line.get_data() for line in display.lines_)
    assert_allclose(times, np.arange(100, 201) / 50)
    assert_allclose(minmax_scale(heights), minmax_scale(pca.transform(X)[100:201, 2]), atol=1e-12)


def test_a_frame_gives_names_and_dates(rng):
    days = pd.date_range("2020-01-01", periods=30, tz="UTC")
    frame = pd.DataFrame(rng.normal(size=(30, 2)), days, ["rain", "wind"])
    display = SignalsDisplay(frame).plot(window=("2020-01-11", "2020-01-20"))
    assert len(display.lines_[0].get_xdata()) == 10
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == ["rain", "wind"]


def test_a_long_signal_is_thinned_but_keeps_its_spike():
    signal = sparse.csr_array(([1.0], ([123_457], [0])), shape=(200_001, 1))
    times, heights = SignalsDisplay(signal).plot().lines_[0].get_data()
    assert len(times) < 10_000
    assert (times[0], times[heights.argmax()], times[-1]) == (0, 123_457, 200_000)


@pytest.mark.parametrize(
    ("display", "options", "message"),
    [
        (ComponentsDisplay, {"image_shape": (2, 2)}, "components of 6 features"),
        (ComponentsDisplay, {"kind": "images"}, "image_shape=None"),
        (ComponentsDisplay, {"kind": "pie"}, "kind='pie'"),
        (ComponentsDisplay, {"positions": [1, 2]}, "Give 6 of them"),
        (ComponentsDisplay, {"components": [6]}, "from 0 to 5"),
        (SignalsDisplay, {"window": (10, 20)}, "between 0 and 5"),
    ],
)
def test_errors_name_the_cause(display, options, message):
    with pytest.raises(ValueError, match=message):
        display(np.eye(6)).plot(**options)


def test_bars_stay_apart_inside_any_axes(arrests, assert_legible):
    ax = plt.figure(figsize=(8, 5)).add_axes((0.4, 0.1, 0.55, 0.8))
    display = ComponentsDisplay.from_estimator(PCA().fit(arrests), ax=ax, names=[*"wxyz"])
    assert [panel.get_title() for panel in display.axes_] == [*"wxyz"]
    assert_legible(display, [text for panel in display.axes_ for text in panel.get_yticklabels()])
    boxes = [panel.get_tightbbox() for panel in display.axes_]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.padded(5).contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize(
    ("times", "window"),
    [
        (None, (6, None)),
        (pd.to_timedelta(range(10), "min"), (360, None)),
        (pd.Series(pd.date_range("2020", periods=10, tz="Asia/Tokyo")), ("2020-01-07", None)),
    ],
)
def test_a_window_may_be_open_on_any_kind_of_time(times, window):
    display = SignalsDisplay(np.arange(10), times=times).plot(window=window)
    assert len(display.lines_[0].get_xdata()) == 4


def test_missing_samples_hide_no_spike():
    signals = np.full((50_000, 2), [0, np.nan])
    signals[[600, 601], 0] = np.nan, 1
    assert 601 in SignalsDisplay(signals).plot().lines_[0].get_xdata()


@pytest.mark.parametrize("shares", [[0.4, 0.15, 0.12, 0.1, 0.07], [0.02] * 50, [0.9, 0.1]])
def test_the_scree_legend_covers_neither_curve(shares):
    display = ScreeDisplay(shares).plot()
    display.figure_.canvas.draw()
    legend = display.ax_.get_legend().get_window_extent()
    for line in (display.line_, display.cumulative_line_):
        path = display.ax_.transData.transform_path(line.get_path())
        assert not path.intersects_bbox(legend, filled=False)
