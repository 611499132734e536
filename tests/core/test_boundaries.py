"""The distances across a boundary, and the valleys and gaps that they show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skunsup._core.selection.boundaries import measure_boundaries
from skunsup._core.selection.valleys import gaps, valley_depths


def between(first, second):
    X, middle = np.vstack([first, second]), len(first)
    return measure_boundaries(X, np.arange(len(X)), np.array([[[0, middle], [middle, len(X)]]]))


@pytest.mark.kernels
@pytest.mark.parametrize("n_columns", [1, 3, 24])
def test_boundaries_match_sorted_distances(n_columns, rng):
    X, members = 1e6 + rng.normal(size=(400, n_columns)), rng.permutation(400)
    sides = np.array([[[0, 2], [2, 35]], [[35, 52], [0, 35]], [[52, 220], [220, 400]]])
    found = measure_boundaries(X, members, sides)
    for place, (own, other) in enumerate(pair for a, b in sides for pair in [(a, b), (b, a)]):
        rows, others = members[slice(*own)], members[slice(*other)]
        least = min(len(rows), len(others))
        k = min(round(least**0.5), 12, least - 1)
        within = np.sort(cdist(X[rows], X[rows]))[:, 1 : k + 1]
        across = np.sort(cdist(X[rows], X[others]))[:, :k]
        entries = slice(*found.starts[place : place + 2])
        assert_array_equal(found.rows[entries], rows)
        expected = (across - within).mean(1), across[:, 0], within[:, 0], within[:, min(k, 4) - 1]
        assert_allclose(np.array(found[2:])[:, entries], expected, atol=1e-5)


@pytest.mark.kernels
def test_large_sides_are_thinned_alike_and_a_single_row_has_no_valley(rng):
    found = between(rng.normal(size=(3000, 2)), rng.normal(size=(1000, 2)))
    assert_array_equal(np.diff(found.starts), [450, 150])
    assert len(np.unique(found.rows)) == 600
    assert valley_depths(between([[9.0, 9]], rng.normal(size=(50, 2))), np.ones(51), 2) == 0


@pytest.mark.kernels
def test_a_boundary_between_rings_is_deeper_and_wider_than_one_across_them(rng):
    angles, radii = rng.uniform(0, 2 * np.pi, 600), np.repeat([0.25, 0.5], 300)
    X = (radii + rng.normal(0, 0.01, 600))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    rings, halves = between(X[:300], X[300:]), between(X[X[:, 0] < 0], X[X[:, 0] >= 0])
    assert valley_depths(rings, np.ones(600), 2) > 3 * valley_depths(halves, np.ones(600), 2)
    assert gaps(halves) < 2 < 5 < gaps(rings)
