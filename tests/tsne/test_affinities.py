import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import entropy

from skunsup._tsne.affinities import conditional_affinities, joint_affinities


def exact_row(distances, perplexity):
    def row(log_precision):
        return softmax(-np.exp(log_precision) * distances**2)

    return row(brentq(lambda x: entropy(row(x)) - np.log(perplexity), -30, 30))


@pytest.mark.parametrize("perplexity", [1.5, 5, 30])
def test_affinities_match_a_root_finder(rng, perplexity):
    distances = np.sort(rng.gamma(3, size=(100, 91)))
    indices = np.array([rng.permutation(100)[:91] for _ in range(100)], np.int32)
    half = np.zeros((100, 100))
    np.put_along_axis(half, indices, [exact_row(row, perplexity) for row in distances], axis=1)
    P = joint_affinities(indices, conditional_affinities(distances, perplexity))
    assert_allclose(P.toarray(), (half + half.T) / 200, rtol=1e-3, atol=1e-9)


@given(st.integers(0, 2**31), st.integers(-130, 130), st.floats(0.01, 3), st.floats(1.5, 30))
def test_perplexity_is_met_at_any_unit_and_spread(seed, power, spread, perplexity):
    distances = 10.0 ** (power + spread * np.random.default_rng(seed).normal(size=(20, 91)))
    affinities = conditional_affinities(np.sort(distances), perplexity)
    assert_allclose(affinities.sum(axis=1), 1, rtol=1e-5)
    assert_allclose(np.exp(entropy(affinities, axis=1)), perplexity, rtol=1e-3)


@pytest.mark.parametrize(
    ("distances", "expected"),
    [
        ([2, 2, 2, 2, 3, 9], [0.25, 0.25, 0.25, 0.25, 0, 0]),
        ([0, 0, 0, 0], [0.25] * 4),
        ([1, 5, np.inf, np.inf], [0.5, 0.5, 0, 0]),
        ([np.inf, np.inf], [0, 0]),
        ([7], [1]),
    ],
)
def test_a_perplexity_out_of_reach_is_approached(distances, expected):
    assert_allclose(conditional_affinities(np.array([distances], float), 3), [expected], atol=1e-6)
