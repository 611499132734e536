"""Memory, and work counted in searches, since times vary."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.cluster import hierarchy
from threadpoolctl import threadpool_limits

from skunsup import LinkageClustering
from skunsup._core.data import memory
from skunsup._linkage import centres, chain, closest_first, row_cache

N = 6000
TRIANGLE = 4 * N**2  # The bytes of SciPy's condensed matrix.


def peak_bytes(X, **options):
    LinkageClustering(**options).fit(X[:2100])  # Compiling allocates too.
    with threadpool_limits(2):
        tracemalloc.start()
        LinkageClustering(**options).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [
        *[(linkage, "euclidean") for linkage in ("ward", "single", "centroid", "median")],
        ("average", "cosine"),
        ("single", "cityblock"),
    ],
)
def test_these_hold_no_matrix(rng, linkage, metric):
    assert peak_bytes(rng.normal(size=(N, 10)), linkage=linkage, metric=metric) < TRIANGLE / 8


def test_sparse_ward_holds_neither_a_matrix_nor_dense_rows(rng):
    X = sparse.csr_array(
        (rng.uniform(size=5 * N), (np.arange(5 * N) // 5, rng.integers(N, size=5 * N)))
    )
    assert peak_bytes(X) < TRIANGLE / 8


def test_the_others_reserve_well_under_a_triangle(rng):
    X = rng.normal(size=(N, 10)) * rng.lognormal(size=(N, 1))
    assert peak_bytes(X, linkage="complete") < 0.75 * TRIANGLE


@pytest.mark.parametrize("linkage", ["complete", "average"])
def test_the_cache_of_rows_copes_with_the_most_unions_and_the_longest_chain(linkage):
    places = np.cumsum(np.linspace(2, 1, 1500))
    for X in np.add.outer(places, [0, 0.01]), np.r_[places, places[-1] + np.cumsum(1 / places)]:
        model = LinkageClustering(linkage=linkage).fit(X.reshape(-1, 1))
        assert_allclose(model.linkage_matrix_, hierarchy.linkage(X.reshape(-1, 1), linkage))


def test_what_cannot_fit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16e9)
    monkeypatch.delattr(row_cache, "follow_chain")
    with pytest.raises(MemoryError, match=r"500,000 rows needs 680\.3 GB.* 16\.0 GB.*LloydKMeans"):
        LinkageClustering(linkage="complete").fit(np.zeros((500_000, 2)))


def test_the_limit_of_a_container_counts(monkeypatch, tmp_path):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text("1000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", list(tmp_path.iterdir()))
    assert memory.memory_limit() == 1e6


DEGENERATE = {
    "equal rows": lambda n: np.ones((n, 2)),
    "squares": lambda n: np.arange(n)[:, None] ** 2.0,
    "simplex": lambda n: np.eye(n) * 0.7,
    "hub": lambda n: np.diag(np.r_[0, np.linspace(1, 1.1, n - 1)]),
}


@pytest.mark.parametrize("linkage", ["ward", "average", "centroid", "median"])
@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.filterwarnings("ignore:X has only 1 distinct")
def test_degenerate_rows_take_a_bounded_number_of_searches_each(monkeypatch, route, linkage, name):
    counts = []

    def count(owner, attribute, amount):
        original = getattr(owner, attribute)
        monkeypatch.setattr(owner, attribute, lambda *a: counts.append(amount(*a)) or original(*a))

    for module, step in (chain, "_follow"), (closest_first, "_merge_closest"):
        monkeypatch.setattr(module, "searches_per_call", lambda clusters: 10)
        count(module, step, lambda *arguments: 10)
    count(centres.Centres, "search", lambda clusters, queries: len(queries))
    LinkageClustering(linkage=linkage).fit(DEGENERATE[name](600))
    assert 600 <= sum(counts) < 50 * 600  # Searching all after each merge would take 300 each.
