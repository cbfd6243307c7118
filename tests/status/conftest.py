import time

import pytest

from tests.support.enforced import Enforced


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "oracle-sidecar"


@pytest.fixture
def enforced(tmp_path):
    """Its records begin an hour ago."""
    enforced = Enforced(tmp_path)
    enforced.now = time.time() - 3600
    return enforced


@pytest.fixture
def status(cli):
    def status(*arguments):
        ran = cli("status", "--json", *arguments)
        assert ran.code == bool(ran.json["attention"]), ran.err
        return ran.json

    return status


@pytest.fixture
def attention(status):
    """Each item as one text."""
    return lambda *arguments: [f"{each['what']} {each['next']}" for each in status(*arguments)["attention"]]
