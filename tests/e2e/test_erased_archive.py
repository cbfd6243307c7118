"""`sidecar erase` beside real sidecars, and in a real bucket."""

import asyncio
import json
import os
import threading
from contextlib import suppress

import pytest

from sidecar.store import rewriting, segments
from sidecar.store.archive import Archive
from sidecar.store.inventory import Inventory
from sidecar.store.object_store import BucketStore, Changed
from sidecar.workflows.erase import run
from tests.support.harness import caller, eventually, write_config
from tests.support.person import EMAIL, KEY, TAG, TEXTS, Fleet, content, figures, files, found_in, lines_by_id
from tests.support.processes import Processes, wait_until
from tests.support.s3 import UPLOAD_ONLY, aws_settings, start_seaweedfs
from tests.support.shared import program

READ_ONLY = {"AWS_ACCESS_KEY_ID": "read-key", "AWS_SECRET_ACCESS_KEY": "read-secret"}


class Bucket:
    def __init__(self, client):
        self.client, self.name, self.prefix = client, "logs", os.urandom(4).hex()

    @property
    def address(self):
        return f"s3://{self.name}/{self.prefix}"

    def objects(self):
        listed = self.client.list_objects_v2(Bucket=self.name, Prefix=self.prefix).get("Contents", ())
        keys = [each["Key"] for each in listed]
        return {key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}

    def contents(self):
        return {key: content(key, data) for key, data in self.objects().items()}

    def put(self, path, data=None):
        key = f"{self.prefix}/{segments.archived_path(path)}"
        self.client.put_object(Bucket=self.name, Key=key, Body=data or path.read_bytes())
        return key


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    with Processes(directory := tmp_path_factory.mktemp("s3")) as processes:
        more = [(READ_ONLY, ["Read:logs", "List:logs"])]
        server, client = start_seaweedfs(program("weed"), processes, aws := aws_settings(directory), more)
        yield aws, client
        server.kill()


@pytest.fixture
def bucket(seaweedfs, monkeypatch, tmp_path):
    for name, value in {**seaweedfs[0], "XDG_CACHE_HOME": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    return Bucket(seaweedfs[1])


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path / "logs")


async def test_nothing_is_left_of_a_person_and_nothing_else_changes(bucket, processes, oracle, stack, tmp_path):
    write_config(tmp_path, oracle.url, log={"archive": bucket.address, "segment_mb": 0.02})
    logs, ids, theirs = tmp_path / "logs", [], []
    servers = [await asyncio.to_thread(processes.serve, "--log-dir", logs / name) for name in ("one", "two")]
    replicas = [await caller(stack, server.url) for server in servers]

    async def traffic(consults):
        for _ in range(consults):
            replica, number = replicas[len(ids) % 2], len(ids)
            own = "other" if number % 3 else "billing"
            ids.append((await replica.decide(f"Ticket {number}", own, key=f"k{number}")).json["consult_id"])
            await replica.outcome({"consult_id": ids[-1], "truth": "billing", "grader": "support"})

    async def results():
        sources = logs, bucket.address
        graded = await processes.run_beside("grade", *sources, "--json", "--max-harm", "0.5")
        watched = await processes.run_beside("watch", *sources, "--once", "--json")
        return graded.code, figures(graded.group), watched.code, watched.json["gates"]

    def stored():
        with suppress(FileNotFoundError):
            return files(logs) | bucket.contents()

    for replica, text in zip(replicas * 2, TEXTS * 2, strict=True):
        await traffic(30)
        theirs.append((await replica.decide(text, key=KEY, tags={"account": TAG})).json["consult_id"])
        await replica.outcome({"key": KEY, "decision": "queue", "truth": "other", "grader": "support"})
    await eventually(lambda: found_in(bucket.contents()))
    expected, before = await results(), lines_by_id(await eventually(stored))
    assert any(name.endswith(segments.OPEN) for name, _ in found_in(files(logs)))

    ran = await processes.run_beside("erase", logs, bucket.address, "--containing", EMAIL, "--json")

    assert (ran.code, ran.json["consults"], ran.json["outcomes"], len(ran.json["records"])) == (0, 4, 4, 2), ran
    assert not found_in(await eventually(stored))
    assert await results() == expected

    # Again under traffic, for someone in the open segment.
    await traffic(1)
    others = {id: line for id, line in before.items() if KEY.encode() not in line}
    erasing = asyncio.create_task(processes.run_beside("erase", logs, bucket.address, "--id", second := ids[-1]))
    while not erasing.done() and len(ids) < 2000:
        await traffic(1)
        await asyncio.sleep(0.01)
    assert (await erasing).code == 0
    assert [await asyncio.to_thread(server.stop) for server in servers] == [0, 0]

    for after in map(lines_by_id, (files(logs), bucket.contents())):
        assert others.items() <= after.items()
        assert after.keys() >= {*ids, *theirs}
        assert {id for id in after.keys() & {*ids, *theirs} if json.loads(after[id])["input"] is None} == {
            *theirs,
            second,
        }
    assert not found_in(stored())


def test_an_archive_alone_is_erased_and_its_other_objects_are_not_rewritten(cli, bucket, fleet, tmp_path):
    keys = [bucket.put(path) for path in [*fleet.segments, fleet.untouched]]
    write_config(tmp_path, log={"archive": bucket.address, "dir": "elsewhere"})

    assert cli("erase", "--key", KEY, "--dry-run").code == 1
    ran = cli("erase", "--key", KEY, "--json")

    assert (ran.code, len(ran.json["segments"])) == (0, 6)
    assert not found_in(bucket.contents())
    assert bucket.objects()[keys[-1]] == fleet.untouched.read_bytes()
    assert fleet.others().items() <= lines_by_id(bucket.contents()).items()
    assert not list(tmp_path.glob(".*"))
    assert cli("erase", "--key", KEY, "--dry-run").code == 0


@pytest.mark.parametrize("release", ["this", "older"])
def test_an_upload_of_the_old_bytes_that_is_under_way_is_waited_for(cli, bucket, fleet, monkeypatch, release):
    path, real, began = fleet.segments[4], BucketStore.write, threading.Event()
    directory, old = path.parent, path.read_bytes()

    def slow_upload(*_):
        """It lands just after an erasure that did not wait would have looked for the last time."""
        began.set()
        wait_until(lambda: list(fleet.directory.glob(".erasure-*")))
        threading.Event().wait(1.5)
        bucket.put(path, old)

    def older_upload():
        slow_upload()
        segments.receipt_path(path).touch()

    bucket.put(fleet.segments[5])
    segments.receipt_path(fleet.segments[5]).touch()
    if release == "this":
        archive = Archive(bucket.address, Inventory(directory), lambda _: None)
        uploader = threading.Thread(target=archive.upload_backlog)
        monkeypatch.setattr(BucketStore, "write", lambda *a, **k: real(*a, **k) if began.is_set() else slow_upload())
        monkeypatch.setattr(run, "_may_be_uploading", lambda _: False)
    else:
        uploader = threading.Thread(target=older_upload)
    uploader.start()
    assert began.wait(30)

    ran = cli("erase", "logs", bucket.address, "--key", KEY)
    uploader.join()

    assert ran.code == 0
    assert lines_by_id(bucket.contents()).keys() >= lines_by_id({path.name: content(path.name, old)}).keys()
    assert not found_in(bucket.contents())


def test_two_rewriters_cannot_undo_each_others_work(bucket, fleet):
    key, theirs = bucket.put(path := fleet.segments[0]), fleet.untouched.read_bytes()

    with pytest.raises(Changed):
        rewriting.rewrite_stored(
            BucketStore(bucket.address), segments.archived_path(path), lambda line: bucket.put(path, theirs) and b"\n"
        )

    assert bucket.objects()[key] == theirs


def test_a_buckets_old_versions_are_named(cli, bucket, fleet):
    bucket.name = "versioned"
    bucket.client.create_bucket(Bucket=bucket.name)
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    key = bucket.put(fleet.segments[0])
    bucket.put(fleet.untouched)

    ran = cli("erase", bucket.address, "--key", KEY, "--json")

    assert ran.code == 0
    assert [each for each in ran.json["not_reached"] if "s3://" in each] == [f"old versions of s3://versioned/{key}"]
    assert not found_in(bucket.contents())


@pytest.mark.parametrize(("keys", "code"), [(UPLOAD_ONLY, 2), (READ_ONLY, 1)])
def test_a_denied_permission_is_named_and_a_second_run_finishes(cli, bucket, fleet, keys, code):
    for path in fleet.segments:
        bucket.put(path)
    before = fleet.files()

    with pytest.MonkeyPatch.context() as patch:
        for name, value in keys.items():
            patch.setenv(name, value)
        ran = cli("erase", "logs", bucket.address, "--containing", EMAIL)

    assert (ran.code, fleet.files() == before) == (code, code == 2)
    assert "AccessDenied" in ran.out + ran.err
    assert cli("erase", "logs", "--containing", EMAIL, "--dry-run").code == 1
    assert cli("erase", "logs", bucket.address, "--containing", EMAIL).code == 0
    assert not found_in(bucket.contents() | fleet.files())
    assert lines_by_id(bucket.contents()).items() <= lines_by_id(fleet.files()).items()
