import pytest
from numba.core import caching

from bayesgp._compiler import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty disk cache, and numba as it is before any `GP.build`."""
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "numba")
    monkeypatch.setattr("numba.core.dispatcher.FunctionCache", caching.FunctionCache)
    return cache.FOLDER
