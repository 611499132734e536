import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skunsup._core.parallel.per_thread import slot_of, used_slots, zeros_per_thread
from skunsup._core.simd.jit import kernel

pytestmark = pytest.mark.kernels


@kernel
def sign_slots(scratch, n_threads):
    for thread in range(n_threads):
        slot = slot_of(scratch, thread)
        for j in range(len(slot)):
            slot[j] += thread + 1


@pytest.mark.parametrize("n_threads", [1, 2, 5])
@pytest.mark.parametrize("length", [1, 300, 8191, 8192, 32_768, 32_769])
def test_each_thread_has_a_slot_of_zeros_to_itself(n_threads, length):
    sign_slots(scratch := zeros_per_thread((n_threads, length), float), n_threads)
    assert_array_equal(used_slots(scratch), np.arange(1, n_threads + 1)[:, None] * np.ones(length))


@pytest.mark.parametrize("length", [300, 5_000, 30_000])
def test_slots_lie_a_prefetcher_s_reach_apart_and_no_further(length):
    slots = used_slots(zeros_per_thread((3, length), float))
    assert 2**16 <= slots.strides[0] - 8 * length <= 2**18
