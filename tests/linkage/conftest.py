import pytest

from skunsup._linkage import driver, row_cache


@pytest.fixture(params=["small", "large"])
def route(request, monkeypatch):
    """Run a test as it is, and again through the algorithms that large tables take."""
    if request.param == "large":
        monkeypatch.setattr(driver, "SMALL", 0)
        monkeypatch.setattr(row_cache, "SMALL", 0)
        monkeypatch.setattr(driver, "LAST_CENTRES", 4)
