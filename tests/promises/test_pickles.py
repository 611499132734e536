"""Released pickles load for ever. Run this file, with a version, to record a new release's."""

import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import skunsup

PICKLES = Path(__file__).parent / "pickles"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def outputs(model, X):
    """Every public attribute and answer, and what one more batch would make of the model."""
    found = {name: value for name, value in vars(model).items() if name.endswith("_")}
    for method in "transform", "predict", "score", "score_samples":
        if hasattr(model, method):
            found[method] = getattr(model, method)(X)
    if hasattr(model, "inverse_transform"):
        found["inverse_transform"] = model.inverse_transform(found["transform"])
    if hasattr(model, "partial_fit"):
        found["partial_fit"] = pickle.loads(pickle.dumps(model)).partial_fit(X).transform(X)
    return {name: value for name, value in found.items() if np.asarray(value).dtype.kind in "biuf"}


@pytest.mark.parametrize(
    "path", sorted(PICKLES.glob("*/*.pickle")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_pickle_gives_its_recorded_outputs(path):
    model, recorded = pickle.loads(path.read_bytes()), dict(np.load(path.with_suffix(".npz")))
    assert model.get_params() == clone(model).get_params()
    found = outputs(model, X := recorded.pop("X"))
    if path.parent.name == "0.1.0" and path.stem in ("LloydKMeans", "LinkageClustering"):
        # Their score was a silhouette then. It is now what a fresh fit with their clusters gives.
        start = {"init": recorded["cluster_centers_"]} if "cluster_centers_" in recorded else {}
        recorded["score"] = clone(model).set_params(**start).fit(training_table()[:60]).score(X)
    if path.parent.name == "0.1.0" and path.stem in ("NNMF", "SparseDictionary"):
        del recorded["score"]  # It was minus the mean loss. Their own tests check the new one.
    # Iterative answers depend on the CPU's rounding. On AVX-512, t-SNE's reciprocals have 14 bits.
    tolerance = 5e-4 if path.parts[-2:] == ("0.2.0", "TSNEEmbedding.pickle") else 1e-4
    for name, expected in recorded.items():
        largest = np.abs(1.0 * expected).max(initial=0)
        assert_allclose(found[name], expected, atol=tolerance * largest, err_msg=name)


def test_a_parameter_newer_than_the_pickle_gets_its_default(estimator, X):
    estimator.fit(X)
    del estimator.verbose
    assert (
        pickle.loads(pickle.dumps(estimator)).get_params()["verbose"] == type(estimator)().verbose
    )


def test_every_estimator_has_a_pickle():
    assert {path.stem for path in PICKLES.glob("*/*.pickle")} == set(skunsup.__all__)


def test_a_pickle_names_no_private_path(estimator, X):
    operations = pickletools.genops(pickle.dumps(estimator.fit(X)))
    assert {text for _, text, _ in operations if "skunsup" in str(text)} == {"skunsup"}


def training_table():
    return np.random.default_rng(0).exponential(size=(70, 6)) ** 2


def record(version):
    from conftest import ESTIMATORS

    folder, X = PICKLES / version, training_table()
    folder.mkdir(parents=True)
    for estimator in ESTIMATORS.values():
        model, name = clone(estimator).fit(X[:60]), type(estimator).__name__
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        np.savez(folder / f"{name}.npz", X=X[55:], **outputs(model, X[55:]))


if __name__ == "__main__":
    record(sys.argv[1])
