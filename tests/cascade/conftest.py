import pytest

from tests.support.cascade import Cascade


@pytest.fixture
def cascade(tmp_path, oracle, backup, cli_beside):
    return Cascade(tmp_path, oracle, backup, cli_beside)
