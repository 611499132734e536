import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from skunsup._core.linalg.nnls import nonnegative_least_squares

pytestmark = pytest.mark.kernels


@given(
    seed=st.integers(0, 2**32 - 1), n=st.integers(1, 40), d=st.integers(1, 25), k=st.integers(1, 60)
)
def test_solutions_match_scipy_for_matrices_of_either_sign(seed, n, d, k):
    rng = np.random.default_rng(seed)
    A, B = rng.standard_normal((d + k, k)), rng.standard_normal((d + k, n))
    order, scales, out = rng.permutation(k), rng.uniform(1, 2, k), np.empty((n, k))
    nonnegative_least_squares(A.T @ A, A.T @ B, np.float64, out, order, scales)
    expected = np.array([optimize.nnls(A, b)[0] for b in B.T])
    assert out[:, order] / scales == pytest.approx(expected, abs=1e-8)
