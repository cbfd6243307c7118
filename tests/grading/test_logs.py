import csv

import pytest

from sidecar.config.settings import LogSettings
from sidecar.core.encodings import zstd
from sidecar.evaluation.evidence import log_join
from sidecar.store.log import LiveLog
from tests.support.harness import QUESTION, eventually, read_log
from tests.support.logs import GAP, NEW_YEAR_2026, Log, consult_line
from tests.support.oracle import replies
from tests.support.shared import data_file


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "consults")
    for own, said, score, truth in GAP:
        log.consult(own, said, score, truth=truth)
    return log


def added(cli):
    """The classes of the rows beyond those of GAP."""
    base = {"agreement": 3, "harmful": 2, "beneficial": 3}
    return {
        name: n - base.get(name, 0)
        for name, n in cli("grade", "--json").group["counts"].items()
        if n != base.get(name, 0)
    }


def test_precedence_is_id_then_truth_then_the_latest(log, cli):
    id, keyed = log.consult("a", "b", 0.9, key="k"), {"key": "k", "decision": "queue"}
    for outcome, expected in (
        ({**keyed, "truth": "b"}, "beneficial"),
        ({**keyed, "correct": True}, "beneficial"),
        ({**keyed, "truth": "c"}, "both_wrong"),
        ({"consult_id": id, "correct": True}, "harmful"),
        ({**keyed, "truth": "b"}, "harmful"),
        ({"consult_id": id, "truth": "b"}, "beneficial"),
        ({"consult_id": id, "correct": False}, "beneficial"),
    ):
        log.outcome(**outcome)
        assert added(cli) == {expected: 1}, outcome


@pytest.mark.parametrize("scope", [{"decision": "queue"}, {"oracle": "jev"}])
def test_keyed_truth_grades_every_consult_and_keyed_correct_only_the_last_before_it(scope, log, cli):
    log.consult("a", "b", 0.9, key="all")
    log.outcome(key="all", truth="b", **scope)
    log.consult("a", "b", 0.9, key="all")
    log.consult("a", "a", 0.9, key="last")
    log.consult("a", "b", 0.1, key="last")
    log.outcome(key="last", correct=True, **scope)
    log.consult("a", "a", 0.9, key="last")
    assert added(cli) == {"beneficial": 2, "harmful": 1}


@pytest.mark.parametrize(
    ("own", "options", "reason", "expected", "verdict"),
    [
        ("a", "ab", "below_threshold", "beneficial", "ship"),
        ("a", "ab", "applied", "harmful", "no_gap"),
        ("a", "abc", "below_threshold", "undetermined", "ship"),
        ("a", "abc", "applied", "undetermined", "cannot_grade"),
        (None, "abc", "applied", "harmful", "no_gap"),
    ],
)
def test_not_correct_gives_a_truth_only_with_two_options_and_is_otherwise_taken_at_its_worst(
    own, options, reason, expected, verdict, log, cli
):
    log.outcome(consult_id=log.consult(own, "b", 0.99, options=options, reason=reason), correct=False)
    assert (added(cli), cli("grade", "--json").group["verdict"]) == ({expected: 1}, verdict)


def test_outcomes_only_for_overrides_that_fired_are_censored(tmp_path, cli):
    log = Log(tmp_path / "consults")
    for _ in range(20):
        log.consult("a", "a", 0.9, truth="a")
        log.consult("a", "b", 0.9, truth="b", reason="applied")
        log.consult("a", "b", 0.2, reason="below_threshold")
    ran = cli("grade", "--json", "--max-harm", "0.5")
    assert (ran.code, ran.group["verdict"], "selective" in str(ran.group["warnings"])) == (3, "censored", True)
    assert ran.json["read"]["by_reason"]["below_threshold"] == {"rows": 20, "labelled": 0}


def test_drop_in_questions_are_groups_and_an_outcome_must_say_which(tmp_path, cli):
    log = Log(tmp_path / "consults")
    id = log.consult("a", "b", 0.9, questions=["queue", "tone"])
    log.outcome(consult_id=id, truth="a")
    log.outcome(consult_id=id, truth="b", question="tone")
    ran = cli("grade", "--json")
    assert ([(g["question"], g["rows"]) for g in ran.json["groups"]], ran.json["read"]["unmatched"]) == (
        [("queue", 0), ("tone", 1)],
        1,
    )


def test_model_fingerprint_and_own_version_each_make_a_group(log, cli):
    for change in ({"model": "m-2"}, {"fingerprint": "v1:g"}, {"own_version": "2"}, {"decision": "tone"}):
        log.consult("a", "b", 0.99, truth="a", **change)
    assert sorted(group["rows"] for group in cli("grade", "--json").json["groups"]) == [1, 1, 1, 1, 8]
    picked = ["--decision", "queue", "--model", "m-1", "--where", "own_version!=2", "--where", "fingerprint=v1:f"]
    assert cli("grade", "--json", *picked).group["rows"] == 8


def test_one_option_question_never_fires_in_the_report_either(log, cli):
    log.consult("a", "b", 1.0, options="b", truth="a")
    assert cli("grade", "--json").group["gate"]["broken"] == 0


def test_grader_can_be_left_out_and_the_oracle_may_not_be_one(log, cli):
    log.outcome(consult_id=log.consult("a", "b", 0.9), truth="b", grader="jev")
    assert cli("grade", "--json").group["verdict"] == "cannot_grade"
    assert cli("grade", "--json", "--where", "grader!=jev").group["verdict"] == "ship"


@pytest.mark.parametrize("damage", ["none", "cut-off compression", "huge record"])
def test_nothing_is_dropped_silently(damage, log, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(log_join, "_USUAL_RECORD", 20_000)
    log.consult("a", None, reason="timeout", truth="a")
    log.consult("a", "b", 0.9, input="x" * (200_000 if damage == "huge record" else 9))
    log.outcome(consult_id="from another replica", truth="a")
    (tmp_path / "replica").mkdir()
    (tmp_path / "replica" / "copy.jsonl.zst").write_bytes(zstd.compress(log.path.read_bytes()))
    with log.path.open("ab") as file:
        file.write(b'{"v":1,"type":"consult","id":"torn","ts":"2026-01-01T00:00:00Z","legs":[{"or')
    if damage == "cut-off compression":
        (tmp_path / "replica" / "cut.jsonl.zst").write_bytes(zstd.compress(log.path.read_bytes())[:99])
    ran = cli("grade", "consults", "replica", "--json")
    read = {name: ran.json["read"][name] for name in ("rows", "failed", "unlabelled", "duplicate", "unmatched", "torn")}
    torn = 1 + (damage == "cut-off compression")
    assert read == {"rows": 10, "failed": 1, "unlabelled": 1, "duplicate": log.count, "unmatched": 1, "torn": torn}
    assert (ran.group["rows"], ran.group["gate"]["threshold"]) == (8, 0.7)


@pytest.mark.parametrize("damage", ["flipped bit", "cut off"])
def test_damage_to_a_sealed_segment_is_counted(damage, log, cli):
    with LiveLog(LogSettings(directory=log.directory)) as store:
        for number in range(50):
            store.writer.append(consult_line(f"sealed{number}", NEW_YEAR_2026, "a", "a", 0.9))
    (sealed,) = log.directory.glob("*.zst")
    data = sealed.read_bytes()
    sealed.write_bytes(data[:-60] if damage == "cut off" else data[:-60] + bytes([data[-60] ^ 1]) + data[-59:])
    assert cli("grade", "--json").json["read"]["torn"] >= 1


def test_outcomes_in_bulk_are_all_or_nothing(log, cli, tmp_path):
    log.consult("a", "b", 0.9, key="7")
    (tmp_path / "done.csv").write_text("Ticket;Queue\n7; B\n8;a\n9;\n")
    flags = ["outcomes", "done.csv", "--map", "key=ticket", "--map", "truth=queue", "--decision", "queue"]
    assert ("line 2: give 'grader'" in cli(*flags).err, len(read_log(log.directory, "outcome"))) == (True, 8)
    out = cli(*flags, "--grader", "support-team").out
    assert all(said in out for said in ("Stored 2 outcomes", "1 rows had no truth", "1 outcomes match no consult"))
    assert added(cli) == {"beneficial": 1}


async def test_banking77_through_the_running_sidecar_and_then_under_its_gate(start, oracle, processes, tmp_path):
    with data_file("banking77_keywords.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    async def recorded(request):
        row = rows[(await request.json())["state"]["id"]]
        shares = {row["oracle_answer"]: float(row["top_probability"])}
        answer = {
            "type": "choice",
            "choice": row["oracle_answer"],
            "confidence": float(row["confidence"]),
            "probabilities": shares,
        }
        return await replies(200, {"model": oracle.model or "jev-1.13.0", "answers": {"queue": answer}})(request)

    async def ask(sidecar, row, **more):
        return await sidecar.decide({"id": int(row["id"]), "text": row["input"]}, row["own_answer"], **more)

    oracle.behave = recorded
    question = {**QUESTION, "criteria": {row[role]: "" for row in rows for role in ("truth", "oracle_answer")}}
    sidecar = await start(queue={"mode": "shadow", "question": question, "gates": None})
    for row in rows:
        # In shadow mode the outcome is written before its consult.
        id = (await ask(sidecar, row)).json["consult_id"]
        await sidecar.outcome({"consult_id": id, "truth": row["truth"], "grader": "banking77"})
    await eventually(lambda: len(sidecar.records()) == 500)
    flags = ["--scalar", "confidence", "--max-harm", "0.5", "--write-gate", "gate.json", "--json"]
    group = (await processes.run_beside("grade", *flags)).group
    assert (tuple(group["counts"].values()), tuple(group["accuracy"].values())) == (
        (303, 36, 50, 111, 0),
        (0.782, 0.66, 0.028),
    )
    assert [group["gate"][name] for name in ("threshold", "fixed", "broken")] == [0.5, 103, 37]

    enforcing = {"question": question, "gates": {"jev": "gate.json"}}
    sidecar = await start(queue=enforcing)
    emitted = [(await ask(sidecar, row)).json for row in rows]
    assert sum(reply["reason"] == "applied" for reply in emitted) == group["gate"]["overrides"]
    assert sum(reply["answer"] == row["truth"] for reply, row in zip(emitted, rows, strict=True)) == 330 + 103 - 37

    fired = next(row for row, reply in zip(rows, emitted, strict=True) if reply["reason"] == "applied")
    reworded = await start(queue={**enforcing, "question": {**question, "instructions": "Which intent?"}})
    assert await reworded.metric("gate_unfit") == 1
    for server, model, more in (
        (reworded, None, {}),
        (sidecar, None, {"own_version": "2"}),
        (sidecar, "jev-1.14.0", {}),
    ):
        oracle.model = model
        assert ((await ask(server, fired, **more)).reason, await server.metric("gate_unfit")) == ("unmeasured", 1)
