"""The watcher and sidecars that share nothing but a real S3 server."""

import asyncio
import shutil
from collections import Counter

import pytest
import yaml

from sidecar.core.encodings import zstd
from sidecar.runtime import withdrawal_cache
from sidecar.workflows.watch import sources
from tests.support.harness import eventually, start_sidecar
from tests.support.monitoring import DEPLOY
from tests.support.processes import Processes
from tests.support.s3 import aws_settings, proxy_to, start_seaweedfs
from tests.support.shared import program
from tests.watch.conftest import Enforced

ENOUGH_HARM = "H" * 14


class Fleet(Enforced):
    """Its log is in the archive alone."""

    def __init__(self, directory, client):
        super().__init__(directory)
        self._client, self._prefix = client, directory.name
        self.configure(log={"dir": "elsewhere", "archive": f"s3://logs/{self._prefix}"})

    def archive(self, effects, day="2026-01-01"):
        name = f"{self.overrides(effects)[0]}.jsonl.zst"
        body = zstd.compress((written := self.log / "log.jsonl").read_bytes())
        self._client.put_object(Bucket="logs", Key=f"{self._prefix}/date={day}/{name}", Body=body)
        written.unlink()


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    with Processes(directory := tmp_path_factory.mktemp("s3")) as processes:
        server, client = start_seaweedfs(program("weed"), processes, aws := aws_settings(directory))
        yield aws, client
        server.kill()


@pytest.fixture
def store(seaweedfs, monkeypatch):
    aws, _ = seaweedfs
    with proxy_to(aws["AWS_ENDPOINT_URL"]) as proxy:
        for name, value in {**aws, "AWS_ENDPOINT_URL": proxy.url}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(withdrawal_cache, "ARCHIVE_EVERY_S", 0.1)
        yield proxy


@pytest.fixture
def fleet(seaweedfs, store, tmp_path):
    return Fleet(tmp_path, seaweedfs[1])


@pytest.fixture
async def replica(fleet, stack, oracle):
    async def start(name):
        changes = {**fleet.changes, "log": {**fleet.changes["log"], "dir": name}}
        return await start_sidecar(stack, fleet.directory / "pods", oracle.url, **changes)

    (fleet.directory / "pods").mkdir()
    shutil.copy(fleet.directory / "gate.json", fleet.directory / "pods")
    yield start
    # While the store still answers, so that the last segments have somewhere to go.
    await stack.aclose()


async def reason(sidecar):
    return (await sidecar.decide(own_answer="a")).reason


async def comes_to(sidecar, wanted):
    async def has_happened():
        return await reason(sidecar) == wanted

    await eventually(has_happened)


def downloads(store):
    return Counter(path for method, path in store.requests if method == "GET" and path.endswith(".zst"))


def test_each_segment_is_downloaded_once_across_runs(fleet, store, cli):
    for run in range(1, 4):
        fleet.archive("BB")
        fleet.archive("B")
        assert cli("watch", "--once", "--json").json["gates"][0]["fixed"] == 3 * run
    assert list(downloads(store).values()) == [1] * 6


def test_a_late_segment_with_an_old_date_is_found(fleet):
    fleet.archive("B")
    assert fleet.report().fixed == 1
    fleet.archive("B", day="2025-06-01")
    assert fleet.report().fixed == 2


def test_in_a_long_archive_an_old_date_waits_for_the_hourly_listing(fleet, monkeypatch):
    monkeypatch.setattr(sources, "_LONG_LISTING", 0)
    fleet.archive("B")
    assert fleet.report().fixed == 1
    fleet.archive("B")
    fleet.archive("H", day="2025-06-01")
    gate = fleet.report()
    assert gate.fixed == 2
    assert gate.broken == 0
    fleet.now += 3600
    assert fleet.report().broken == 1


def test_old_segments_that_are_refused_do_not_hide_new_harm(fleet, store):
    for _ in range(5):
        fleet.archive("B", day="2025-06-01")
    fleet.archive(ENOUGH_HARM)
    store.refuses = "date=2025"
    done = fleet.watcher().run_pass()
    assert done.gates[0].state == "withdrawn"
    assert "AccessDenied" in done.errors[0]
    store.refuses = None
    assert fleet.report().fixed == 5


def test_with_nowhere_to_download_to_the_error_says_so(fleet, monkeypatch):
    fleet.archive("B")
    monkeypatch.setattr("tempfile.tempdir", str(fleet.directory / "absent"))
    assert "to a temporary directory" in fleet.watcher().run_pass().errors[0]


def test_a_watcher_that_had_the_wrong_key_picks_up_the_right_one(fleet, monkeypatch):
    fleet.archive("B")
    watcher = fleet.watcher()
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-test-secret")
        assert "SignatureDoesNotMatch" in watcher.run_pass().errors[0]
    assert watcher.run_pass().errors == []


async def test_in_an_outage_what_was_known_stands_and_a_new_replica_waits(fleet, store, replica):
    await asyncio.to_thread(fleet.report)
    await comes_to(old := await replica("old"), "applied")
    store.is_down = True
    new = await replica("new")
    await old.metric_becomes("withdrawals_unreadable", 1)
    assert await reason(old) == "applied"
    assert await reason(new) == "unmeasured"
    assert await new.metric("gate_unfit") == 1
    store.is_down = False
    await comes_to(new, "applied")
    await old.metric_becomes("withdrawals_unreadable", 0)


async def test_a_withdrawal_is_stored_once_the_store_is_back_and_outlasts_the_next_outage(fleet, store, replica):
    await comes_to(sidecar := await replica("pod"), "applied")
    fleet.archive(ENOUGH_HARM)
    watcher, store.refuses = fleet.watcher(), ".withdrawn.json"
    assert not (await asyncio.to_thread(watcher.run_pass)).gates[0].is_stored
    assert await reason(sidecar) == "applied"
    store.refuses = None
    assert (await asyncio.to_thread(watcher.run_pass)).gates[0].is_stored
    await comes_to(sidecar, "unmeasured")
    store.is_down = True
    await sidecar.metric_becomes("withdrawals_unreadable", 1)
    assert await reason(sidecar) == "unmeasured"
    store.is_down = False


def test_a_watcher_that_restarts_in_an_outage_still_owes_its_withdrawal(fleet, store):
    fleet.archive(ENOUGH_HARM)
    assert not fleet.report(withdraws=False).is_stored
    watcher, store.is_down = fleet.watcher(), True
    assert not watcher.run_pass().gates[0].is_stored
    store.is_down = False
    assert watcher.run_pass().errors == []
    assert fleet.report(withdraws=False).is_stored


async def test_a_reinstatement_reaches_replicas_through_the_archive(fleet, replica, cli):
    fleet.archive(ENOUGH_HARM)
    assert cli("watch", "--once").code == 1
    sidecar = await replica("pod")
    assert await reason(sidecar) == "unmeasured"
    assert await sidecar.metric("gate_withdrawn") == 1
    assert cli("watch", "--reinstate", "queue", "--reason", "the outcomes were wrong").code == 0
    await comes_to(sidecar, "applied")
    assert cli("watch", "--once", "--state", "afresh", "--json").json["gates"][0]["withdrawal"] is None


def test_the_kubernetes_watcher_needs_only_the_archive_and_its_volume(store, cli, tmp_path):
    *_, deployment = yaml.safe_load_all((DEPLOY / "kubernetes" / "watcher" / "deployment.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    for mount in container["volumeMounts"]:
        (tmp_path / mount["mountPath"].lstrip("/")).mkdir(parents=True)
    config = (DEPLOY / "kubernetes" / "sidecar.toml").read_text().replace('"/var/', f'"{tmp_path}/var/')
    config = config.replace('# archive = "s3://your-bucket', 'archive = "s3://logs')
    (tmp_path / "etc" / "oracle-sidecar" / "sidecar.toml").write_text(config)
    ran = cli(*(argument.replace("=/", f"={tmp_path}/") for argument in container["args"]), "--once")
    assert ran.code == 0, ran.err
    assert [path for method, path in store.requests if method == "PUT"] == ["/logs/consults/withdrawals/watched"]
