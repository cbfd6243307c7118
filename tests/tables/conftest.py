import pytest

from sidecar.evaluation.tables.columns import Shape, Sheet
from sidecar.evaluation.tables.read_summary import ReadSummary

ROLES = ("id", "key", "own_answer", "truth", "score", "ts")


@pytest.fixture
def summary():
    return ReadSummary()


@pytest.fixture
def read(tmp_path, summary):
    """Read a file in the test's directory, first writing `text` to it if that is given."""

    def read(name, text=None, mapping=()):
        if text is not None:
            (tmp_path / name).write_text(text, "utf-8")
        return Sheet(tmp_path / name, Shape.parse(mapping, ()), ROLES, summary).read(ROLES)

    return read
