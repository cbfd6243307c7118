"""Credentials from the first release could only upload. Its gates apply, and no later set-up passes for it."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from sidecar.core.encodings import zstd
from sidecar.runtime import withdrawal_cache
from tests.support.enforced import Enforced
from tests.support.harness import GATE, caller, eventually, read_log, start_sidecar, write_config
from tests.support.processes import Processes
from tests.support.s3 import UPLOAD_ONLY, aws_settings, proxy_to, start_seaweedfs
from tests.support.shared import ROOT, program

CURE = "list and read withdrawals/"


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    with Processes(directory := tmp_path_factory.mktemp("s3")) as processes:
        server, client = start_seaweedfs(program("weed"), processes, aws := aws_settings(directory))
        yield aws, client
        server.kill()


class Archive:
    """A prefix of its own, behind a proxy. The environment has the credentials that can only upload."""

    def __init__(self, seaweedfs, proxy, prefix, monkeypatch):
        (self._aws, self._client), self.proxy, self._prefix, self._monkeypatch = seaweedfs, proxy, prefix, monkeypatch
        self.log = {"archive": f"s3://logs/{prefix}"}
        self.use(UPLOAD_ONLY)

    def use(self, keys=None):
        """By default, those that may do everything."""
        for name, value in {**self._aws, "AWS_ENDPOINT_URL": self.proxy.url, **(keys or {})}.items():
            self._monkeypatch.setenv(name, value)

    def put(self, path, body=b""):
        self._client.put_object(Bucket="logs", Key=f"{self._prefix}/{path}", Body=body)

    def withdraw(self, gate_id):
        self.put("withdrawals/watched")
        stored = next((ROOT / "fixtures/v2/enforced/log/withdrawals/harmful").rglob("*.json"))
        self.put(f"withdrawals/queue/jev/{gate_id}-1.withdrawn.json", stored.read_bytes())

    def count(self):
        return self._client.list_objects_v2(Bucket="logs", Prefix=f"{self._prefix}/date=")["KeyCount"]


@pytest.fixture
async def archive(seaweedfs, tmp_path, monkeypatch, stack):
    monkeypatch.setattr(withdrawal_cache, "ARCHIVE_EVERY_S", 0.1)
    with proxy_to(seaweedfs[0]["AWS_ENDPOINT_URL"]) as proxy:
        yield Archive(seaweedfs, proxy, tmp_path.name, monkeypatch)
        proxy.is_down = False
        await stack.aclose()


async def reason(sidecar):
    return (await sidecar.decide()).reason


async def comes_to(sidecar, wanted):
    async def has_happened():
        return await reason(sidecar) == wanted

    await eventually(has_happened)


async def status(sidecar):
    return (await sidecar.request("GET", "/status")).json


def line_of_doctor(cli, monkeypatch):
    monkeypatch.setenv("JEV_KEY", "a-key")
    ran = cli("doctor")
    (line,) = (line for line in ran.out.splitlines() if ": withdrawals: " in line)
    return ran.code, line


async def test_gates_apply_at_every_start_and_segments_go_up(archive, tmp_path, oracle):
    for starts in (1, 2):
        async with AsyncExitStack() as stack:
            sidecar = await start_sidecar(stack, tmp_path, oracle.url, log=archive.log)
            applied = await sidecar.decide()
            assert applied.reason == "applied"
            await sidecar.outcome({"consult_id": applied.json["consult_id"], "truth": "billing", "grader": "team"})
            assert (await sidecar.metric("withdrawals_denied"), await sidecar.metric("gate_unfit")) == (1, 0)
            said = (await status(sidecar))["withdrawals_error"]
            assert all(part in said for part in ("AccessDenied", "gates apply", CURE))
        assert archive.count() == starts


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"log": {"require_withdrawals": True}}, "log.require_withdrawals is set"),
        ({"log": {"max_mb": 800}}, "log.max_mb"),
        ({"max_buffered_mb": 64}, "max_buffered_mb"),
        ({"jev": {"breaker": {"window": 20}}}, "oracles.jev.breaker.window"),
        ({"queue": {"enforce_share": 1}}, "decisions.queue.enforce_share"),
        ({"queue": {"gates": {"jev": GATE | {"by_answer": {"other": "never"}}}}}, "gates.jev.by_answer"),
        (
            {"oracles": {"b": {"protocol": "anthropic", "url": "http://127.0.0.1:1", "pin": "b", "probe": False}}},
            "anthropic",
        ),
    ],
)
async def test_a_later_key_holds_gates_back_and_is_named(changes, cause, archive, start):
    sidecar = await start(**changes | {"log": archive.log | changes.get("log", {})})
    assert await reason(sidecar) == "unmeasured"
    assert (await sidecar.metric("withdrawals_denied"), await sidecar.metric("gate_unfit")) == (0, 1)
    said = (await status(sidecar))["withdrawals_error"]
    assert all(part in said for part in ("no gate applies", cause, CURE))


async def test_not_requiring_withdrawals_is_the_default_spelled_out(archive, start):
    assert await reason(await start(log=archive.log | {"require_withdrawals": False})) == "applied"


@pytest.mark.parametrize(("source", "wanted"), [("v1/fixture/queue", "applied"), ("v2/gates/plain", "unmeasured")])
async def test_a_gate_file_shows_its_release(source, wanted, archive, start, oracle, tmp_path):
    file = json.loads((ROOT / "fixtures" / f"{source}.gate.json").read_text()) | {"oracle": None, "fingerprint": None}
    (tmp_path / "gate.json").write_text(json.dumps(file))
    sidecar = await start(log=archive.log, jev={"pin": file["model"]}, queue={"gates": {"jev": "gate.json"}})
    assert await reason(sidecar) == wanted


@pytest.mark.parametrize("left", ["consults/watch/index", "consults/plans/queue", "withdrawals/watched"])
async def test_what_a_watcher_or_a_review_left_holds_gates_back(left, archive, start, tmp_path):
    (tmp_path / left).parent.mkdir(parents=True)
    (tmp_path / left).touch()
    assert await reason(await start(log=archive.log)) == "unmeasured"


async def test_a_sidecar_that_has_met_a_watcher_remembers_it_when_access_is_lost(archive, start, tmp_path, oracle):
    archive.put("withdrawals/watched")
    archive.use()
    async with AsyncExitStack() as stack:
        assert await reason(await start_sidecar(stack, tmp_path, oracle.url, log=archive.log)) == "applied"
        await eventually((tmp_path / "consults/withdrawals/watched").exists)
    archive.use(UPLOAD_ONLY)
    assert await reason(await start(log=archive.log)) == "unmeasured"


async def test_a_watcher_is_found_on_an_empty_disk_if_only_listing_was_lost(archive, start):
    archive.put("withdrawals/watched")
    archive.use()
    archive.proxy.refuses = "list-type"
    assert await reason(await start(log=archive.log)) == "unmeasured"


async def test_a_withdrawal_arrives_with_access_and_outlasts_it(archive, start):
    sidecar = await start(log=archive.log)
    archive.withdraw((await status(sidecar))["decisions"]["queue"]["gates"]["jev"]["id"])
    archive.use()
    await comes_to(sidecar, "unmeasured")
    await sidecar.metric_becomes("withdrawals_denied", 0)
    archive.proxy.refuses = "withdrawals"
    await sidecar.metric_becomes("withdrawals_unreadable", 1)
    assert await reason(sidecar) == "unmeasured"


async def test_an_outage_holds_a_new_sidecar_back_but_not_one_that_was_denied(archive, start):
    old = await start(log=archive.log)
    archive.proxy.is_down = True
    new = await start(log=archive.log | {"dir": "new"})

    async def old_has_met_the_outage():
        return "AccessDenied" not in (await status(old))["withdrawals_error"]

    await eventually(old_has_met_the_outage)
    assert (await reason(old), await reason(new)) == ("applied", "unmeasured")
    archive.proxy.is_down = False
    await comes_to(new, "applied")


async def test_a_wrong_key_is_no_denial(archive, start):
    archive.use(UPLOAD_ONLY | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"})
    assert await reason(await start(log=archive.log)) == "unmeasured"


@pytest.mark.parametrize(("at_start", "in_the_end"), [(False, "applied"), (True, "unmeasured")])
async def test_a_reload_can_be_undone_but_frees_no_gate_that_the_start_held_back(
    at_start, in_the_end, archive, processes, stack, oracle, tmp_path
):
    def configure(is_required):
        return write_config(tmp_path, oracle.url, log=archive.log | {"require_withdrawals": is_required})

    configure(at_start)
    process = await asyncio.to_thread(processes.serve)
    sidecar = await caller(stack, process.url)
    for reloads, (is_required, wanted) in enumerate([(True, "unmeasured"), (False, in_the_end)], 1):
        configure(is_required)
        await eventually(lambda reloads=reloads: process.output.count("reloaded the") == reloads)
        assert await reason(sidecar) == wanted


def test_doctor_says_which_case_holds_and_writes_nothing(archive, cli, tmp_path, monkeypatch):
    write_config(tmp_path, log=archive.log)
    code, line = line_of_doctor(cli, monkeypatch)
    assert (code, line.startswith("warning"), "gates apply" in line, CURE in line) == (0, True, True, True)

    write_config(tmp_path, log=archive.log | {"require_withdrawals": True})
    code, line = line_of_doctor(cli, monkeypatch)
    assert (code, "no gate applies, since log.require_withdrawals" in line, CURE in line) == (2, True, True)

    archive.use()
    archive.put("withdrawals/watched")
    assert line_of_doctor(cli, monkeypatch)[1].startswith("ok")
    write_config(tmp_path, log=archive.log)
    assert "set log.require_withdrawals" in line_of_doctor(cli, monkeypatch)[1]

    archive.proxy.is_down = True
    code, line = line_of_doctor(cli, monkeypatch)
    assert (code, "no gate applies until" in line) == (0, True)
    assert not (tmp_path / "consults").exists()


async def test_commands_on_the_local_log_never_read_the_archive(archive, processes, oracle, tmp_path):
    async def run(*arguments):
        ran = await processes.run_beside(*arguments)
        assert ran.code == 0, ran.out + ran.err

    write_config(tmp_path, oracle.url, log=archive.log)
    answers = ["other,billing"] * 40 + ["billing,billing"] * 20 + ["other,other"] * 2
    rows = (f"t{n},{own_and_truth}\n" for n, own_and_truth in enumerate(answers))
    (tmp_path / "rows.csv").write_text("input,own_answer,truth\n" + "".join(rows))
    await run("backfill", "rows.csv", "--decision", "queue", "--grader", "team", "--rate", "1000")
    first, *_ = read_log(tmp_path / "consults", "consult")
    (tmp_path / "truths.csv").write_text(f"consult_id,truth\n{first['id']},billing\n")
    await run("outcomes", "truths.csv", "--grader", "team")
    await run("grade", "--max-harm", "0.5")
    await run("record", "--decision", "queue", "--out", "fixture")
    await run("check", "fixture")
    assert {method for method, _ in archive.proxy.requests} == {"PUT"}
    assert not [path for path in (tmp_path / "consults").iterdir() if path.is_dir()]


def test_credentials_that_reach_only_segments_still_grade_unless_the_set_up_is_a_later_one(
    archive, cli, tmp_path, caplog
):
    (enforced := Enforced(tmp_path)).overrides("B" * 40)
    archive.put("date=2026-01-01/log.jsonl.zst", zstd.compress((enforced.log / "log.jsonl").read_bytes()))
    archive.use()
    archive.proxy.refuses = "/plans/"
    assert cli("grade", archive.log["archive"]).code == 2

    # How the listings of both withdrawals/ and plans/ end.
    archive.proxy.refuses = "s/&"
    assert cli("grade", archive.log["archive"], "--json").group["rows"] == 40
    assert all(f"assuming that no {what}" in caplog.text for what in ("gate was withdrawn", "review was planned"))

    (enforced.log / "watch").mkdir()
    ran = cli("grade", archive.log["archive"])
    assert (ran.code, "AccessDenied" in ran.err) == (2, True)
