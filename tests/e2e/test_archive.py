"""Three replicas and a real S3 server."""

import asyncio
import json
import re

import pytest

from sidecar.core.errors import BadInput
from sidecar.store.object_store import open_store
from tests.support.harness import caller, eventually, write_config
from tests.support.s3 import aws_settings, start_seaweedfs
from tests.support.shared import program

ADDRESS = "s3://logs/app/consults"


async def test_log_outlives_its_pods_an_outage_and_a_kill(processes, oracle, stack, tmp_path):
    weed, aws = program("weed"), aws_settings(tmp_path)
    write_config(tmp_path, oracle.url, log={"archive": ADDRESS, "segment_mb": 0.01, "keep_days": 1e-6})
    pods = [processes.serve("--log-dir", f"pod-{number}", env=aws) for number in range(3)]
    replicas, ids = [await caller(stack, pod.url) for pod in pods], []

    async def consult(count, override):
        for _ in range(count):
            number, agrees = len(ids), len(ids) % 4 == 0
            reply = (await replicas[number % 3].decide(f"ticket {number}", "billing" if agrees else "other")).json
            outcome = {
                "consult_id": reply["consult_id"],
                "truth": "other" if agrees else "billing",
                "grader": "support-team",
            }
            assert (reply["reason"], (await replicas[(number + 1) % 3].outcome(outcome)).status) == (
                "agreed" if agrees else override,
                202,
            )
            ids.append(reply["consult_id"])

    async def is_behind():
        return await replicas[0].metric("archive_backlog_segments") and await replicas[0].metric(
            "archive_failures_total"
        )

    # The store is down: consults go on, and expiry spares what is waiting. No gate applies until it has been read.
    await consult(60, override="unmeasured")
    await eventually(is_behind)
    pods[1].kill()
    server, client = await asyncio.to_thread(start_seaweedfs, weed, processes, aws)
    pods[1] = processes.serve("--log-dir", "pod-1", env=aws)
    replicas[1] = await caller(stack, pods[1].url)
    for replica in replicas:
        await replica.metric_becomes("gate_unfit", 0)
    await consult(60, override="applied")
    # All that was sealed, the dead process's last segment included, is uploaded and only then expires.
    await eventually(
        lambda: len(list(tmp_path.glob("pod-1/*.jsonl"))) <= 1 and not list(tmp_path.glob("pod-*/*.zst")), 150
    )
    assert [await asyncio.to_thread(pod.stop) for pod in pods] == [0, 0, 0]

    keys = [entry["Key"] for entry in client.list_objects_v2(Bucket="logs", Prefix="app/")["Contents"]]
    assert all(re.fullmatch(r"app/consults/date=\d{4}-\d\d-\d\d/[^/]+\.jsonl\.zst", key) for key in keys)
    client.copy_object(Bucket="logs", Key=keys[0].replace("date=", "again/date="), CopySource=f"logs/{keys[0]}")
    printed = processes.run("log", ADDRESS, "--json", "--type", "consult", env=aws)
    assert [json.loads(line)["id"] for line in printed.out.splitlines()] == ids
    graded = processes.run("grade", ADDRESS, "--json", env=aws)
    assert (graded.group["rows"], graded.json["read"]["unmatched"], graded.json["read"]["duplicate"] > 0) == (
        120,
        0,
        True,
    )
    assert (
        "Recorded 120 graded consults"
        in processes.run("record", ADDRESS, "--decision", "queue", "--out", "fixture", env=aws).out
    )
    assert processes.run("log", "s3://absent/logs", env=aws).code == 2
    server.kill()


def test_directory_and_bucket_keep_objects_alike(processes, tmp_path, monkeypatch):
    for name, value in (aws := aws_settings(tmp_path)).items():
        monkeypatch.setenv(name, value)
    start_seaweedfs(program("weed"), processes, aws)
    (large := tmp_path / "large").write_bytes(b"segment" * 1000)
    for source in (str(tmp_path / "log"), ADDRESS):
        store = open_store(source, "folder")
        assert list(store.listing()) == []
        store.write("b/small", b"first")
        store.write("b/small", b"second")
        with large.open("rb") as file:
            store.write("a/large", file)
        assert [(each.path, each.size) for each in store.listing()] == [("a/large", 7000), ("b/small", 6)]
        assert [each.path for each in store.listing(after="a/large")] == ["b/small"]
        assert store.read("b/small") == b"second"
        assert store.fetch("a/large", tmp_path / "copy").read_bytes() == large.read_bytes()
        with pytest.raises(BadInput, match=re.escape(store.address)):
            store.read("missing")
