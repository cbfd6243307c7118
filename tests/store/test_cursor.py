import json
import shutil
import subprocess
import time
from functools import partial

import pytest

from sidecar.store import reading, segments, upkeep
from sidecar.store.following import Follower
from tests.store.test_reading import DAY, line, open_segment, sealed_segment
from tests.support.processes import SIDECAR, environment, wait_until


@pytest.fixture
def log(tmp_path):
    (tmp_path / "consults").mkdir()
    return tmp_path / "consults"


def ids(text):
    return [int(json.loads(line)["id"]) for line in text.splitlines()]


@pytest.fixture
def new(log, cli):
    return lambda: ids(cli("log", log, "--json", "--cursor", "cursor.json").out)


def append(path, text):
    with path.open("ab") as file:
        file.write(text)


def test_each_run_prints_only_what_is_new_across_sealing_copies_and_renames(log, new):
    path = open_segment(log, 1, 2)
    assert new() == [1, 2]
    assert new() == []
    shutil.copy(path, log / "early copy.jsonl")
    append(path, line(3))
    upkeep.seal_finished(log, time.time())
    shutil.copy(segments.sealed_path(path), log / "copy.jsonl.zst")
    assert new() == [3]
    segments.sealed_path(path).rename(log / "renamed.jsonl.zst")
    open_segment(log, 4)
    assert new() == [4]


def test_record_that_is_written_late_or_in_two_parts_still_comes(log, new):
    path = open_segment(log, 5)
    append(path, line(1)[:40])
    assert new() == [5]
    append(path, line(1)[40:])
    assert new() == [1]


def test_cursor_does_not_move_past_records_that_were_not_taken(log):
    open_segment(log, 1, 2, 3)
    follower = Follower([str(log)], reading.Skipped())
    next(follower.new_records())
    assert len(list(follower.new_records())) == 3


def test_unchanged_segment_is_not_opened_again(log, new, monkeypatch):
    sealed_segment(log, 1)
    new()
    monkeypatch.setattr(segments, "open_segment", lambda path: pytest.fail(f"{path} was opened"))
    assert new() == []


def test_segment_that_is_gone_is_remembered_for_a_day_and_no_longer(log, tmp_path):
    path, follower = sealed_segment(log, 1), Follower([str(log)], reading.Skipped())

    def look(at):
        follower.clock = partial(float, at)
        return list(follower.new_records())

    look(0)
    away = path.rename(tmp_path / "away")
    look(1)
    away.rename(path)
    assert look(2) == []
    path.unlink()
    look(3)
    look(4 + DAY)
    assert follower.cursor.segments == {}


@pytest.mark.parametrize("content", ["notes", '{"v": 1}', '{"v": 2, "segments": {}}'])
def test_file_that_is_no_cursor_is_refused_and_left_alone(content, log, cli, tmp_path):
    (path := tmp_path / "cursor.json").write_text(content)
    assert cli("log", log, "--cursor", path).code == 2
    assert path.read_text() == content


def test_follower_that_is_stopped_while_printing_repeats_and_loses_nothing(log, new, tmp_path):
    # More than a pipe holds, so that the signal finds it part of the way through.
    path = open_segment(log, *range(1, 1001))
    command = [*SIDECAR, "log", log, "--json", "--follow", "--cursor", tmp_path / "cursor.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
        printed = process.stdout.readline()
        process.terminate()
        printed += process.stdout.read()
    append(path, line(1001))
    assert ids(printed) + new() == list(range(1, 1002))


def test_follow_shows_records_once_when_a_copy_of_a_segment_appears(log, processes):
    sealed = sealed_segment(log, 1, 2)
    follower = processes.spawn(*SIDECAR, "log", log, "--json", "--follow")
    wait_until(lambda: follower.output.count("\n") >= 2)
    shutil.copy(sealed, log / "copy.jsonl.zst")
    open_segment(log, 3)
    wait_until(lambda: '"id":"3"' in follower.output)
    assert ids(follower.output) == [1, 2, 3]
