"""Threads, forks, interrupts and awkward installations."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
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


def limits():
    return [library.get_num_threads() for library in blas._libraries()]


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


@pytest.mark.parametrize(("api", "base"), [("mkl", threading.local), ("blis", object)])
def test_overlapping_calls_hold_blas_until_each_ends(monkeypatch, api, base):
    class Library(base):
        """MKL has a limit for each thread, and BLIS one for the process."""

        internal_api, num_threads = api, 4

        def get_num_threads(self):
            return self.num_threads

        def set_num_threads(self, limit):
            self.num_threads = limit

    library = Library()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        holds = {thread: threads.own_threads(2) for thread in (a, b)}

        def limits_after(thread, action):
            thread.submit(action).result()
            return [each.submit(library.get_num_threads).result() for each in (a, b)]

        assert limits_after(a, holds[a].__enter__)[0] == 1
        assert limits_after(b, holds[b].__enter__) == [1, 1]
        assert limits_after(a, holds[a].leave) == [4 if api == "mkl" else 1, 1]
        assert limits_after(b, holds[b].leave) == [4, 4]

    both = threading.Barrier(2, timeout=60)
    with threads.own_threads(2):
        assert threads.parallel_map(lambda _: (both.wait(), library.num_threads)[1], "ab") == [1, 1]
    assert library.num_threads == 4


LATE_CALLS = """
import atexit, pickle, threading
from skunsup._core.parallel.threads import own_threads
model, X, expected = pickle.loads(open("job.pickle", "rb").read())

def predict(when):
    with own_threads(4):
        print(when, (model.predict(X) == expected).all())

threading.Thread(target=lambda: (threading.main_thread().join(), predict("outliving"))).start()
atexit.register(predict, "exiting")
"""


def test_predict_works_after_the_main_thread_and_at_exit(make_table, tmp_path):
    X = make_table(50_000, 16)
    model = skunsup.LloydKMeans(20, random_state=0).fit(X[:500])
    (tmp_path / "job.pickle").write_bytes(pickle.dumps((model, X, model.predict(X))))
    output = start_python(LATE_CALLS, cwd=tmp_path).communicate()[0]
    assert output == "outliving True\nexiting True\n"


WITHOUT_JIT = """
import numpy, skunsup, skunsup.inspection, skunsup.model_selection
for name in skunsup.__all__:
    try:
        getattr(skunsup, name)().fit(numpy.random.default_rng(0).random((40, 3)))
    except RuntimeError as error:
        print("NUMBA_DISABLE_JIT is set" in str(error))
"""


def test_without_the_compiler_it_imports_and_fits_name_the_cause():
    process = start_python(WITHOUT_JIT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert process.communicate()[0].split() == ["True"] * len(skunsup.__all__)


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


def test_a_worker_that_outlives_an_interrupted_call_holds_no_limit(monkeypatch):
    monkeypatch.setattr(threads, "effective_n_threads", lambda: 2)
    caller, together = threading.get_ident(), threading.Barrier(2, timeout=60)

    def step(_):
        together.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        together.wait()
        with threads.own_threads():  # As when the item is a whole fit.
            together.wait()
            together.wait()

    with threadpool_limits(2, "blas"):
        before = limits()
        with pytest.raises(KeyboardInterrupt):
            threads.parallel_map(step, "ab")
        during = []
        for _ in range(3):
            during.append(limits())
            together.wait()
    assert during == [before] * 3


def test_an_interrupt_at_any_call_leaves_the_limits_as_found(X):
    model, before = skunsup.LloydKMeans(2).fit(X), limits()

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
            assert (threads._allowed.get(), limits()) == (0, before)
            countdown += 1
        assert countdown > 3


def test_an_interrupted_fit_leaves_the_last_one_whole(estimator, X, monkeypatch):
    expected = estimator.fit(X).transform(X)

    def interrupt_in_validation(*args):
        assert estimator.n_features_in_ == 5
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalRows, "_find_range", interrupt_in_validation)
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
