"""What `sidecar status` says of gates, and how it shares the watcher's index."""

import errno
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from sidecar.store import segments
from sidecar.workflows.watch import judging
from sidecar.workflows.watch.index import LAYOUT
from tests.watch.bucket import ADDRESS, Archived, bucket_in

ENOUGH_HARM = "H" * 14


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with bucket_in(tmp_path) as bucket:
        for name, value in bucket.aws.items():
            monkeypatch.setenv(name, value)
        fleet = Archived(tmp_path, bucket)
        fleet.now = time.time() - 3600
        yield fleet


_EARLIER = {
    2: "DROP TABLE legs; DROP TABLE touched; ALTER TABLE overrides RENAME question TO unused; PRAGMA user_version = 0",
    3: """CREATE TABLE costless (kind INT, micros INT, id INT, PRIMARY KEY (kind, micros, id)) WITHOUT ROWID;
          INSERT INTO costless SELECT kind, micros, id FROM legs; DROP TABLE legs; ALTER TABLE costless RENAME TO legs;
          PRAGMA user_version = 3""",
}


def as_of_the_last_release(directory, layout=2):
    (path,) = directory.rglob("*.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_EARLIER[layout])
    return path.rename(path.with_name(path.name.replace(f"index-{LAYOUT}", f"index-{layout}")))


def test_watched_gate_that_holds_is_fine(enforced, cli):
    enforced.overrides("BBBH")
    enforced.append(b'{"v":1,"ty\n')
    cli("watch", "--once")
    ran = cli("status")
    assert (ran.code, ran.out.splitlines()[0]) == (0, "Nothing needs attention.")
    assert "4 answers: 3 cases fixed, 1 broken" in ran.out
    assert "leave out 1 line that could not be read" in ran.out


@pytest.mark.parametrize(
    ("effects", "changes", "state"),
    [(ENOUGH_HARM, {}, "withdrawn"), ("---", {}, "blind"), ("B", {"model": "another"}, "unfit")],
)
def test_gate_is_as_watch_gives_it_and_its_cure_is_the_next_step(effects, changes, state, enforced, cli, status):
    enforced.configure(**changes)
    enforced.overrides(effects)
    (gate,) = cli("watch", "--once", "--json").json["gates"]
    found = status()
    assert (found["gates"], gate["state"]) == ([gate], state)
    assert [(state.upper() in each["what"], each["next"]) for each in found["attention"]] == [(True, gate["next"])]
    assert f"queue (oracle jev): {state}" in cli("status").out


def test_harm_is_shown_and_no_withdrawal_is_stored(enforced, attention):
    enforced.overrides(ENOUGH_HARM)
    harm, unwatched = attention("consults")
    assert "HARMFUL" in harm
    assert "`sidecar watch consults --once`" in harm
    assert "No watcher has run on this log, " in unwatched
    assert not (enforced.log / "withdrawals").exists()


def test_watcher_elsewhere_shows_by_its_mark_which_it_renews(enforced, cli, attention):
    enforced.overrides("B")
    cli("watch", "--once", "--state", "elsewhere")
    assert attention() == []
    os.utime(enforced.log / "withdrawals" / "watched", (time.time() - 1000,) * 2)
    assert ["No watcher has run on this log since" in each for each in attention()] == [True]
    cli("watch", "--once", "--state", "elsewhere")
    assert attention() == []


def test_replicas_that_are_out_of_step_need_attention(enforced, cli, attention):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    enforced.now += 600
    enforced.overrides("B")
    assert "still applied 1 time after its withdrawal" in attention()[1]
    enforced.configure(threshold=0.92)
    cli("watch", "--once")
    assert ["another made the last 15 overrides" in each for each in attention()] == [True]


def test_override_rate_out_of_band_needs_attention(enforced, cli, attention):
    enforced.now -= 3600
    enforced.overrides("B")
    for _ in range(3300):
        enforced.consult("b", reason="agreed")
    cli("watch", "--once")
    assert ["overrides 0.0% of consults" in each for each in attention()] == [True]


def test_gate_that_the_configuration_lacks_is_not_fine(enforced, attention):
    enforced.overrides("B")
    enforced.configure(queue={"mode": "shadow"})
    assert ["this configuration has no such gate" in each for each in attention()] == [True]
    (enforced.directory / "sidecar.toml").unlink()
    assert ["there is no configuration" in each for each in attention("consults")] == [True]


def test_copies_count_once_and_a_missing_source_needs_attention(enforced, status):
    enforced.overrides("BB")
    shutil.copytree(enforced.log, enforced.directory / "replica")
    enforced.overrides("B", file="other.jsonl")
    found = status("consults", "replica", "gone")
    assert found["oracles"][0]["consults"] == 3
    assert [each for each in found["attention"] if "judged in full" in each["what"] and "gone" in each["what"]]


@pytest.mark.parametrize("arguments", [["--map-label", "b=a"], ["--config", "shadow.toml"]])
def test_watcher_with_other_flags_misses_no_outcome_and_repeats_no_work(arguments, enforced, status, monkeypatch):
    text = (enforced.directory / "sidecar.toml").read_text()
    (enforced.directory / "shadow.toml").write_text(text.replace('"enforce"', '"shadow"'))
    pending, watcher = enforced.overrides("B" + "-" * 14)[1:], enforced.watcher()
    watcher.run_pass()
    for id in pending:
        enforced.outcome(consult_id=id, truth="a")
    enforced.overrides("B")
    assert status(*arguments)["oracles"][0]["consults"] == 16
    assert len(list(enforced.directory.rglob("*.sqlite"))) == 1

    afresh, changes = [], judging._changes
    monkeypatch.setattr(judging, "_changes", lambda *a, **k: afresh.append(k["from_scratch"]) or changes(*a, **k))
    (gate,) = watcher.run_pass().gates
    assert (gate.state, gate.fixed, gate.broken, afresh) == ("withdrawn", 2, 14, [False])


def test_label_flags_are_used_beside_a_watcher_that_has_none(enforced, status):
    enforced.outcome(consult_id=enforced.consult(), truth="Bee")
    assert enforced.report().fixed == 0
    assert status("--map-label", "Bee=b")["gates"][0]["fixed"] == 1


def test_index_of_the_last_release_loses_no_override_and_counts_every_consult(enforced, status):
    enforced.overrides("BBH", file="deleted.jsonl")
    enforced.overrides("BB")
    enforced.report()
    as_of_the_last_release(enforced.log)
    (enforced.log / "deleted.jsonl").unlink()
    found = status()
    assert (found["oracles"][0]["consults"], found["gates"][0]["applied"]) == (2, 5)


def test_index_without_costs_gets_them_from_the_log_and_is_left_as_it_was_for_its_own_release(enforced, status):
    enforced.overrides("BBH", file="deleted.jsonl")
    enforced.overrides("BB", cost=0.25)
    enforced.report()
    before = (earlier := as_of_the_last_release(enforced.log, 3)).read_bytes()
    (enforced.log / "deleted.jsonl").unlink()
    found = status()
    assert (found["oracles"][0]["consults"], found["oracles"][0]["spent"], found["gates"][0]["applied"]) == (5, 0.5, 5)
    assert earlier.read_bytes() == before


def test_archive_is_read_again_after_an_upgrade_but_for_its_old_segments(fleet, status, cli):
    now, fleet.now = fleet.now, fleet.now - 60 * 86400
    (cold,) = fleet.segments(1)
    fleet.now = now
    fleet.segments(2)
    cli("watch", "--once")
    as_of_the_last_release(fleet.directory)
    fleet.bucket.failing[cold] = 403, "InvalidObjectState"
    found = status()
    assert (found["attention"], found["oracles"][0]["consults"], found["gates"][0]["applied"]) == ([], 2, 3)


def test_archive_is_downloaded_once_into_the_users_cache_and_never_written(fleet, status, cache):
    fleet.segments(3)
    before = dict(fleet.bucket.objects)
    assert [status(ADDRESS)["oracles"][0]["consults"] for _ in range(2)] == [3, 3]
    assert (fleet.bucket.downloads.total(), fleet.bucket.objects) == (3, before)
    assert [path.parent for path in fleet.directory.rglob("*.sqlite")] == [cache]


def test_refused_segment_needs_attention(fleet, attention):
    fleet.bucket.failing[fleet.segments(2)[0]] = 403, "InvalidObjectState"
    assert [each for each in attention() if "restore those segments" in each]


@pytest.mark.parametrize("has_cache", [True, False])
def test_user_who_does_not_own_the_log_leaves_nothing_in_it(has_cache, enforced, status, cache, monkeypatch):
    enforced.overrides("BB")
    monkeypatch.setattr(os, "geteuid", lambda: enforced.log.stat().st_uid + 1)
    if not has_cache:
        cache.parent.touch()
    assert status()["gates"][0]["fixed"] == 2
    assert (os.listdir(enforced.log), cache.is_dir()) == (["log.jsonl"], has_cache)


@pytest.mark.parametrize("is_in_log", [True, False])
def test_watchers_private_folder_is_no_unread_part_of_the_log(is_in_log, enforced, cli, attention, monkeypatch):
    def scandir(path, real=os.scandir):
        """Root is refused nothing."""
        if str(path).endswith("/watch"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path)

    enforced.overrides("B", file=segments.new_name(enforced.now))
    cli("watch", "--once")
    if not is_in_log:
        (enforced.log / "fleet" / "watch").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert ["fleet/watch: Permission denied" in each for each in attention()] == [False, True] * (not is_in_log)


def test_watcher_that_withdraws_nothing_is_no_guard(enforced, attention):
    enforced.now = time.time() - 60
    enforced.overrides("BBB")
    enforced.watcher(withdraws=False, keeps_running=True).run_pass()
    assert ["No watcher has run" in each for each in attention()] == [True]


def test_harm_that_only_pending_cases_outweigh_needs_attention(enforced, cli, attention):
    enforced.overrides("H---" * 50)
    for ran in (cli("watch", "--once"), cli("status")):
        said = " ".join(ran.out.split())
        assert "It broke 100.0% of the 50 cases known to be fixed or broken, which is OVER ITS LIMIT of 25%" in said
        assert "Holding speaks only of cases older than 3 days: 150 of the pending are not yet due" in said
    assert ["would have been withdrawn on the cases that have an outcome" in each for each in attention()] == [True]


@pytest.mark.parametrize(("effects", "is_over"), [("BBBH", False), ("BBHBBBH", True)])
def test_share_just_over_the_limit_is_said_though_the_guard_has_not_fired(effects, is_over, enforced, cli):
    enforced.overrides(effects * 20)
    ran = cli("watch", "--once"), cli("status")
    assert [(each.code, "OVER ITS LIMIT" in " ".join(each.out.split())) for each in ran] == [(0, is_over)] * 2
