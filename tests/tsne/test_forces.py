import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup._tsne.forces import Forces
from skunsup._tsne.tree import LEAF, build_tree, kd_order

pytestmark = pytest.mark.kernels


def random_affinities(rng, n):
    """Rows of every length from none to a few vectors."""
    half = rng.random((n, n)) * (rng.random((n, n)) < rng.random(n) * 30 / n + 2 / n**2)
    half[0, 1] = 1
    P = half + half.T
    np.fill_diagonal(P, 0)
    return sparse.csr_array((P / P.sum()).astype(np.float32))


def clumps(rng, n, n_components, span):
    centres = rng.random((10, n_components))
    return np.float32(span * rng.normal(centres[rng.integers(10, size=n)], 0.05))


def exact_forces(P, Y):
    gaps = Y[:, None].astype(np.float64) - Y
    w = 1 / (1 + (gaps**2).sum(axis=2))
    np.fill_diagonal(w, 0)
    pulls, pushes = (np.einsum("ij,ijk->ik", weights, gaps) for weights in (P * w, w * w))
    return pulls, pushes, w.sum(), np.sum(P[P > 0] * np.log(P[P > 0] * w.sum() / w[P > 0]))


def measured(forces):
    divergence, axes = forces.divergence(), slice(forces.n_components)
    slots = forces.tree.order[: len(forces.places)].argsort()
    pushes = forces.repulsion[axes, slots[forces.numbers]].T
    return forces.attraction[axes, forces.numbers].T, pushes, forces.normaliser, divergence


def follow_places(forces):
    forces.tree = build_tree(forces.places, forces.tree.order[: len(forces.places)], 2)


def assert_near_exact(forces, P, Y):
    pulls, pushes, normaliser, divergence = measured(forces)
    expected = exact_forces(P.toarray(), Y)
    assert_allclose(pulls, expected[0], atol=1e-5 * abs(expected[0]).max())
    # The repulsion is approximate. The manual states its error on real maps.
    assert np.linalg.norm(pushes - expected[1]) < 0.05 * np.linalg.norm(expected[1])
    assert normaliser == pytest.approx(expected[2], rel=0.01)
    assert divergence == pytest.approx(expected[3], abs=0.01)


@pytest.mark.parametrize("n_components", [1, 2, 3])
@pytest.mark.parametrize(
    "n", [2, 3, LEAF - 1, LEAF, LEAF + 1, 4 * LEAF, 4 * LEAF + 1, 16 * LEAF + 1]
)
def test_forces_match_numpy_around_the_tree_sizes(rng, n, n_components):
    P, Y = random_affinities(rng, n), clumps(rng, n, n_components, 20)
    assert_near_exact(Forces(P, Y), P, Y)


@pytest.mark.parametrize("n_components", [1, 2, 3])
@pytest.mark.parametrize("span", [1e-4, 0.3, 2, 15, 150])
def test_forces_match_numpy_at_every_stage_of_a_map(rng, span, n_components):
    P, Y = random_affinities(rng, 1100), clumps(rng, 1100, n_components, span)
    assert_near_exact(Forces(P, Y), P, Y)


def test_forces_stay_right_when_a_place_leaves_its_leaf(rng):
    P, Y = random_affinities(rng, 1000), clumps(rng, 1000, 2, 100)
    forces = Forces(P, Y)
    forces.places[0] = forces.places[-1] + 0.5
    follow_places(forces)
    assert_near_exact(forces, P, forces.embedding)
    assert forces.sort_if_stale() is None
    pushes, expected = measured(forces)[1], exact_forces(P.toarray(), forces.embedding)[1]
    assert_allclose(pushes, expected, atol=0.1)  # The newcomer alone pushes by 0.3.


def test_shuffled_places_are_sorted_before_they_make_a_step_quadratic(rng):
    forces = Forces(random_affinities(rng, 1000), clumps(rng, 1000, 2, 100))
    rng.shuffle(forces.places)
    follow_places(forces)
    assert_array_equal(forces.sort_if_stale(), np.minimum(forces.tree.order, 999))
    assert_array_equal(forces.tree.order[:1000], kd_order(forces.places))


@pytest.mark.parametrize("n", [1, LEAF + 1, 5 * LEAF, 70_001])
def test_leaves_on_a_line_are_runs_of_the_sorted_places(rng, n):
    places = rng.permutation(n)
    assert_array_equal(places[kd_order(places[:, None])] // LEAF, np.arange(n) // LEAF)
