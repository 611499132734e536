"""Threads, forks, interrupts and awkward installations."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

import skunsup
from skunsup._core.data.rows import LocalRows
from skunsup._core.parallel import blas, threads

FIRST_FIT = """
import numpy, skunsup
X = numpy.array([[0, 0], [3, 4]], "{dtype}")
print(skunsup.DeflationPCA(1).fit_transform(X).max().round(3), skunsup.__file__)
"""


def start_python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, **options
    )


def test_fits_from_several_threads_agree_and_leave_blas_as_found(estimator, make_table):
    X = make_table(300, 500)
    expected, before = clone(estimator).fit_transform(X), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: clone(estimator).fit_transform(X), range(3)):
            assert_array_equal(result, expected)
    assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")
def test_a_forked_child_can_fit(estimator, make_table):
    X = make_table(300, 500)
    expected = clone(estimator).fit_transform(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(estimator.fit_transform, [X]).get(120), expected)


def test_a_search_in_worker_processes_matches_a_serial_one(X):
    model, grid = skunsup.LloydKMeans(random_state=0), {"n_clusters": [2, 4]}
    serial, parallel = (GridSearchCV(model, grid, n_jobs=n).fit(X).cv_results_ for n in (1, 2))
    assert_array_equal(serial["mean_test_score"], parallel["mean_test_score"])


def test_the_pool_keeps_to_the_limit_and_uses_all_of_it(monkeypatch):
    with threadpool_limits(1):
        assert set(threads.parallel_map(lambda _: threading.get_ident(), range(50))) == {
            threading.get_ident()
        }
    monkeypatch.setattr(threads, "effective_n_threads", lambda: 2)
    both = threading.Barrier(2, timeout=60)
    assert threads.parallel_map(lambda _: (both.wait(), threads.allowed_threads())[1], "ab") == [
        1,
        1,
    ]


def test_blas_limits_that_belong_to_threads_are_each_restored(monkeypatch):
    class Library(threading.local):
        internal_api, num_threads = "mkl", 4

        def get_num_threads(self):
            return self.num_threads

        def set_num_threads(self, limit):
            self.num_threads = limit

    library, both = Library(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(blas, "_libraries", lambda: [library])

    def limits(_):
        with threads.own_threads():
            during = (both.wait(), library.num_threads)[1]
        return during, library.num_threads

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(limits, "ab")) == [(1, 4), (1, 4)]


def test_an_interrupt_stops_the_other_threads(monkeypatch):
    monkeypatch.setattr(threads, "effective_n_threads", lambda: 2)
    started, caller = [], threading.get_ident()

    def step(item):
        started.append(item)
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.parallel_map(step, range(10_000))
    assert len(started) < 10_000


def test_an_interrupt_at_any_call_leaves_the_limits_as_found(X):
    model, before = skunsup.LloydKMeans(2).fit(X), threadpool_info()

    def interrupted(call, countdown):
        def profile(frame, event, _):  # Signals are handled as calls begin and end.
            nonlocal countdown
            is_ours = frame.f_code.co_filename in (threads.__file__, blas.__file__)
            countdown -= is_ours and event in ("call", "c_return")
            if countdown == 0:
                raise KeyboardInterrupt

        sys.setprofile(profile)
        try:
            call()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    for call in partial(model.predict, X), partial(threads.parallel_map, abs, range(4)):
        countdown = 1
        while interrupted(call, countdown):
            assert threads._allowed.get() == 0
            countdown += 1
        assert countdown > 3
    deadline = time.monotonic() + 60  # A helper may still be on its last item.
    while threadpool_info() != before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert threadpool_info() == before


def test_an_interrupted_fit_leaves_the_last_one_whole(estimator, X, monkeypatch):
    expected, real_sum = estimator.fit(X).transform(X), LocalRows.sum

    def interrupt_after_validation(*args):
        real_sum(*args)
        assert estimator.n_features_in_ == 5
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalRows, "sum", interrupt_after_validation)
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X[:, :5])
    assert_array_equal(estimator.transform(X), expected)


def test_it_runs_where_nothing_is_writable(tmp_path):
    copy = tmp_path / "skunsup"
    shutil.copytree(
        Path(skunsup.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in copy.rglob("__init__.py"):  # A file in a folder's place stops even root.
        (package.parent / "__pycache__").touch()
    nowhere = str(copy / "__pycache__" / "home")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    output = start_python(
        FIRST_FIT.format(dtype="f8"), cwd=tmp_path, env=environment
    ).communicate()[0]
    assert output.split() == ["2.5", str(copy / "__init__.py")]
    assert not list(tmp_path.rglob("*.nbi"))


def test_two_processes_compile_at_once_and_a_third_uses_their_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fits = [FIRST_FIT.format(dtype=dtype) for dtype in ("f4", "f8")]
    for process in [start_python(fit, env=environment) for fit in fits]:
        assert process.communicate()[0].startswith("2.5 ")
    log = start_python("".join(fits), env=environment | {"NUMBA_DEBUG_CACHE": "1"}).communicate()[0]
    assert (log.count("\n2.5 "), "data loaded" in log, "saved" in log) == (2, True, False)


def test_importing_needs_no_optional_package():
    code = "import sys, skunsup.model_selection; print({'dask', 'matplotlib'} & set(sys.modules))"
    assert start_python(code).communicate()[0] == "set()\n"
