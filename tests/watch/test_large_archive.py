"""An archive is read newest first and in batches, and what is unread or refused never misleads the watcher."""

import random
import re
import urllib.request

import botocore.session
import pytest
from msgspec.structs import replace

from sidecar.core.errors import Exit
from sidecar.store import object_store
from sidecar.workflows.watch import sources
from tests.support.processes import SIDECAR, Processes, wait_until
from tests.watch.bucket import Archived, bucket_in

ENOUGH_HARM = "H" * 14
COLD, DENIED = (403, "InvalidObjectState"), (403, "AccessDenied")


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with bucket_in(tmp_path) as bucket:
        for name, value in bucket.aws.items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture
def fleet(tmp_path, bucket):
    return Archived(tmp_path, bucket)


@pytest.fixture
def one_at_a_time(monkeypatch):
    """The log is judged after every segment."""
    monkeypatch.setattr(sources, "BATCH_S", -1)


@pytest.fixture
def clients(monkeypatch):
    made, create = [], botocore.session.Session.create_client
    monkeypatch.setattr(botocore.session.Session, "create_client", lambda *a, **k: made.append(1) or create(*a, **k))
    return made


def downloads_at_first_alarm(fleet, **options):
    """None if there was none before the end. The pass comes second."""
    seen = []
    done = fleet.watcher(on_early_alarm=lambda _: seen.append(fleet.bucket.downloads.total()), **options).run_pass()
    return next(iter(seen), None), done


@pytest.mark.parametrize("said", ["by id", "by id under a key", "by key"])
def test_recent_harm_withdraws_before_old_segments_are_read(said, fleet, one_at_a_time):
    fleet.segments(12)
    for number in range(14):
        id = fleet.consult(key=None if said == "by id" else f"T-{number}")
        named = {"key": f"T-{number}", "decision": "queue"} if said == "by key" else {"consult_id": id}
        fleet.now += 100
        fleet.outcome(truth="a", **named)
    fleet.seal()
    downloads, done = downloads_at_first_alarm(fleet)
    assert (downloads, len(fleet.bucket.withdrawals)) == (1, 1)
    assert (done.exit, done.gates[0].fixed, done.gates[0].broken) == (Exit.NO, 12, 14)


def test_archive_that_was_copied_is_ordered_by_its_names(fleet, one_at_a_time):
    copied = fleet.now + 30 * 86400
    fleet.segments(10, stored=copied, then_s=40_000)
    fleet.segments(1, ENOUGH_HARM, stored=copied)
    fleet.now = copied
    assert downloads_at_first_alarm(fleet)[0] == 3


def corrected_through_another_replica(fleet):
    for id in fleet.overrides(ENOUGH_HARM):
        fleet.outcome(consult_id=id, truth="b", file="other.jsonl")
    fleet.seal("other.jsonl")


def diluted_by_another_replica(fleet):
    for _ in range(20):
        fleet.overrides("H")
        fleet.overrides("BBBB", file="other.jsonl")
    fleet.seal("other.jsonl")


def outranked_by_old_keyed_truths(fleet):
    for number in range(14):
        fleet.outcome(key=f"T-{number}", truth="b", decision="queue")
    fleet.seal(then_s=7 * 86400)
    for number in range(14):
        fleet.consult(key=f"T-{number}")
        fleet.outcome(key=f"T-{number}", correct=False, decision="queue")


def outvoted_by_old_keyed_truths(fleet):
    fleet.configure(v=3, conflicts="majority")
    for number in range(28):
        fleet.outcome(key=f"T-{number // 2}", truth="b", decision="queue", grader=f"team-{number % 2}")
    fleet.seal(then_s=7 * 86400)
    for number in range(14):
        fleet.consult(key=f"T-{number}")
        fleet.outcome(key=f"T-{number}", truth="a", decision="queue")


def repeated_under_old_keyed_truths(fleet):
    for number in range(14):
        fleet.outcome(key=f"T-{number}", truth="b", decision="queue")
    fleet.seal(then_s=7 * 86400)
    for number in range(14):
        fleet.overrides("H", key=f"T-{number}")
        fleet.consult(key=f"T-{number}")


@pytest.mark.parametrize(
    "write",
    [
        corrected_through_another_replica,
        diluted_by_another_replica,
        outranked_by_old_keyed_truths,
        outvoted_by_old_keyed_truths,
        repeated_under_old_keyed_truths,
    ],
)
def test_good_gate_that_looks_harmful_in_the_newest_segment_is_not_withdrawn(write, fleet, one_at_a_time):
    write(fleet)
    alone = fleet.directory / "newest.jsonl"
    alone.write_bytes((fleet.log / "log.jsonl").read_bytes())
    fleet.seal()
    assert fleet.watcher(alone, withdraws=False, state=fleet.log).run_pass().exit == Exit.NO
    # Half of all those overrides broke an answer, though each key's newest did not.
    state = "blind" if write is repeated_under_old_keyed_truths else "holding"
    assert (fleet.report().state, fleet.bucket.withdrawals) == (state, [])


def test_clock_that_is_ahead_does_not_hide_an_unread_correction(fleet, one_at_a_time):
    real = fleet.now
    fleet.now += 3600
    for id in fleet.overrides(ENOUGH_HARM):
        fleet.outcome(consult_id=id, truth="b", file="other.jsonl")
    fleet.seal("other.jsonl", stored=real + 100)
    fleet.seal(stored=real + 200)
    assert fleet.report().state == "holding"


@pytest.mark.parametrize("seed", range(4))
def test_batches_come_to_what_one_whole_pass_does(seed, fleet, one_at_a_time, tmp_path):
    draw, ids, whole = random.Random(seed), [], b""
    for _ in range(12):
        for _ in range(30):
            file, key = draw.choice(["a.jsonl", "b.jsonl"]), f"T-{draw.randrange(300)}"
            ids.append(fleet.consult(file=file, key=key))
            named = draw.choice([{"consult_id": draw.choice(ids[-20:])}, {"key": key, "decision": "queue"}])
            said = draw.choices([{"truth": "a"}, {"truth": "b"}, {"correct": False}], [seed + 1, 6, 1])[0]
            fleet.outcome(file=draw.choice(["a.jsonl", "b.jsonl"]), **named, **said)
        whole += (fleet.log / file).read_bytes()
        fleet.seal(file, then_s=10)
    (tmp_path / "whole.jsonl").write_bytes(whole)
    wanted = fleet.watcher(tmp_path / "whole.jsonl", withdraws=False, state=fleet.log).run_pass().gates[0]
    assert replace(fleet.report(), withdrawal=None, is_stored=0) == replace(
        wanted, withdrawal=None, is_stored=0, applied_while_withdrawn=0
    )


def test_pass_that_dies_goes_on_from_its_last_batch(fleet, one_at_a_time):
    fleet.segments(5)
    fleet.segments(1, ENOUGH_HARM)
    fleet.segments(3)
    with pytest.raises(ZeroDivisionError):
        fleet.watcher(on_early_alarm=lambda _: 1 / 0).run_pass()
    assert fleet.report().fixed == 8
    assert sorted(fleet.bucket.downloads.values()) == [1] * 8 + [2]


@pytest.mark.parametrize("failure", [None, (500, "InternalError")], ids=["no reply", "an error"])
def test_segment_that_fails_for_now_leaves_the_gate_neither_fine_nor_withdrawn(failure, fleet, cli, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    corrected_through_another_replica(fleet)
    fleet.bucket.failing = dict.fromkeys(fleet.bucket.objects, failure)
    fleet.seal()
    ran = cli("watch", "--once")
    assert (ran.code, "part of the log is unread" in ran.out, fleet.bucket.withdrawals) == (2, True, [])
    fleet.bucket.failing = {}
    assert cli("watch", "--once").code == 0


@pytest.mark.parametrize("failure", [None, (400, "KMS.DisabledException")], ids=["no reply", "an error"])
def test_segment_that_fails_for_good_holds_up_a_withdrawal_for_ten_minutes(failure, fleet, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    fleet.segments(1, ENOUGH_HARM)
    fleet.bucket.failing = dict.fromkeys(fleet.segments(1), failure)
    first = (watcher := fleet.watcher()).run_pass()
    assert (first.exit, first.gates[0].broken) == (Exit.BAD_INPUT, 14)
    fleet.now += 600
    assert watcher.run_pass().exit == Exit.NO


@pytest.mark.parametrize("refusal", [COLD, DENIED], ids=["cold", "denied"])
def test_refused_segments_are_named_once_and_cost_little(refusal, fleet, clients):
    fleet.bucket.failing = dict.fromkeys(fleet.segments(40), refusal)
    fleet.segments(1)
    first = (watcher := fleet.watcher()).run_pass()
    assert (first.exit, first.refused_segments, len(first.errors)) == (Exit.BAD_INPUT, 40, 1)
    assert re.search(f"leave out 40 segments, from date=.*{refusal[1]}", first.errors[0])
    fleet.segments(1, ENOUGH_HARM)
    fleet.bucket.downloads.clear()
    later = watcher.run_pass()
    assert (later.exit, later.errors, fleet.bucket.downloads.total()) == (Exit.NO, first.errors, 3)
    # One for the withdrawals, and one for the segments.
    assert len(clients) == 2


def test_repeated_denials_make_no_new_client_until_the_credentials_change(fleet, clients, monkeypatch):
    monkeypatch.setattr(object_store, "_RENEW_EVERY_S", 0)
    fleet.bucket.reader, (key,) = "rotated-test-key", fleet.segments(1)
    store = object_store.open_store("s3://logs")
    for _ in range(10):
        with pytest.raises(object_store.AccessDenied):
            store.read(key)
    assert len(clients) == 1
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", fleet.bucket.reader)
    assert store.read(key)
    assert len(clients) == 2


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "with a kept index"])
def test_corrections_that_are_denied_for_one_pass_cost_no_gate(is_running, fleet):
    watcher = fleet.watcher(keeps_running=is_running)
    if not is_running:
        watcher.run_pass()
    corrected_through_another_replica(fleet)
    fleet.bucket.failing = dict.fromkeys(fleet.bucket.objects.keys() - {"app/withdrawals/watched"}, DENIED)
    fleet.seal()
    assert watcher.run_pass().exit == Exit.BAD_INPUT
    fleet.bucket.failing = {}
    assert (watcher.run_pass().exit, fleet.bucket.withdrawals) == (Exit.YES, [])


def test_denials_that_keep_coming_hold_up_a_withdrawal_for_ten_minutes_in_all(fleet):
    fleet.segments(1, ENOUGH_HARM)
    watcher, exits = fleet.watcher(keeps_running=True), []
    for _ in range(3):
        fleet.bucket.failing |= dict.fromkeys(fleet.segments(1), DENIED)
        exits.append(watcher.run_pass().exit)
    assert exits == [Exit.BAD_INPUT, Exit.BAD_INPUT, Exit.NO]


def test_old_denials_hold_up_no_withdrawal(fleet):
    fleet.segments(1, ENOUGH_HARM)
    fleet.bucket.failing = dict.fromkeys(fleet.segments(1, then_s=7200), DENIED)
    assert fleet.watcher(keeps_running=True).run_pass().exit == Exit.NO


def test_each_refused_segment_has_its_turn_to_be_tried_again(fleet):
    fleet.bucket.failing = dict.fromkeys(keys := fleet.segments(5), COLD)
    (watcher := fleet.watcher()).run_pass()
    del fleet.bucket.failing[keys[0]]
    *_, done = (watcher.run_pass() for _ in keys)
    assert (done.gates[0].fixed, done.refused_segments) == (1, 4)


def test_rotated_credentials_are_picked_up_when_only_segments_were_refused(fleet, monkeypatch):
    monkeypatch.setattr(object_store, "_RENEW_EVERY_S", 0)
    fleet.segments(2)
    fleet.bucket.reader = "rotated-test-key"
    watcher = fleet.watcher()
    assert watcher.run_pass().refused_segments == 2
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", fleet.bucket.reader)
    *_, done = (watcher.run_pass() for _ in range(2))
    assert (done.errors, done.gates[0].fixed) == ([], 2)


def test_watcher_with_cold_segments_names_them_once_and_is_not_taken_for_stopped(fleet, tmp_path):
    fleet.bucket.failing = dict.fromkeys(fleet.segments(3), COLD)
    with Processes(tmp_path) as processes:
        watcher = processes.spawn(*SIDECAR, "watch", "--listen", "127.0.0.1:0", "--every", "0.05")
        url = watcher.wait_for(r"listening on (\S+)\n")[1]

        def metric(name):
            with urllib.request.urlopen(f"{url}/metrics") as reply:
                return float(re.search(rf"\noracle_sidecar_watch_{name} (\S+)", reply.read().decode())[1])

        wait_until(lambda: metric("refused_segments") == 3)
        for _ in range(2):
            before = metric("last_pass_timestamp_seconds")
            wait_until(lambda before=before: metric("last_pass_timestamp_seconds") > before, 10)
        assert watcher.output.count("InvalidObjectState") == 1
