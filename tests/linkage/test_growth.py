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
from skunsup._linkage import chain, closest_first, first_merges, rounds, row_cache
from skunsup._linkage.linkages import LINKAGES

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


@pytest.mark.parametrize("linkage", ["ward", "single", "centroid"])
def test_wide_rows_take_a_few_copies_of_themselves(rng, linkage):
    X = rng.normal(size=(4200, 200))
    assert peak_bytes(X, linkage=linkage) < 4 * X.nbytes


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
    monkeypatch.delattr(row_cache, "make_filler")
    with pytest.raises(MemoryError, match=r"500,000 rows needs 694\.4 GB.* 16\.0 GB.*LloydKMeans"):
        LinkageClustering(linkage="complete").fit(np.arange(1e6).reshape(-1, 2))


@pytest.fixture
def searches(monkeypatch):
    """How many searches each round, or each call of a serial kernel, may have made."""
    counts = []

    def count(owner, attribute, amount):
        original = getattr(owner, attribute)

        def counted(*arguments):
            counts.append(amount(result := original(*arguments)))
            return result

        monkeypatch.setattr(owner, attribute, counted)

    for module, step in (chain, "_follow"), (closest_first, "_merge_closest"):
        monkeypatch.setattr(module, "steps_per_interrupt", lambda cost: 10)
        count(module, step, lambda result: 10)
    count(rounds, "_most_urgent", len)
    count(first_merges, "_merge", len)
    return counts


DEGENERATE = {
    "squares": lambda n: np.arange(n)[:, None] ** 2.0,
    "wide squares": lambda n: np.outer(np.arange(n) ** 2.0, np.ones(20)),
    "simplex": lambda n: np.eye(n) * 0.7,
    "hub": lambda n: np.diag(np.r_[0, np.linspace(1, 1.1, n - 1)]),
}


@pytest.mark.parametrize("linkage", ["ward", "average", "centroid", "median"])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_rows_take_a_bounded_number_of_searches_each(searches, route, linkage, name):
    LinkageClustering(linkage=linkage).fit(DEGENERATE[name](600))
    assert 600 <= sum(searches) < 50 * 600  # Searching all after each merge would take 300 each.


@pytest.mark.parametrize("linkage", LINKAGES)
def test_repeated_rows_take_no_searches(rng, searches, linkage):
    heights = LinkageClustering(linkage=linkage).fit(rng.integers(1, 6, (80_000, 3))).distances_
    assert np.count_nonzero(heights) == 5**3 - 1
    assert sum(searches) < 10 * 5**3
