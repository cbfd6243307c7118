import pytest

from tests.support.disk import HangingDisk


@pytest.fixture
def disk(tmp_path, monkeypatch):
    disk = HangingDisk(tmp_path / "flags")
    disk.install(monkeypatch.setattr)
    yield disk
    disk.recover()
