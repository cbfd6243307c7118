"""Old inputs go from real sidecars' disks and from a real S3 server, and the page on personal data runs as written."""

import asyncio
import json
import time

from sidecar.core.encodings import zstd
from sidecar.core.erasure import without_content
from sidecar.store import aging, rewriting, segments
from sidecar.store.aging import Sweeper
from sidecar.store.object_store import open_store
from tests.e2e.test_guide import assert_in_order, run_as_written
from tests.store.test_aging import inputs, segment
from tests.support.harness import caller, eventually, load, read_log, write_config
from tests.support.processes import SIDECAR, wait_until
from tests.support.s3 import aws_settings, proxy_to, start_seaweedfs
from tests.support.shared import program

ADDRESS = "s3://logs/app"
SECOND = 1 / 86400


async def test_late_outcomes_find_consults_whose_inputs_have_gone(processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url, log={"keep_inputs_days": 2 * SECOND})
    sidecar, log = await caller(stack, processes.serve().url), tmp_path / "consults"
    for number in range(3):
        await sidecar.decide(f"secret {number}", key=f"ticket-{number}")
    follow = ("log", "consults", "--json", "--type", "consult", "--cursor", "cursor.json")
    assert len((await processes.run_beside(*follow)).out.splitlines()) == 3
    await eventually(lambda: not inputs(log))

    assert (
        await sidecar.outcome({"key": "ticket-0", "decision": "queue", "truth": "billing", "grader": "team"})
    ).status == 202
    (tmp_path / "late.csv").write_text("input,truth\nsecret 1,billing\n")
    assert (await processes.run_beside("outcomes", "late.csv", "--decision", "queue", "--grader", "team")).code == 0
    await sidecar.decide("new", key="ticket-3")
    assert [json.loads(line)["key"] for line in (await processes.run_beside(*follow)).out.splitlines()] == ["ticket-3"]
    assert (await processes.run_beside("grade", "--json")).group["rows"] == 2
    watched = (await processes.run_beside("watch", "--once", "--json")).json["gates"][0]
    assert (watched["applied"], watched["fixed"]) == (4, 2)
    assert await sidecar.metric("inputs_overdue", place="dir") == 0


def test_kill_in_the_middle_of_a_segment_loses_nothing(processes, tmp_path):
    write_config(tmp_path, log={"keep_inputs_days": 30})
    path = segment(log := tmp_path / "consults", *[40] * 10_000)
    content, sidecar = path.read_bytes(), processes.serve()
    wait_until(lambda: list(log.glob(".*.partial")))
    sidecar.kill()
    assert path.read_bytes() == content
    processes.serve()
    wait_until(lambda: (log / ".aged").read_text())
    assert (len(read_log(log)), inputs(log), list(log.glob(".*.partial"))) == (10_000, [], [])


async def test_watcher_ages_the_archive_and_sidecars_show_when_it_does_not(
    processes, oracle, stack, tmp_path, monkeypatch
):
    for name, value in (aws := aws_settings(tmp_path)).items():
        monkeypatch.setenv(name, value)
    await asyncio.to_thread(start_seaweedfs, program("weed"), processes, aws)
    archive, changes = open_store(ADDRESS), {"log": {"archive": ADDRESS, "keep_inputs_days": 2 * SECOND}}
    write_config(tmp_path, oracle.url, **changes)

    def archived():
        return b"".join(zstd.decompress(archive.read(each.path)) for each in segments.listed_in(archive))

    def watch(through):
        return processes.spawn(*SIDECAR, "watch", "--listen=127.0.0.1:0", "--state=state", env=aws | through)

    gone = processes.serve("--log-dir", "gone", env=aws)
    await (await caller(stack, gone.url)).decide("secret", key="ticket-1")
    assert await asyncio.to_thread(gone.stop) == 0
    sidecar = await caller(stack, processes.serve("--log-dir", "pod", env=aws).url)
    assert (b"secret" in archived(), await sidecar.metric("inputs_overdue", place="archive")) == (True, 1)
    assert "only a running `sidecar watch`" in processes.run("doctor", env=aws).out

    with proxy_to(aws["AWS_ENDPOINT_URL"]) as proxy:
        proxy.refuses = "/app/date="
        watcher = watch({"AWS_ENDPOINT_URL": proxy.url})
        watcher.wait_for("cannot remove old inputs")
        wait_until(lambda: "AccessDenied" in processes.run("doctor", env=aws).out)
        assert await sidecar.metric("inputs_overdue", place="archive") == 1
        watcher.stop()

    watcher = watch({})
    await sidecar.metric_becomes("inputs_overdue", 0, place="archive")
    await eventually(lambda: b"secret" not in archived())
    assert b'"ticket-1"' in archived()
    watcher.stop()
    log = load(tmp_path, **changes).log
    assert Sweeper(ADDRESS, tmp_path / "state").due(log, time.time()) == [], "a restart would read it again"
    await sidecar.metric_becomes("inputs_overdue", 1, place="archive")

    # Someone erases from a segment while it is being aged.
    old = segment(tmp_path / "old", 40)
    archive.write(path := segments.archived_path(old), old.read_bytes())

    def meanwhile(line):
        rewriting.rewrite_stored(archive, path, lambda each: each.replace(b"key 40", b"erased"))
        return without_content(line)

    sweeper = Sweeper(ADDRESS, tmp_path / "state")
    with monkeypatch.context() as patch:
        patch.setattr(aging, "without_content", meanwhile)
        sweeper.sweep(log, time.time())
    assert "PreconditionFailed" in sweeper.progress.error
    sweeper.sweep(log, time.time())
    assert (sweeper.progress.error, b"key 40" in archived(), b"secret" in archived()) == (None, False, False)

    # A pod that was killed before its receipt uploads a segment again.
    archive.write(path, old.read_bytes())
    sweeper.sweep(log, time.time())
    assert b"secret" not in archived()


def test_page_runs_from_a_request_to_a_checked_erasure(processes):
    output = run_as_written("personal-data.md", processes)
    steps = ["Would erase 3 consults", "exit 1", "Erased 3 consults", "Nothing is left", '"consults": 3', "\n0\n"]
    assert_in_order(steps, output)
