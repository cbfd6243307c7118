import time

import pytest

from sidecar.evaluation.evidence import bundles
from sidecar.store import segments, upkeep
from tests.support.logs import GAP, NEW_YEAR_2026, Log


@pytest.fixture
def sealed(tmp_path, monkeypatch):
    """One log twice: as a file, and as a segment for each record."""
    monkeypatch.setattr(bundles, "_BUNDLE_BYTES", 3000)
    whole = Log(tmp_path / "whole")
    for own, said, score, truth in GAP * 3:
        whole.consult(own, said, score, truth=truth)
    (many := tmp_path / "many").mkdir()
    for number, line in enumerate(whole.path.read_bytes().splitlines(keepends=True)):
        # A writer that was killed may leave no line ending.
        (many / segments.new_name(NEW_YEAR_2026 + number)).write_bytes(line if number % 5 else line.rstrip())
    upkeep.seal_finished(many, time.time())
    return segments.find(many)


def test_many_small_segments_grade_as_one_file_does(sealed, cli, tmp_path):
    assert cli("grade", "many", "--json").json == cli("grade", "whole", "--json").json
    assert 1 < len(list(bundles.bundled(sealed, tmp_path))) < len(sealed) / 3


def cut_off(content):
    return content[: len(content) // 2]


def flipped(content):
    return content[:100] + bytes([content[100] ^ 1]) + content[101:]


@pytest.mark.parametrize("damage", [cut_off, flipped])
def test_damage_to_one_is_counted_and_costs_no_other(damage, sealed, cli):
    sealed[2].write_bytes(damage(sealed[2].read_bytes()))
    read = cli("grade", "many", "--json").json["read"]
    assert (read["rows"], read["torn"], read["unmatched"]) == (3 * len(GAP) - 1, 1, 1)


def test_a_segment_that_two_sources_lead_to_is_read_once(sealed, cli, tmp_path):
    (tmp_path / "linked").symlink_to(tmp_path / "many")
    (tmp_path / "one.jsonl.zst").symlink_to(sealed[2])
    read = cli("grade", "many", "linked", "one.jsonl.zst", sealed[4], "--json").json["read"]
    assert (read["rows"], read["duplicate"]) == (3 * len(GAP), 0)
