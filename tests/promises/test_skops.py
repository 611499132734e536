"""Fitted estimators hold only what skops can save."""

import pytest
from numpy.testing import assert_array_equal

skops_io = pytest.importorskip("skops.io")


def test_only_its_own_class_has_to_be_trusted(estimator, X):
    saved = skops_io.dumps(estimator.fit(X))
    loaded = skops_io.loads(saved, trusted=[f"skunsup.{type(estimator).__name__}"])
    assert_array_equal(loaded.transform(X[:20]), estimator.transform(X[:20]))
