"""No bit depends on how many threads there are, or on which of them ran a task."""

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skunsup._core.parallel import planner, threads
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel


def test_neither_the_thread_count_nor_the_order_of_tasks_changes_a_bit(
    estimator, make_table, monkeypatch
):
    X = make_table(800, 48) * np.random.default_rng(0).uniform(0.9, 1, (800, 48))  # Sums round.
    for name, value in ("_LEAST_TASK", 1), ("_LEAST_SHARE_OF_WORK", 0), ("_MOST_TASKS", 16):
        monkeypatch.setattr(planner, name, value)
    launch, run_in_order, shared = parallel_kernel.__call__, threads._run_in_order, []

    def counted_launch(kernel, tasks, *args):
        if not kernel.__module__.startswith(("skunsup._core.data", "skunsup._core.parallel")):
            shared.append(n_threads_for(tasks))  # Validation alone must not pass this test.
        launch(kernel, tasks, *args)

    def counted_run(function, items, receive):
        shared.append(min(len(items), threads.allowed_threads()))
        run_in_order(function, items, receive)

    def backwards(kernel, tasks, *args):  # On few cores, threads seldom change the order.
        for start in reversed(range(0, tasks.n_items, tasks.size)):
            stop = min(start + tasks.size, tasks.n_items)
            assert not kernel._launch(threads.pool().board, start, stop, tasks.size, 1, *args)

    def results(n_threads, launcher):
        monkeypatch.setattr(parallel_kernel, "__call__", launcher)
        with threads.own_threads(n_threads):
            model = clone(estimator)
            return np.vstack([model.fit_transform(X), model.transform(X[:200] + 1)])

    expected = results(1, launch)
    monkeypatch.setattr(threads, "_run_in_order", counted_run)
    assert_array_equal(results(8, counted_launch), expected)
    assert max(shared) == 8
    assert_array_equal(results(8, backwards), expected)
