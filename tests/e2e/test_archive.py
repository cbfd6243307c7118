"""Three replicas and a real S3 server."""

import asyncio
import json
import re
from contextlib import suppress

import boto3
import pytest

from tests.support.harness import caller, eventually, free_port, write_config
from tests.support.monitoring import answers
from tests.support.processes import wait_until
from tests.support.shared import program

ADDRESS = "s3://logs/app/consults"


@pytest.fixture
def aws(tmp_path):
    """Explicit credentials and endpoint, so that the client looks nothing up."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }


def start_seaweedfs(weed, processes, aws):
    (data := processes.directory / "seaweed").mkdir()
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    s3 = [
        "-s3",
        f"-s3.port={aws['AWS_ENDPOINT_URL'].rpartition(':')[2]}",
        f"-s3.port.grpc={free_port()}",
        "-s3.port.iceberg=0",
    ]
    local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"]
    server = processes.spawn(
        weed, "server", f"-dir={data}", "-volume.max=32", "-volume.minFreeSpace=0", *local, *ports, *s3, env=aws
    )
    wait_until(lambda: answers(f"{aws['AWS_ENDPOINT_URL']}/healthz"), what="SeaweedFS")
    keys = {"aws_access_key_id": aws["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": aws["AWS_SECRET_ACCESS_KEY"]}
    client = boto3.Session(**keys, region_name="us-east-1").client("s3", endpoint_url=aws["AWS_ENDPOINT_URL"])
    # SeaweedFS also makes a bucket at the first upload, which may have come already.
    with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket="logs")
    # It answers some seconds before it can store anything.
    client.put_object(Bucket="logs", Key="ready", Body=b"x" * 2000)
    return server, client


async def test_log_outlives_its_pods_an_outage_and_a_kill(processes, oracle, stack, tmp_path, aws):
    weed = program("weed")
    write_config(tmp_path, oracle.url, log={"archive": ADDRESS, "segment_mb": 0.01, "keep_days": 1e-6})
    pods = [processes.serve("--log-dir", f"pod-{number}", env=aws) for number in range(3)]
    replicas, ids = [await caller(stack, pod.url) for pod in pods], []

    async def consult(count):
        for _ in range(count):
            number, agrees = len(ids), len(ids) % 4 == 0
            reply = (await replicas[number % 3].decide(f"ticket {number}", "billing" if agrees else "other")).json
            outcome = {
                "consult_id": reply["consult_id"],
                "truth": "other" if agrees else "billing",
                "grader": "support-team",
            }
            assert (reply["reason"], (await replicas[(number + 1) % 3].outcome(outcome)).status) == (
                "agreed" if agrees else "applied",
                202,
            )
            ids.append(reply["consult_id"])

    async def is_behind():
        return await replicas[0].metric("archive_backlog_segments") and await replicas[0].metric(
            "archive_failures_total"
        )

    # The store is down: consults go on, and expiry spares what is waiting.
    await consult(60)
    await eventually(is_behind)
    pods[1].kill()
    server, client = await asyncio.to_thread(start_seaweedfs, weed, processes, aws)
    pods[1] = processes.serve("--log-dir", "pod-1", env=aws)
    replicas[1] = await caller(stack, pods[1].url)
    await consult(60)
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
