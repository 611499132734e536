import pytest

from skunsup._linkage import routes, row_cache


@pytest.fixture(params=["small", "large"])
def route(request, monkeypatch):
    """Run a test as it is, and again through the algorithms that large tables take."""
    if request.param == "large":
        monkeypatch.setattr(routes, "SMALL", 0)
        monkeypatch.setattr(row_cache, "SMALL", 0)
        monkeypatch.setattr(routes, "LAST_CENTRES", 4)
