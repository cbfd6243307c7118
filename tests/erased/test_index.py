"""The watcher's index forgets a person, and its figures do not move."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from sidecar.core.encodings import zstd
from sidecar.core.erasure import without_content
from sidecar.store import rewriting
from sidecar.store.following import line_hash
from sidecar.workflows.watch import forgetting, sources
from sidecar.workflows.watch.index import hashed
from tests.support.enforced import Enforced
from tests.support.erasing import erase, eraser, lines_in
from tests.watch.bucket import Archived, bucket_in

HER_OPTION = "Ann Smith's account"


def is_hers(record):
    return record["key"].startswith("ann")


def traffic(enforced, next_file=lambda name: name):
    """Each of her outcomes is in another segment than its consult."""
    for number in range(12):
        enforced.consult(key=f"ann {number}", input=f"Ann's {number}", file="a.jsonl")
        enforced.overrides("B", key=f"bob {number}", file="a.jsonl")
    enforced.consult(key="ann 0", input="hello", file="a.jsonl")
    enforced.consult(key="bob", input="hello", file="a.jsonl")
    by_request = {"options": ["a", HER_OPTION], "criteria": json.dumps({"a": "", HER_OPTION: ""}).encode()}
    asked = enforced.consult(said=HER_OPTION, key="ann by request", file="a.jsonl", **by_request)
    enforced.consult(said="a", reason="agreed", key="ann agreed", file="a.jsonl")
    next_file("a.jsonl")
    enforced.outcome(consult_id=asked, truth=HER_OPTION.upper(), file="b.jsonl")
    for number in range(11):
        said = {"correct": False} if number == 3 else {"truth": "a" if number < 3 else "b"}
        enforced.outcome(key=f"ann {number}", decision="queue", file="b.jsonl", **said)
    next_file("b.jsonl")


def traces(lines):
    """Of her, as an index could hold them."""
    hers = [line for line in lines if b'"key":"ann' in line]
    records = [each for each in map(json.loads, hers) if each.get("input") != "hello"]
    found = [hashed(each[name]) for each in records for name in ("key", "input_hash") if name in each]
    return [*found, *(line_hash(line).encode() for line in hers), b"Smith", b"SMITH"]


def held(directory, wanted):
    content = b"".join(path.read_bytes() for path in directory.iterdir())
    return [each for each in wanted if each in content]


@pytest.fixture
def enforced(tmp_path):
    (enforced := Enforced(tmp_path)).configure({"review_share": 0.5})
    traffic(enforced)
    return enforced


def test_watcher_forgets_by_itself_and_no_step_of_the_erasure_moves_a_figure(enforced):
    for order in (sorted, lambda paths: sorted(paths, reverse=True)):
        log = shutil.copytree(enforced.log, enforced.directory / f"copy-{id(order)}")
        wanted, change = traces(lines_in(log)), eraser(lines_in(log), is_hers)
        before = enforced.report(log)
        assert len(held(log / "watch", wanted)) > 25
        for path in order(log.glob("*.jsonl")):
            rewriting.rewrite(path, change)
            assert enforced.report(log) == before
        assert held(log / "watch", wanted) == []
        assert enforced.report(log, state=log / "afresh") == before


def test_forgetting_leaves_no_byte_and_no_index_of_an_earlier_layout(enforced):
    wanted, before = traces(lines_in(enforced.log)), enforced.report()
    [folder] = forgetting.index_folders([str(enforced.log)])[:1]
    [index] = forgetting.indexes_in(folder)
    shutil.copy(index, index.with_name(index.name.replace("index-4", "index-3")))
    with closing(sqlite3.connect(index)) as database:
        database.executescript("PRAGMA secure_delete = OFF; CREATE TABLE t AS SELECT * FROM sightings; DROP TABLE t")
    erase(enforced.log, is_hers)
    erased = lines_in(enforced.log)
    assert held(folder, wanted)
    assert forgetting.forget(index, erased)
    assert (held(folder, wanted), list(folder.iterdir())) == ([], [index])
    assert enforced.report() == before
    assert not forgetting.forget(index, erased)


def test_key_whose_segments_are_gone_is_forgotten_and_its_harm_still_counts(enforced):
    before, [index] = enforced.report(), forgetting.indexes_in(enforced.log / "watch")
    wanted = [hashed(each) for each in ("ann 1", json.loads(lines_in(enforced.log)[3])["input_hash"])]
    for path in enforced.log.glob("*.jsonl"):
        path.unlink()
    assert held(index.parent, wanted) == wanted
    assert forgetting.forget(index, [], {"ann 1": "erased-1"})
    assert (held(index.parent, wanted), enforced.report()) == ([], before)


def test_person_who_comes_back_after_the_erasure_is_judged_as_ever(enforced):
    before = enforced.report()
    erase(enforced.log, is_hers)
    enforced.now = time.time() + 5
    enforced.consult(key="ann 5", input="Ann again")
    enforced.report()
    enforced.outcome(key="ann 5", decision="queue", truth="a")
    assert enforced.report().broken == before.broken + 1


def test_torn_line_counts_once(enforced):
    enforced.append(b'{"v":1,"key":"ann 1\n', "a.jsonl")
    assert enforced.watcher().run_pass().torn_lines == 1
    rewriting.rewrite(enforced.log / "a.jsonl", without_content)
    shutil.copy(enforced.log / "a.jsonl", enforced.log / "copy.jsonl")
    assert enforced.watcher().run_pass().torn_lines == 1


def test_watcher_of_an_archive_forgets_though_the_replaced_segments_keep_their_size(tmp_path, monkeypatch):
    def padded(lines):
        packed = zstd.compress(lines)
        return packed + b"\x50\x2a\x4d\x18" + (9000 - len(packed)).to_bytes(4, "little") + bytes(9000 - len(packed))

    monkeypatch.setattr(sources, "BATCH_S", -1)
    with bucket_in(tmp_path) as bucket:
        for name, value in bucket.aws.items():
            monkeypatch.setenv(name, value)
        fleet, state = Archived(tmp_path, bucket), tmp_path / "state"
        traffic(fleet, fleet.seal)
        content = {key: zstd.decompress(packed).splitlines(True) for key, (packed, _) in bucket.objects.items()}
        for key, lines in content.items():
            bucket.objects[key] = padded(b"".join(lines)), fleet.now
        every = [line for lines in content.values() for line in lines]
        before, change = fleet.report(state=state), eraser(every, is_hers)
        assert held(state, traces(every))
        for key, lines in content.items():
            fleet.now += 1
            bucket.objects[key] = padded(b"".join(map(change, lines))), fleet.now
            assert fleet.report(state=state) == before
        assert (held(state, traces(every)), set(bucket.downloads.values())) == ([], {2})
