import pytest

from skunsup._core.hierarchy import spanning_tree
from skunsup._core.neighbors import kd_search


@pytest.fixture(params=["small", "large", "wide"])
def route(request, monkeypatch):
    """Run a test as it is, and again through the algorithms that large and wide tables take."""
    if request.param != "small":
        monkeypatch.setattr(spanning_tree, "FEW_ROWS", 0)
    if request.param == "wide":
        monkeypatch.setattr(kd_search, "_MOST_COLUMNS", 0)
