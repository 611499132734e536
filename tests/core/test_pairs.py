import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skunsup._core.simd import pairs
from skunsup._core.simd import vectors as v


@pytest.mark.kernels
@pytest.mark.parametrize("is_native", sorted({False, pairs.HAS_PAIR_PRODUCTS}))
def test_pairs_are_rounded_and_multiplied_exactly(rng, monkeypatch, is_native):
    def multiply(x, y, out):
        a, b = (
            pairs.round_to_pairs(v.load(x, 0, v.wide(x))),
            pairs.round_to_pairs(v.load(y, 0, v.wide(y))),
        )
        v.store(out, 0, pairs.add_pair_products(a, b, v.splat(a, 7)))

    monkeypatch.setattr(pairs, "HAS_PAIR_PRODUCTS", is_native)
    x, y = rng.uniform(-32_000, 32_000, (2, v.REGISTER_BYTES // 2)).astype(np.float32)
    out = np.empty(len(x) // 2, np.int32)
    numba.njit(multiply)(x, y, out)  # With no cache, as the two variants have one signature.
    products = np.rint(x).astype(int) * np.rint(y).astype(int)
    assert_array_equal(out, products.reshape(-1, 2).sum(axis=1) + 7)
