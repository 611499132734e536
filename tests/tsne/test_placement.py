import numpy as np
import pytest
from scipy.optimize import minimize

from skunsup._core.neighbors.lists import Neighbours
from skunsup._tsne.affinities import conditional_affinities
from skunsup._tsne.placement import place
from skunsup._tsne.tree import kd_order


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_new_rows_settle_at_a_minimum_of_their_divergence(rng, n_components):
    embedding = rng.uniform(0, 10, (400, n_components))
    gaps = np.linalg.norm(rng.uniform(0, 10, (20, 1, n_components)) - embedding, axis=2)
    indices = gaps.argsort()[:, :16]
    found = Neighbours(indices, np.take_along_axis(gaps, indices, axis=1))

    def divergence(y, nearest, affinities):
        spreads = 1 + ((y - embedding) ** 2).sum(axis=1)
        return 1.5 * affinities @ np.log(spreads[nearest]) + np.log(np.sum(1 / spreads))

    placed = place(embedding, kd_order(embedding), found, 5).astype(float)
    rows = zip(indices, conditional_affinities(found.distances, 5), strict=True)
    for y, row in zip(placed, rows, strict=True):
        assert y == pytest.approx(minimize(divergence, y, row).x, abs=0.02)
