import pytest

from skunsup._core.hierarchy import spanning_tree
from skunsup._core.neighbors import kd_search
from skunsup._linkage import driver, row_cache


@pytest.fixture(params=["small", "large", "wide"])
def route(request, monkeypatch):
    """Run a test as it is, and again through the algorithms that large and wide tables take."""
    if request.param != "small":
        monkeypatch.setattr(driver, "SMALL", 0)
        monkeypatch.setattr(row_cache, "SMALL", 0)
        monkeypatch.setattr(spanning_tree, "FEW_ROWS", 0)
        monkeypatch.setattr(driver, "LAST_CENTRES", 4)
    if request.param == "wide":
        monkeypatch.setattr(kd_search, "_MOST_COLUMNS", 0)
        monkeypatch.setattr(driver, "_DENSE_ENOUGH", 1000)
        monkeypatch.setattr(driver, "_N_COPIES", 0)
