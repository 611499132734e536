import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skunsup._core.crew import Crew
from skunsup._core.threads import own_threads, parallel_map, parallel_sum, scratch


def meeting(action=lambda: None):
    """Work that the caller and one helper must both join. Only the helper takes the action."""
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work():
        both.wait()
        if threading.get_ident() != caller:
            action()

    return work


@pytest.mark.parametrize("pause", [0, 1e-4, 3e-4, 0.01])
def test_a_helper_comes_whether_it_was_awake_dozing_off_or_asleep(pause):
    crew, visits = Crew(), []
    for _ in range(50):
        crew.share(meeting(lambda: visits.append(1)), 1)
        threading.Event().wait(pause)
    assert len(visits) == 50


def test_helpers_go_back_to_sleep():
    crew = Crew()
    crew.share(meeting(), 1)
    closing = threading.Thread(target=crew._pool.shutdown, daemon=True)
    closing.start()
    closing.join(60)
    assert not closing.is_alive()
    assert not crew._free


def test_a_helpers_error_reaches_the_caller_and_the_crew_goes_on():
    crew = Crew()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            crew.share(meeting(lambda: 1 / 0), 1)


def test_helpers_keep_nothing_of_a_finished_job():
    crew, array = Crew(), np.ones(3)
    crew.share(meeting(array.sum), 1)
    alive = weakref.ref(array)
    del array
    assert alive() is None


def test_callers_that_share_the_pool_each_get_their_own_results():
    def sums(offset):
        with own_threads(4):
            return [parallel_sum(lambda i: [i + offset], range(n)) for n in range(1, 100)]

    with ThreadPoolExecutor(4) as pool:
        for offset, results in enumerate(pool.map(sums, range(4))):
            assert results == [list(range(offset, offset + n)) for n in range(1, 100)]


def test_scratch_is_reused_within_a_thread_and_never_shared():
    space, both = scratch(np.zeros), threading.Barrier(2, timeout=60)
    assert space(3) is space(3)
    assert len(space(4)) == 4
    with own_threads(2):
        first, second = parallel_map(lambda _: (both.wait(), space(4))[1], "ab")
    assert first is not second
