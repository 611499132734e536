import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import Tasks, plan
from skunsup._core.parallel.pool import Pool
from skunsup._core.parallel.threads import own_threads, parallel_map, parallel_sum, scratch


def meeting(action=lambda: None):
    """Work that the caller and one worker must both join. Only the worker takes the action."""
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work():
        both.wait()
        if threading.get_ident() != caller:
            action()

    return work


@pytest.mark.parametrize("pause", [0, 1e-4, 3e-4, 0.01])
def test_a_worker_comes_whether_it_was_awake_dozing_off_or_asleep(pause):
    pool, visits = Pool(), []
    for _ in range(50):
        pool.share(meeting(lambda: visits.append(1)), 1)
        threading.Event().wait(pause)
    assert len(visits) == 50


def test_workers_go_back_to_sleep():
    pool = Pool()
    pool.share(meeting(), 1)
    deadline = time.monotonic() + 60
    while not pool._asleep and time.monotonic() < deadline:
        time.sleep(0.01)
    assert pool._asleep == {1}


def test_a_workers_error_reaches_the_caller_and_the_pool_goes_on():
    pool = Pool()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            pool.share(meeting(lambda: 1 / 0), 1)


def test_workers_keep_nothing_of_a_finished_job():
    pool, array = Pool(), np.ones(3)
    pool.share(meeting(array.sum), 1)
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


@parallel_kernel
def count_visits(start, stop, thread, visits):
    for i in range(start, stop):
        visits[thread, i] += 1


def visits_of(tasks, n_threads):
    with own_threads(n_threads):
        visits = np.zeros((n_threads_for(tasks), tasks.n_items), np.int64)
        count_visits(tasks, visits)
    return visits


@pytest.mark.kernels
@pytest.mark.parametrize("n_threads", [1, 2, 8])
@pytest.mark.parametrize("tasks", [(0, 1, 1), (1, 5, 1), (1000, 7, 1), (1000, 7, 500), (64, 1, 3)])
def test_a_parallel_kernel_visits_each_item_once(tasks, n_threads):
    for _ in range(20):
        assert (visits_of(Tasks(*tasks), n_threads).sum(axis=0) == 1).all()


def test_workers_take_part_in_a_parallel_kernel():
    deadline = time.monotonic() + 60
    while not visits_of(Tasks(10**6, 100, 10**6), 2)[1].any():
        assert time.monotonic() < deadline


@parallel_kernel
def note_order(start, stop, thread, n_run, turns):
    turns[thread, start] = n_run[thread] = n_run[thread] + 1


def test_a_thread_begins_with_its_own_share_and_then_takes_the_others_from_the_end():
    n_run, turns = np.zeros(4, np.int64), np.zeros((4, 4000), np.int64)
    with own_threads(4):
        note_order(Tasks(4000, 1, 4000), n_run, turns)
    for thread, by_share in enumerate(turns.reshape(4, 4, 1000)):
        own = by_share[thread]
        n_own = np.count_nonzero(own)
        assert own[:n_own].tolist() == list(range(1, n_own + 1))
        assert all((np.diff(row[row > 0]) < 0).all() for row in np.delete(by_share, thread, 0))


def test_callers_with_different_limits_share_the_board():
    def all_once(n_threads):
        return all(
            (visits_of(Tasks(20_000, 50, 1000), n_threads).sum(axis=0) == 1).all()
            for _ in range(100)
        )

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(all_once, [2, 8, 3]))


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1, 3), (5, 1), (7, 3, 11), (9, 30_001)])
def test_sum_of_parts_adds_them_in_order(rng, dtype, shape):
    parts = rng.normal(size=shape).astype(dtype)
    np.testing.assert_array_equal(sum_of_parts(parts.copy()), sum(parts))


@given(
    st.integers(0, 10**9), st.floats(0, 1e9), st.integers(1, 48), st.none() | st.integers(0, 10**6)
)
def test_a_plan_covers_the_items_within_its_limits(n_items, cost, multiple, most):
    tasks = plan(n_items, cost, multiple=multiple, most=most)
    assert (tasks.n_tasks - 1) * tasks.size < n_items <= tasks.n_tasks * tasks.size
    assert tasks.size % multiple == 0
    assert most is None or tasks.size < max(most, 1) + multiple
    assert (tasks.size - multiple) * cost <= 1e8


def test_a_plan_keeps_short_work_whole_and_cuts_long_work_finely():
    assert plan(1000, 10).n_tasks == 1
    assert plan(2**20, 100).n_tasks == 256
    assert plan(2**20, 100, overhead=1e6).n_tasks == 4
