import pytest
from sklearn.datasets import make_blobs

from skunsup.datasets import load_usarrests


@pytest.fixture
def blobs():
    """Three groups of 40 rows, far apart."""
    X, _ = make_blobs(120, centers=[[0, 0], [9, 0], [20, 3]], cluster_std=0.7, random_state=0)
    X.flags.writeable = False
    return X


@pytest.fixture
def scaled_arrests():
    X = load_usarrests().data
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)


@pytest.fixture
def texts():
    return ["goal match team", "team goal", "match goal goal", "vote law", "law vote bill"] * 6
