import pytest

from sidecar.workflows.erase import run
from tests.support.person import Fleet


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """`erase` purges the indexes that `status` keeps there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path / "logs")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(run, "PATIENCE_S", 0.1)
