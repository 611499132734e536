import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.manifold import Isomap, SpectralEmbedding
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import DeflationPCA, LloydKMeans, SparseDictionary
from skunsup.plot import BiplotDisplay, EmbeddingDisplay
from skunsup.plot._groups import GREY, PALETTE


def words(texts):
    return [text.get_text() for text in texts]


def colors_of(labels):
    display = EmbeddingDisplay(np.ones((len(labels), 2)), labels=labels).plot()
    return [to_hex(color).upper() for color in display.scatter_.get_facecolors()], display


def test_biplot_of_usarrests(arrests, assert_legible):
    pca = DeflationPCA(scale=True).fit(arrests)
    display = BiplotDisplay.from_estimator(pca, arrests)
    assert words(display.texts_) == list(arrests.index)
    assert_allclose(display.scatter_.get_offsets(), pca.transform(arrests)[:, :2])
    assert_allclose(np.abs(display.texts_[4].xy), [2.50, 1.53], atol=0.005)  # California.
    tips = [text.xy for text in display.arrow_texts_]
    assert_allclose(tips, display.arrow_scale_ * pca.components_[:2].T)
    assert display.ax_.get_xlabel() == "PC1 (62.0%)"
    assert_legible(display, display.texts_ + display.arrow_texts_)
    loading_axis = display.ax_.child_axes[0]
    assert_allclose(
        loading_axis.get_xlim(), np.divide(display.ax_.get_xlim(), display.arrow_scale_)
    )
    assert words(pickle.loads(pickle.dumps(display)).texts_) == list(arrests.index)


def test_biplot_of_a_pipeline_shows_its_clusters_and_longest_arrows(arrests):
    model = make_pipeline(StandardScaler(), PCA(), LloydKMeans(3, random_state=0)).fit(arrests)
    display = BiplotDisplay.from_estimator(model, arrests, components=(1, 2), n_arrows=2)
    assert words(display.arrow_texts_) == ["UrbanPop", "Rape"]
    colors = [to_hex(color).upper() for color in display.scatter_.get_facecolors()]
    assert colors == [PALETTE[label] for label in model[-1].labels_]


@pytest.mark.parametrize(
    ("labels", "legend", "slots"),
    [
        ([3, 0, -1], ["0", "3", "-1"], [3, 0, None]),
        ([2020, 1990, 2020], ["1990", "2020"], [1, 0, 1]),
        ([1.0, np.nan, 0.0], ["0", "1", "missing"], [1, None, 0]),
        ([True, False, True], ["False", "True"], [1, 0, 1]),
        (["b", None, "a"], ["a", "b", "missing"], [1, None, 0]),
        (["b", float("nan"), 7], ["7", "b", "missing"], [1, None, 0]),
        (pd.Series(["b", pd.NA, "a"], dtype="string"), ["a", "b", "missing"], [1, None, 0]),
        (pd.Series([2, pd.NA, 1], dtype="Int64"), ["1", "2", "missing"], [2, None, 1]),
        (pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"]), ["lo", "hi"], [2, 0, 2]),
        (pd.Categorical([2, None, 1]), ["1", "2", "missing"], [2, None, 1]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), ["a", "b", "missing"], [1, None, 0]),
        (pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "hi"])), ["lo", "hi"], [1, 0]),
    ],
)
def test_any_labels_give_colours_and_a_legend(labels, legend, slots):
    colors, display = colors_of(labels)
    assert colors == [GREY if slot is None else PALETTE[slot] for slot in slots]
    assert words(display.ax_.get_legend().get_texts()) == legend


@pytest.mark.parametrize("labels", [pd.Categorical(range(200)), np.arange(-1, 199)])
def test_many_groups_get_distinct_colours_and_no_legend(labels):
    colors, display = colors_of(labels)
    assert len(set(colors)) == 200
    assert display.ax_.get_legend() is None


def test_measurements_get_a_colour_bar():
    colors, display = colors_of(pd.Series([*np.linspace(5, 6, 30), np.nan], name="age"))
    assert colors[-1] == GREY
    assert display.figure_.axes[1].get_ylim() == (5, 6)
    assert display.figure_.axes[1].get_ylabel() == "age"


def test_crowded_names_are_thinned_and_never_overlap(rng, assert_legible):
    _, ax = plt.subplots(figsize=(3, 3), layout="constrained")
    names = [f"specimen {i}" for i in range(100)]
    display = EmbeddingDisplay(rng.normal(size=(100, 2)), row_names=names).plot(ax)
    display.figure_.canvas.draw()
    shown = [text for text in display.texts_ if text.get_visible()]
    assert 10 < len(shown) < 100
    assert_legible(display, shown)


def test_of_many_names_the_outlying_are_written(rng):
    points = np.vstack([rng.normal(size=(500, 2)), [50, 0]])
    display = EmbeddingDisplay(points, row_names=range(501)).plot()
    assert len(display.texts_) == 20
    assert display.texts_[-1].get_text() == "500"
    frame = pd.DataFrame(points).rename(index=str)
    assert EmbeddingDisplay.from_estimator(PCA().fit(frame), frame).texts_ == []


def test_many_points_become_an_image_that_keeps_a_lone_one(rng):
    points = np.vstack([rng.uniform(size=(60_000, 2)), [9, 4]])
    display = EmbeddingDisplay(points, labels=1 * (points[:, 0] > 5)).plot()
    image = display.scatter_.get_array()
    assert_allclose(display.scatter_.get_extent(), [0, 9, 0, 4], atol=1e-3)
    assert [to_hex(image[i, i, :3]).upper() for i in (5, -1)] == list(PALETTE[:2])
    assert image[5, 5, 3] > image[-1, -1, 3] > image[-1, 0, 3] == 0


def test_coordinates_come_from_the_model(arrests):
    X = arrests.to_numpy()
    for model in (SpectralEmbedding(n_neighbors=30).fit(X), Isomap(n_neighbors=30).fit(X)):
        assert_array_equal(EmbeddingDisplay.from_estimator(model).embedding, model.embedding_)
    flat = EmbeddingDisplay.from_estimator(DBSCAN(20).fit(arrests.iloc[:, :2]), arrests.iloc[:, :2])
    assert_array_equal(flat.scatter_.get_offsets(), X[:, :2])
    assert flat.ax_.get_ylabel() == "Assault"
    wide = EmbeddingDisplay.from_estimator(DBSCAN(20).fit(X), sparse.csr_array(X))
    assert_allclose(np.abs(wide.embedding), np.abs(PCA(2).fit_transform(X)), atol=1e-6)


def test_errors_name_the_cause(arrests):
    pca = PCA(2).fit(arrests)
    with pytest.raises(NotFittedError):
        BiplotDisplay.from_estimator(PCA(), arrests)
    with pytest.raises(ValueError, match="positions from 0 to 1"):
        BiplotDisplay.from_estimator(pca, arrests, components=(0, 2))
    with pytest.raises(ValueError, match="a map needs 2"):
        BiplotDisplay.from_estimator(PCA(1).fit(arrests), arrests)
    with pytest.raises(ValueError, match=r"labels has shape \(2,\), but there are 50 rows"):
        EmbeddingDisplay.from_estimator(pca, arrests, labels=[0, 1])
    with pytest.raises(ValueError, match="fitted on 50 rows and cannot place others"):
        EmbeddingDisplay.from_estimator(DBSCAN().fit(arrests), arrests[:9])


def test_scatter_takes_matplotlibs_short_names_and_any_index():
    X = pd.DataFrame(np.eye(3), index=[7, 8, 9])
    display = EmbeddingDisplay.from_estimator(
        DeflationPCA().fit(X), X, row_names=True, lw=2, fc="red"
    )
    assert display.scatter_.get_linewidth().tolist() == [2]
    assert display.scatter_.get_facecolor().tolist() == [[1, 0, 0, 1]]
    assert [text.get_text() for text in display.texts_] == ["7", "8", "9"]
    with pytest.raises(TypeError, match="ax is a range"):
        display.plot(range(3))


def test_biplot_takes_sparse_codes(arrests):
    model = SparseDictionary(2, sparse_output=True, random_state=0).fit(arrests)
    display = BiplotDisplay.from_estimator(model, arrests)
    assert (display.scatter_.get_offsets() == model.transform(arrests).toarray()).all()
