"""A rewrite makes a cursor neither replay nor skip."""

import json
import shutil
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.core import erasure
from sidecar.store import reading, rewriting, segments, upkeep
from sidecar.store.following import Cursor, Follower, line_hash
from tests.support.erasing import age, erase
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.shared import ROOT

PSEUDONYMS = erasure.Pseudonyms(b"secret")
CHANGES = {"erase": lambda line: erasure.erased(line, PSEUDONYMS), "age": erasure.without_content}
STEPS = st.one_of(
    st.tuples(st.just("write"), st.lists(st.sampled_from([0, 30, 150, 900, 200_000, None]), min_size=1, max_size=4)),
    st.tuples(st.sampled_from(list(CHANGES)), st.sets(st.integers(0, 7), min_size=1)),
    st.tuples(st.sampled_from(["read", "read", "seal", "copy"]), st.none()),
)


def check_steps(directory, steps):
    """A size of None is a torn line."""
    path, written, got, stored = directory / segments.new_name(NEW_YEAR_2026), [], [], b'{"segments":{}}'
    for number, (step, given_to_it) in enumerate([*steps, ("read", None)]):
        if step == "write":
            with path.open("ab") as file:
                for size in given_to_it:
                    id = f"{number}-{len(written)}"
                    line = consult_line(id, NEW_YEAR_2026 + number, "a", "b", 0.9, key=id, input="x" * (size or 0))
                    file.write(line[:50] + b"\n" if size is None else line)
                    written += [id] * (size is not None)
        elif step in CHANGES:
            for each in segments.find(directory):
                lines = {line for place, line in enumerate(segments.lines(each)) if place in given_to_it}
                rewriting.rewrite(each, lambda line, a=lines, b=step: CHANGES[b](line) if line in a else line)
        elif step == "seal":
            upkeep.seal_finished(directory, time.time())
            path = directory / segments.new_name(NEW_YEAR_2026 + number)
        elif step == "copy" and path.exists():
            shutil.copy(path, directory / f"copy-{number}.jsonl")
        elif step == "read":
            follower = Follower([str(directory)], reading.Skipped(), msgspec.json.decode(stored, type=Cursor))
            got += [record.id for record in follower.new_records()]
            stored = msgspec.json.encode(follower.cursor)
            assert sorted(got) == sorted(written)


@pytest.mark.slow
@settings(max_examples=300, deadline=None)
@given(st.lists(STEPS, min_size=3, max_size=14))
def test_each_record_comes_once_whatever_is_written_rewritten_and_read(steps):
    with TemporaryDirectory() as directory:
        check_steps(Path(directory), steps)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("size", [0, 900])
def test_cursor_holds_over_aging_and_two_erasures_of_any_line(tmp_path, place, size):
    write, read = ("write", [size] * 3), ("read", None)
    steps = [write, read, write, ("seal", None), ("age", {place}), ("erase", {2}), read, ("erase", {place, 5})]
    check_steps(tmp_path, steps)


@pytest.mark.parametrize("change", [erase, age])
@pytest.mark.parametrize("every", [1, 3])
def test_cursor_of_the_last_release_resumes_where_it_was(cli, tmp_path, change, every):
    shutil.copytree(ROOT / "fixtures/v2/shadow", tmp_path, dirs_exist_ok=True)
    first = segments.find(tmp_path / "log")[0]
    hashes = [line_hash(line) for line in segments.lines(first)]
    change(tmp_path / "log", lambda record: int(record["id"], 16) % every == 0)
    runs = [cli("log", "log", "--json", "--cursor", "cursor.json").out.splitlines() for _ in range(2)]
    assert (Counter(json.loads(each).get("route") for each in runs[0]), runs[1]) == ({"proxy": 20, None: 20}, [])
    gone = set(hashes) - set(map(line_hash, segments.lines(first)))
    assert not any(each in (tmp_path / "cursor.json").read_text() for each in gone)
