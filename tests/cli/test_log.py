import json

import duckdb
import pytest

from tests.support.harness import eventually
from tests.support.logs import Log
from tests.support.processes import SIDECAR


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "consults")
    first = log.consult("\x1b[2J[red]", "b", 0.9, key="k1")
    log.consult("a", None, reason="timeout")
    log.consult("a", "a", 0.8, decision="urgency")
    log.outcome(consult_id=first, truth="b")
    return log


@pytest.mark.parametrize(
    ("flags", "reasons"),
    [
        ([], ["shadow", "timeout", "agreed", None]),
        (["--id", "c000001"], ["shadow", None]),
        (["--decision", "urgency"], ["agreed"]),
        (["--reason", "timeout", "--reason", "agreed"], ["timeout", "agreed"]),
        (["--since", "2026-01-01T00:00:02", "--until", "2026-01-01T01:00:03+01:00"], ["timeout"]),
        (["--key", "k1"], ["shadow"]),
        (["--type", "outcome"], [None]),
    ],
)
def test_filters(flags, reasons, log, cli):
    assert [json.loads(line).get("reason") for line in cli("log", "--json", *flags).out.splitlines()] == reasons


def test_table_keeps_users_text_as_text(log, cli):
    out = cli("log", log.directory).out
    assert ("\\x1b[2J[red]" in out, "\x1b" in out, len(out.splitlines())) == (True, False, 5)


def test_mistakes_are_named(log, cli):
    for flags in (["absent"], ["--reason", "timout"], ["--since", "yesterday"]):
        assert (cli("log", *flags).code, flags[-1] in cli("log", *flags).err) == (2, True)
    assert cli("log", "--id", "absent").code == 1


def test_parquet_is_flat_private_and_gradable(log, cli, tmp_path):
    assert cli("log", "--parquet", "out.parquet", "--decision", "queue").code == 0
    table = duckdb.sql(f"FROM '{tmp_path / 'out.parquet'}'")
    assert table.select("reason, oracle_answer, top_probability, truth").fetchall() == [
        ("shadow", "b", 0.9, "b"),
        ("timeout", None, None, None),
    ]
    assert not any(kind.id in ("struct", "list") for kind in table.types)
    assert (tmp_path / "out.parquet").stat().st_mode & 0o777 == 0o600
    assert cli("grade", "out.parquet", "--json").group["counts"]["beneficial"] == 1


async def test_follow_prints_each_record_once_across_sealing(start, processes):
    sidecar = await start(log={"segment_mb": 0.002})
    ids = [(await sidecar.decide()).json["consult_id"]]
    follower = processes.spawn(*SIDECAR, "log", sidecar.log_dir, "--json", "--follow")
    for _ in range(2):
        await eventually(lambda: ids[-1] in follower.output)
        ids.extend([(await sidecar.decide()).json["consult_id"] for _ in range(5)])
        await eventually(lambda: len(list(sidecar.log_dir.glob("*.jsonl"))) <= 1)
    await eventually(lambda: ids[-1] in follower.output)
    assert [json.loads(line)["id"] for line in follower.output.splitlines()] == ids
