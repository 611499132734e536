"""Nothing that depends on the CPU's vectors crosses the wire or enters a pickle."""

import os
import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.base import clone

from skunsup import NNMF, DeflationPCA

# It has the narrowest vectors, as a Mac does beside a cluster of x86 servers.
GENERIC_CLIENT = """
import pickle, sys
import dask.array as da
from distributed import Client
from sklearn.base import clone

def attempt(job, model):
    try:
        return job(clone(model))
    except Exception as error:
        return error

def on_cluster(model):
    chunked = da.from_array(X, chunks=(150, -1))
    return model.fit(chunked).transform(chunked).compute(), model.score(chunked)

local, shared, X = pickle.load(sys.stdin.buffer)
fits = {name: attempt(lambda model: model.fit(X), model) for name, model in local.items()}
with Client(sys.argv[1]):
    results = {name: attempt(on_cluster, model) for name, model in shared.items()}
pickle.dump((fits, results), sys.stdout.buffer)
"""
LOCAL = ["pca", "kmeans", "linkage", "density", "mixture", "nmf", "dictionary", "ica", "tsne"]
ON_DASK = ["pca", "deflation", "kmeans", "mixture", "nmf", "nmf-9", "kl", "dictionary", "ica"]


@pytest.fixture(scope="module")
def models(estimators):
    return estimators | {
        "deflation": DeflationPCA(3, solver="deflation", random_state=0),
        "nmf-9": NNMF(9, tol=1e-2, random_state=0),
        "kl": NNMF(3, beta_loss="kullback-leibler", random_state=0),
    }


@pytest.fixture(scope="module")
def table(make_table):
    return make_table(300, 67)  # Each width of vector pads it differently.


@pytest.fixture(scope="module")
def generic(models, table, cluster):
    """The fitted models of a process with other vectors, and its results on our workers."""
    job = {name: models[name] for name in LOCAL}, {name: models[name] for name in ON_DASK}, table
    output = subprocess.check_output(
        [sys.executable, "-c", GENERIC_CLIENT, cluster.scheduler_address],
        input=pickle.dumps(job),
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    )
    return pickle.loads(output)


def unless_error(outcome):
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@pytest.mark.parametrize("name", ON_DASK)
def test_a_client_and_its_workers_may_differ(name, models, table, cluster, generic):
    transformed, score = unless_error(generic[1][name])
    with Client(cluster):
        chunked = da.from_array(table, chunks=(150, -1))
        model = clone(models[name]).fit(chunked)
    expected = model.transform(table)
    # Iterative fits stop at a tolerance, and the client's own sums round differently.
    assert_allclose(transformed, expected, atol=1e-3 * abs(expected).max())
    assert score == pytest.approx(model.score(table), rel=1e-3)


def array_layouts(model):
    layouts = []

    class Recorder(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                layouts.append((value.shape, str(value.dtype)))
            return NotImplemented

    with open(os.devnull, "wb") as nowhere:
        Recorder(nowhere).dump(model)
    return set(layouts)


@pytest.mark.parametrize("name", LOCAL)
def test_no_pickle_depends_on_the_cpu(name, models, table, generic):
    theirs, ours = unless_error(generic[0][name]), clone(models[name]).fit(table)
    assert array_layouts(theirs) == array_layouts(ours) != set()
    if name == "tsne":  # Its descent amplifies rounding, so the maps differ.
        assert_allclose(theirs.transform(table), theirs.embedding_)
        return
    if hasattr(ours, "partial_fit"):
        theirs, ours = theirs.partial_fit(table[:99]), ours.partial_fit(table[:99])
    expected = ours.transform(table)
    assert_allclose(theirs.transform(table), expected, atol=1e-3 * abs(expected).max())
