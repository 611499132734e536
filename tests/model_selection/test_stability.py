import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline

from skunsup import LinkageClustering, LloydKMeans
from skunsup.model_selection import cluster_stability
from skunsup.model_selection._stability import best_jaccard


def stability(clusterer, X, **options):
    return cluster_stability(clusterer, X, n_resamples=8, random_state=0, **options)


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 4)), min_size=1))
def test_best_jaccard_matches_sets(pairs):
    original, found = np.array(pairs).T
    expected = np.full(4, np.nan)
    for k in set(original) - {-1}:
        old, news = original == k, [found == j for j in range(5)]
        expected[k] = max((old & new).sum() / (old | new).sum() for new in news)
    assert_allclose(best_jaccard(original, found, 4), expected)


@pytest.mark.parametrize(
    "clusterer",
    [
        LloydKMeans(3),
        LinkageClustering(3),
        AgglomerativeClustering(3),
        DBSCAN(3),
        GaussianMixture(3),
    ],
)
def test_real_groups_always_come_back(clusterer, blobs):
    result = stability(clusterer, pl.DataFrame(blobs.copy()))
    assert_array_equal(np.bincount(result.labels), [40, 40, 40])
    assert_array_equal(result.jaccard, 1)


def test_the_halves_of_a_split_group_are_unstable(blobs):
    labels, jaccard = stability(LloydKMeans(4), blobs)
    assert jaccard[np.bincount(labels) < 40].max() < jaccard[np.bincount(labels) == 40].max()
    assert jaccard[np.bincount(labels) < 40].mean() < 0.75


def test_noise_is_no_cluster(blobs):
    labels, jaccard = stability(DBSCAN(3), np.vstack([blobs, [99, 99]]))
    assert labels[-1] == -1
    assert_array_equal(jaccard, [1, 1, 1])
    assert stability(DBSCAN(1e-9), blobs).jaccard.shape == (0,)


def test_a_lone_row_counts_only_when_drawn(blobs):
    assert_array_equal(stability(LinkageClustering(4), np.vstack([blobs, [99, 99]])).jaccard[3], 1)


def test_distances_are_resampled_both_ways(scaled_arrests):
    expected = stability(LinkageClustering(4, linkage="average"), scaled_arrests).jaccard
    model = LinkageClustering(4, linkage="average", metric="precomputed")
    assert_allclose(stability(model, pairwise_distances(scaled_arrests)).jaccard, expected)


def test_connectivity_is_resampled_too(scaled_arrests):
    model = AgglomerativeClustering(4, connectivity=kneighbors_graph(scaled_arrests, 49))
    expected = stability(AgglomerativeClustering(4), scaled_arrests).jaccard
    assert_allclose(np.sort(stability(model, scaled_arrests).jaccard), np.sort(expected))


def test_texts(texts):
    model = make_pipeline(TfidfVectorizer(), KMeans(2, n_init=3))
    assert_array_equal(stability(model, texts).jaccard, [1, 1])


def test_worker_processes_give_the_same_result(scaled_arrests):
    serial, parallel = (stability(KMeans(5), scaled_arrests, n_jobs=n) for n in (1, 2))
    assert_array_equal(serial.labels, parallel.labels)
    assert_array_equal(serial.jaccard, parallel.jaccard)


def test_refuses_no_resamples(blobs):
    with pytest.raises(ValueError, match="n_resamples == 0"):
        cluster_stability(KMeans(), blobs, n_resamples=0)


def test_a_resample_may_have_fewer_rows_than_there_are_clusters():
    X = np.array([[0.0], [0.1], [10], [20], [30]])
    result = cluster_stability(LinkageClustering(4), X, random_state=0)
    assert result.jaccard[0] < 1
    assert result.jaccard[1:].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "clusterer",
    [LloydKMeans(3, min_size=30, max_size=50), LinkageClustering(3, min_cluster_size=30)],
)
def test_limits_on_sizes_shrink_with_the_resample(clusterer, blobs):
    assert cluster_stability(clusterer, blobs, 5, random_state=0).jaccard.min() > 0.95
