import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering, LloydKMeans
from skunsup.model_selection import Selection, cluster_stability
from skunsup.plot import SelectionDisplay

X, _ = make_blobs(120, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)


def test_draws_a_curve_for_each_linkage_and_rings_the_best():
    model = make_pipeline(StandardScaler(), LinkageClustering("auto", linkage="auto")).fit(X)
    display, scores = SelectionDisplay.from_estimator(model), model[-1].selection_.scores
    assert_array_equal(np.concatenate([line.get_ydata() for line in display.lines_]), scores)
    assert len(display.lines_) == len(display.ax_.get_legend().get_texts()) == 4
    assert_allclose(display.best_marker_.get_xydata(), [[3, scores.max()]])


@pytest.mark.parametrize(
    ("grid", "x"),
    [({"n_clusters": [4, 2, 3]}, [2, 3, 4]), ({"linkage": ["ward", "single"]}, [0, 1])],
)
def test_draws_a_search(grid, x):
    search = GridSearchCV(LinkageClustering(), grid, cv=2).fit(X)
    (line,) = SelectionDisplay.from_estimator(search).lines_
    assert_array_equal(line.get_xdata(), x)
    assert sorted(line.get_ydata()) == sorted(search.cv_results_["mean_test_score"])


def test_draws_stability_over_sizes():
    results = {k: cluster_stability(LloydKMeans(k), X, 5, random_state=0) for k in (5, 3, 1)}
    assert_allclose(SelectionDisplay.from_stability(results).best_marker_.get_xydata(), [[3, 1]])


def test_names_are_drawn_as_typed():
    params = [{"size": size, "name": name} for name in (r"$\oops$", "_b") for size in (1, 99)]
    SelectionDisplay(Selection(params, np.arange(4), 0, np.array([0]))).plot().figure_.canvas.draw()


def test_refuses_a_model_that_made_no_choice():
    with pytest.raises(ValueError, match="made no choice"):
        SelectionDisplay.from_estimator(LloydKMeans(2).fit(X))
