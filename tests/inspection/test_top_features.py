import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF, PCA, FastICA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from skunsup import (
    NNMF,
    DeflationPCA,
    DensityClustering,
    LinkageClustering,
    LloydKMeans,
    MixtureClustering,
)
from skunsup.inspection import describe_clusters, top_features


@pytest.fixture
def cells(rng):
    """Three types of unequal number, each marked by one gene. `common` is high in all."""
    types = np.repeat([0, 1, 2], [20, 30, 50])
    X = np.column_stack([5 * np.eye(3)[types], np.full(100, 50)]) + rng.normal(0, 0.3, (100, 4))
    return pd.DataFrame(X, columns=["a", "b", "c", "common"])


def test_components_are_ranked_by_size_and_keep_their_signs(cells):
    pca = DeflationPCA(2).fit(cells)
    names, weights = top_features(pca)
    for component, row_names, row_weights in zip(pca.components_, names, weights, strict=True):
        expected = pd.Series(component, cells.columns).sort_values(key=abs, ascending=False)
        assert list(row_names) == list(expected.index)
        assert_allclose(row_weights, expected)


@pytest.mark.parametrize(
    ("steps", "ddof"),
    [
        ([], None),
        ([PCA(whiten=True)], None),
        ([DeflationPCA(), StandardScaler(), "passthrough"], None),
        ([StandardScaler(), PCA(), PCA()], 0),
        ([DeflationPCA(scale=True, whiten=True)], 1),
    ],
)
def test_cluster_weights_are_the_excess_over_the_mean(steps, ddof, cells):
    model = make_pipeline(*steps, LloydKMeans(3, tol=0, random_state=0)).fit(cells)
    excess = cells.groupby(model[-1].labels_).mean() - cells.mean()
    excess /= 1 if ddof is None else cells.std(ddof=ddof)
    names, weights = top_features(model, n=2)
    assert_array_equal(names[:, 0], excess.idxmax(axis=1))
    assert_allclose(weights[:, 0], excess.max(axis=1))


@pytest.mark.parametrize(
    "clusterer",
    [
        KMeans(3, random_state=0),
        GaussianMixture(3, random_state=0),
        GridSearchCV(LloydKMeans(random_state=0), {"n_clusters": [3]}, cv=2),
    ],
)
def test_each_type_is_marked_by_its_gene(clusterer, cells):
    model = make_pipeline(DeflationPCA(2), clusterer).fit(cells)
    assert_array_equal(top_features(model).names[model.predict(cells)[[0, 20, 50]], 0], [*"abc"])


@pytest.mark.parametrize(
    "steps", [[NMF(2)], [TruncatedSVD(2), Normalizer(), KMeans(2, random_state=0)]]
)
def test_names_come_from_the_vectoriser(steps):
    texts = ["goal goal team", "goal goal match", "vote vote law", "vote vote bill"]
    model = make_pipeline(TfidfVectorizer(), *steps).fit(texts)
    assert sorted(top_features(model).names[:, 0]) == ["goal", "vote"]


def test_names_follow_reordered_columns(cells):
    reorder = make_column_transformer(("passthrough", [2, 0, 1]), verbose_feature_names_out=False)
    model = make_pipeline(reorder, FunctionTransformer(np.tanh), KMeans(3, random_state=0))
    for X, given in [(cells, None), (cells.to_numpy(), cells.columns), (cells, cells.columns)]:
        names = top_features(model.fit(X), feature_names=given).names
        assert_array_equal(names[model.predict(X)[[0, 20, 50]], 0], [*"abc"])


def test_given_names_replace_those_of_the_frame(cells):
    pca = PCA(1).fit(cells)
    assert top_features(pca, 1, feature_names=[*"ABCD"]).names.tolist() == [["C"]]
    assert top_features(pca.fit(cells.to_numpy()), 1).names.tolist() == [["x2"]]


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_dropped_columns_do_not_shift_the_names(output, cells):
    X = cells.iloc[:, ::-1]
    model = make_pipeline(
        StandardScaler(with_std=False), VarianceThreshold(1), PCA(2), KMeans(3, random_state=0)
    )
    model.set_output(transform=output)
    for table, given, expected in [
        (X.to_numpy(), None, ["x3", "x2", "x1"]),
        (X.to_numpy(), [*"ZCBA"], [*"ABC"]),
        (X, [*"ZCBA"], [*"ABC"]),
    ]:
        names = top_features(model.fit(table), feature_names=given).names
        assert_array_equal(names[model.predict(table)[[0, 20, 50]], 0], expected)


def test_given_names_follow_a_frames_reordered_columns(cells):
    reorder = make_column_transformer(("passthrough", ["common", "c", "b", "a"]))
    model = make_pipeline(reorder, KMeans(3, random_state=0)).fit(cells)
    names = top_features(model, feature_names=[*"ABCZ"]).names
    assert names[model.predict(cells)[0], 0] == "passthrough__A"


def test_ica_is_marked_by_where_its_sources_show(rng):
    X = rng.laplace(size=(2000, 2)) @ [[9, 1], [0, 2]]
    ica = FastICA(random_state=0).fit(X)
    assert_allclose(np.abs(top_features(ica, 1).weights[:, 0]), np.abs(ica.mixing_).max(axis=0))


def test_names_the_topics_of_the_newsgroups(shared_data):
    path = shared_data / "newsgroups20_counts.npz"
    model = make_pipeline(TfidfTransformer(), NNMF(10, random_state=0))
    model.fit(sparse.load_npz(path)[::5])
    topics = top_features(model, feature_names=np.load(path)["vocab"]).names
    for words in ({"god", "jesus"}, {"key", "encryption"}, {"game", "team"}):
        assert any(words <= set(topic) for topic in topics)


def test_errors_name_the_cause(cells):
    with pytest.raises(NotFittedError):
        top_features(make_pipeline(PCA(), KMeans()))
    with pytest.raises(TypeError, match="DBSCAN has neither components nor cluster centres"):
        top_features(DBSCAN().fit(cells))
    with pytest.raises(ValueError, match="has 1 names, but PCA was fitted on 4"):
        top_features(PCA().fit(cells), feature_names=["a"])
    with pytest.raises(ValueError, match="n == 0"):
        top_features(PCA().fit(cells), n=0)


@pytest.mark.parametrize("clusterer", [LloydKMeans(2), KMeans(2), GaussianMixture(2)])
@pytest.mark.parametrize("offset", [0, 100])
def test_a_cluster_is_named_after_what_is_low_in_it(clusterer, offset, rng):
    X = rng.normal(size=(600, 4)) + offset
    X[:200, 2] -= 8
    low = clusterer.set_params(random_state=0).fit_predict(X)[0]
    names, weights = top_features(clusterer, n=1)
    assert names[low, 0] == "x2"
    assert weights[low, 0] == pytest.approx(-8 * 2 / 3, abs=0.2)


@pytest.fixture
def counts(rng):
    """Ten common genes, and then five markers for each of three types, the first the largest."""
    types = np.repeat([0, 1, 2], [240, 30, 30])
    rates = np.full((3, 60), 0.1)
    rates[:, :10] = 40 * rng.uniform(0.95, 1.05, (3, 10))
    rates[:, 10:25] += np.repeat(np.eye(3), 5, axis=1) * 15
    return sparse.csr_array(rng.poisson(rates[types]).astype(float))


def marked_types(names):
    return sorted(tuple({(int(name[1:]) - 10) // 5 for name in row}) for row in names)


@pytest.mark.parametrize("earlier", [[], [DeflationPCA(5)]])
def test_clusters_of_counts_are_named_after_their_excess(earlier, counts):
    model = make_pipeline(*earlier, LloydKMeans(3, random_state=0)).fit(counts)
    for X in (None, counts, counts.toarray()):
        assert marked_types(top_features(model, n=5, X=X).names) == [(0,), (1,), (2,)]


def test_non_negative_components_are_named_after_what_is_particular(counts):
    model = NNMF(3, beta_loss="kullback-leibler", random_state=0).fit(counts)
    assert (model.components_.argmax(axis=1) < 10).sum() >= 2  # A common gene is largest in most.
    names, weights = top_features(model, n=5)
    assert marked_types(names) == [(0,), (1,), (2,)]
    assert weights[0, 0] == model.components_[0, int(names[0, 0][1:])]


@pytest.mark.parametrize("clusterer", [DBSCAN(1.2), AgglomerativeClustering(4), LloydKMeans(4)])
def test_with_the_rows_any_clusterer_gets_the_descriptions_effects(clusterer, cells):
    cells.loc[100] = [-9, -9, -9, 50]  # Noise for DBSCAN.
    labels = clusterer.fit_predict(cells)
    names, weights = top_features(clusterer, n=1, X=cells)
    assert len(names) == labels.max() + 1
    assert_array_equal(names[labels[[0, 20, 50]], 0], [*"abc"])
    expected = describe_clusters(cells, labels).to_frame(1).query("cluster >= 0")
    assert_allclose(weights[:, 0], expected["effect"])


def test_texts_are_described_by_their_words():
    texts = ["goal goal team", "goal goal match", "vote vote law", "vote vote bill"]
    model = make_pipeline(TfidfVectorizer(), LinkageClustering(2)).fit(texts)
    assert top_features(model, n=1, X=texts).names.tolist() == [["goal"], ["vote"]]


@pytest.mark.parametrize("columns", [[0, 1, 2, "length"], [*"aabc"], [1990, 2000, 2010, 2020]])
def test_columns_may_have_any_names(columns, cells):
    cells.columns = columns
    model = make_pipeline(DeflationPCA(2), LloydKMeans(3, random_state=0)).fit(cells)
    for X in (None, cells):
        names = top_features(model, X=X).names[model.predict(cells)[[0, 20, 50]], 0]
        assert names.tolist() == [str(name) for name in columns[:3]]


def test_a_tree_describes_its_clusters_from_the_rows_that_it_keeps(cells, counts):
    model = make_pipeline(StandardScaler(), PCA(), LinkageClustering(3)).fit(cells)
    excess = (cells.groupby(model[-1].labels_).mean() - cells.mean()) / cells.std(ddof=0)
    names, weights = top_features(model)
    for expected, row_names, row in zip(excess.to_dict("records"), names, weights, strict=True):
        assert dict(zip(row_names, row, strict=True)) == pytest.approx(expected)
    names = top_features(LinkageClustering(3).fit(counts), n=5).names
    assert marked_types(names) == [(0,), (1,), (2,)]


@pytest.mark.parametrize(
    "clusterer",
    [
        *(
            MixtureClustering(3, covariance_type=t, random_state=0)
            for t in ("full", "tied", "diag")
        ),
        *(LinkageClustering(3, linkage="average", metric=m) for m in ("seuclidean", "gower")),
    ],
)
def test_a_large_unit_does_not_lead_where_the_model_ignores_units(clusterer, cells):
    X = cells.assign(common=1e6 * (np.arange(100) % 9))
    labels = clusterer.fit_predict(X)[[0, 20, 50]]
    names, weights = top_features(clusterer, n=1)
    assert names[labels, 0].tolist() == [*"abc"]
    assert_allclose(weights[labels, 0], [4, 3.5, 2.5], atol=0.2)


def test_gowers_categories_are_named(cells):
    X = cells.assign(organ=np.repeat(["lung", "gut", None, "skin"], [20, 30, 5, 45]))
    model = LinkageClustering(3, linkage="average", metric="gower").fit(X)
    assert "organ=gut" in top_features(model, n=2).names[1]
    assert_array_equal(top_features(model, n=3).names, top_features(model, n=3, X=X).names)


def test_rows_keep_their_cluster_numbers_if_x_lacks_a_cluster(cells):
    names, weights = top_features(LinkageClustering(3).fit(cells), n=2, X=cells[20:])
    assert np.isnan(weights[0]).all()
    assert names[[1, 2], weights[1:].argmax(axis=1)].tolist() == ["b", "c"]


def test_a_fit_of_nothing_but_noise_is_refused(cells):
    with pytest.raises(ValueError, match="calls every row noise"):
        top_features(DensityClustering(80).fit(cells))
