"""Whatever stops an erasure, no other record is lost, and a second run finishes it."""

import errno
import os
import resource
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from sidecar.store import rewriting
from sidecar.store.writer import LogWriter
from sidecar.workflows.erase import journal
from tests.support.person import EMAIL, KEY, TEXTS, Fleet, at_change, found_in, killed_at_change

NOBODY = 65534


def assert_finished(fleet, others):
    theirs, stored = fleet.theirs(), fleet.files()
    assert not found_in(stored)
    assert fleet.others() == others
    assert len({each["key"] for each in theirs.values() if each["key"]}) == 1
    assert len({each["input_hash"] for each in theirs.values() if "input_hash" in each}) == 2
    assert not [name for name in stored if "/." in f"/{name}"]
    [record] = [data for name, data in stored.items() if name.startswith("erasures/")]
    assert b'"consults": 2' in record


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


def stopped_halfway(cli, *selector):
    with pytest.MonkeyPatch.context() as patch:
        at_change(4, interrupt, patch.setattr, ["replace"])
        assert cli("erase", "logs", *selector).code == 130


@pytest.mark.slow
def test_killed_at_any_change_to_the_disk(cli, tmp_path):
    for number in count(1):
        shutil.rmtree(tmp_path / "logs", ignore_errors=True)
        others = (fleet := Fleet(tmp_path / "logs")).others()

        # This selector matches nothing once the first consult is erased.
        code = killed_at_change(number, "erase", "logs", "--containing", EMAIL)

        assert code in (0, -signal.SIGKILL)
        assert fleet.others() == others
        assert cli("erase", "logs", "--containing", EMAIL).code == 0
        assert_finished(fleet, others)
        if code == 0:
            break
    assert number > 30


@pytest.mark.parametrize("number", [1, 2, 3, 5, 10, 15, 21, 22])
def test_a_disk_that_is_full_at_some_point(cli, fleet, number):
    others = fleet.others()
    with pytest.MonkeyPatch.context() as patch:
        at_change(number, disk_full, patch.setattr, ["fsync"])
        ran = cli("erase", "logs", "--containing", EMAIL)

    assert ran.code in (1, 2)
    assert "No space left on device" in ran.out + ran.err
    assert fleet.others() == others
    assert cli("erase", "logs", "--containing", EMAIL).code == 0
    assert_finished(fleet, others)


def test_room_for_the_journal_and_not_for_a_segment(processes, cli, fleet):
    others = fleet.others()
    limited = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (1500, 1500))"
    command = [sys.executable, "-B", "-c", f"{limited}; from sidecar.cli import main; main()"]

    ran = processes.run("erase", "logs", "--key", KEY, "--json", command=command)

    assert (ran.code, ran.json["left"]) == (1, [f"{fleet.segments[3]}: File too large"])
    assert fleet.others() == others
    assert cli("erase", "logs", "--key", KEY).code == 0
    assert_finished(fleet, others)


def test_the_journal_is_private_and_names_nobody(cli, fleet):
    stopped_halfway(cli, "--key", KEY, "--containing", EMAIL)

    [path] = fleet.directory.glob(".erasure-*")
    assert path.stat().st_mode & 0o777 == 0o600
    assert fleet.first.encode() in path.read_bytes()
    assert not found_in({path.name: path.read_bytes()})


def test_an_unfinished_erasure_fails_the_check_and_takes_in_a_late_outcome(cli, fleet):
    stopped_halfway(cli, "--containing", EMAIL)
    fleet.segment("one", fleet.outcome("a9", key=KEY))
    others = fleet.others()

    assert cli("erase", "logs", "--containing", EMAIL, "--dry-run").code == 1
    assert cli("erase", "logs", "--containing", EMAIL).code == 0
    assert_finished(fleet, others)


def test_a_second_run_finds_what_only_an_erased_record_led_to(cli, fleet):
    """The replica with the person's other consult could not be read the first time."""
    intact, others = {each: each.read_bytes() for each in fleet.segments[2:4]}, fleet.others()
    fleet.segments[2].write_bytes(intact[fleet.segments[2]][:40])
    fleet.segments[3].unlink()

    ran = cli("erase", "logs", "--containing", EMAIL)

    assert ran.code == 1
    assert f"{fleet.segments[2]}: it is damaged" in ran.out
    for path, data in intact.items():
        path.write_bytes(data)
    assert cli("erase", "logs", "--containing", EMAIL).code == 0
    assert_finished(fleet, others)


def test_an_erasure_that_was_stopped_is_not_finished_by_another(cli, fleet):
    stopped_halfway(cli, "--key", KEY)
    before = fleet.files()

    ran = cli("erase", "logs", "--key", "someone else")

    assert (ran.code, fleet.files()) == (0, before)
    assert "the rest of another erasure" in ran.out


@pytest.mark.parametrize(("running_in", "source"), [("logs", "logs"), ("logs/two", "logs")])
def test_two_at_once_are_refused(cli, fleet, tmp_path, running_in, source):
    before = fleet.files()
    with journal.alone_in([tmp_path / running_in]):
        ran = cli("erase", source, "--key", KEY)
        assert cli("erase", source, "--key", KEY, "--dry-run").code == 1

    assert (ran.code, fleet.files()) == (2, before)
    assert "another erasure is running" in ran.err


def test_a_writer_that_does_not_hand_over_is_named_and_loses_nothing(cli, fleet, impatient):
    writer = LogWriter(fleet.directory / "one")
    writer.append(fleet.consult("a9", key=KEY, input=TEXTS[0]))

    ran = cli("erase", "logs", "--key", KEY, "--json")

    [left] = ran.json["left"]
    [(name, _), *_] = found = sorted(found_in(fleet.files()))
    assert ran.code == 1
    assert {each for each, _ in found} == {name}
    assert name in left
    assert "older release" in left
    writer.append(fleet.consult("b9"))
    writer.close()
    assert cli("erase", "logs", "--key", KEY).code == 0
    assert not found_in(fleet.files())
    assert "b9" in fleet.others()
    assert fleet.theirs()["a9"]["key"] == fleet.theirs()[fleet.first]["key"]


def test_what_is_logged_meanwhile_is_erased_too(cli, fleet, monkeypatch):
    real, late = rewriting.rewrite, [fleet.consult("a8", key=KEY), fleet.outcome("a9", consult_id="a8", truth="my own")]

    def rewrite(*arguments, **options):
        if late:
            fleet.segment("three", late.pop())
        return real(*arguments, **options)

    monkeypatch.setattr(rewriting, "rewrite", rewrite)

    assert cli("erase", "logs", "--key", KEY, "--json").json["consults"] == 3
    assert not found_in(fleet.files()) | found_in(fleet.files(), [b"my own"])


@pytest.fixture
def unprivileged():
    """A fleet that an ordinary user owns, and a block in which to be that user."""

    @contextmanager
    def as_its_owner():
        was = os.geteuid()
        os.seteuid(was or NOBODY)
        try:
            yield
        finally:
            os.seteuid(was)

    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, os.geteuid() or NOBODY, -1)
        with as_its_owner():
            fleet = Fleet(Path(scratch).resolve() / "logs")
        yield fleet, as_its_owner


@pytest.mark.parametrize(
    ("denied", "mode", "code"), [("", 0o500, 2), ("two", 0o500, 1), ("two", 0, 1), ("segment", 0, 1)]
)
def test_a_denied_permission_is_named(cli, unprivileged, denied, mode, code):
    fleet, as_its_owner = unprivileged
    others, path = fleet.others(), fleet.segments[2] if denied == "segment" else fleet.directory / denied
    # Also loads the code, which that user may be unable to read.
    assert cli("erase", fleet.directory, "--key", KEY, "--dry-run").code == 1
    path.chmod(mode)

    with as_its_owner():
        ran = cli("erase", fleet.directory, "--key", KEY)

    assert ran.code == code, ran.err
    assert str(path) in ran.out + ran.err
    assert "Permission denied" in ran.out + ran.err
    path.chmod(0o700)
    assert cli("erase", fleet.directory, "--key", KEY).code == 0
    assert_finished(fleet, others)
    assert {each.stat().st_uid for each in fleet.segments} == {fleet.untouched.stat().st_uid}
