import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, log, tanh
from skunsup._core.simd.jit import kernel

pytestmark = pytest.mark.kernels


@kernel
def elementary(x, out):
    for j in range(0, len(x), v.lanes(x)):
        left = len(x) - j
        values = v.load_first(x, j, left)
        v.store_first(out, (0, j), left, exp(values))
        v.store_first(out, (1, j), left, tanh(values))
        v.store_first(out, (2, j), left, log(abs(values)))


@kernel
def arithmetic(x, out):
    a = v.load(x, 0)
    b = 2 * a - 1
    b /= v.sqrt(abs(a))
    b += v.where((a > 0) & ~(a >= 1), -a, 3) + v.minimum(a, 0.5) * v.maximum(a, v.iota(a))
    v.store(out, 0, b)
    return v.total(a), v.smallest(a), v.largest(a), v.lowest_bit(v.bits(a == x[1]))


@kernel
def load_at(x, index):
    v.prefetch(x, index + 1000)
    return v.total(v.load(x, index))


def test_elementary_functions_match_numpy(dtype):
    magnitudes = np.geomspace(1e-30, 80, 1001)
    x = np.concatenate([magnitudes, -magnitudes, np.linspace(0.5, 2, 99)]).astype(dtype)
    out = np.empty((3, len(x)), dtype)
    elementary(x, out)
    assert_allclose(out, [np.exp(x), np.tanh(x), np.log(abs(x))], rtol=6 * np.finfo(dtype).eps)


def test_elementary_functions_are_finite_at_the_extremes(dtype):
    out = np.empty((3, 3), dtype)
    elementary(np.array([-1e30, 0, 1e30], dtype), out)
    assert np.isfinite(out).all()
    assert_array_equal(out[0, :2], [0, 1])
    assert_array_equal(out[1], [-1, 0, 1])


def test_operators_match_numpy(rng, dtype):
    x = rng.standard_normal(v.REGISTER_BYTES // np.dtype(dtype).itemsize).astype(dtype)
    out = np.empty(len(x))
    assert arithmetic(x, out) == pytest.approx((x.sum(), x.min(), x.max(), 1), rel=1e-5)
    expected = (2 * x - 1) / np.sqrt(abs(x)) + np.where((x > 0) & (x < 1), -x, 3)
    expected += np.minimum(x, 0.5) * np.maximum(x, np.arange(len(x)))
    assert_allclose(out, expected, atol=1e-5)


@pytest.mark.parametrize("index", [-1, 63])
def test_canary_a_vector_load_past_the_end_raises(index, pytestconfig):
    if not pytestconfig.getoption("--with-canary"):
        pytest.skip("only with --with-canary and NUMBA_BOUNDSCHECK=1")
    assert load_at(np.ones(64), 0) == v.REGISTER_BYTES // 8
    with pytest.raises(IndexError):
        load_at(np.ones(64), index)


@kernel
def gather(indices, table, out):
    real, imaginary = v.gather_pairs(indices, 3, table)
    v.store(out, (0, 0), real)
    v.store(out, (1, 0), imaginary)


@pytest.mark.parametrize("width", [2, 4])
def test_gather_pairs_reads_the_listed_rows(rng, width):
    table, lanes = rng.random((50, width), np.float32), v.REGISTER_BYTES // 4
    indices, out = rng.integers(50, size=3 + lanes, dtype=np.int32), np.empty((2, lanes))
    gather(indices, table.view(np.complex64)[:, -1], out)
    assert_array_equal(out, table[indices[3:], -2:].T)


@kernel
def invert(x, out):
    v.store(out, 0, v.rough_reciprocal(v.load(x, 0, v.wide(x))))


def test_rough_reciprocal_has_14_bits():
    x = np.geomspace(1, 1e30, v.REGISTER_BYTES // 2, dtype=np.float32)
    out = np.empty_like(x)
    invert(x, out)
    assert_allclose(out, 1 / x, rtol=2**-14)
    assert out[0] == 1
