"""Under `questions`, each row of the log has its own reason, gate, emitted answer and outcomes."""

import duckdb
import pytest

from sidecar.core.consult import Usage
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.evaluation.evidence.export import export_parquet
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.evidence.sources import Query, open_source
from tests.support.logs import Log, Row

GATE = Gate(scalar="top_probability", operator=">=", threshold=0.8, question="queue")
ROWS = {
    "queue": Row("a", "b", 0.9, reason="applied", gate=GATE),
    "page": Row(False, True, 0.7, options=(True, False)),
    "severity": Row(1, None, options=(1, 2, 3)),
}
BY_KEY = {"key": "k", "decision": "triage"}
each_layout = pytest.mark.parametrize("legs", ["one", "each"])


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def exported(log, columns):
    target = log.directory.parent / "rows.parquet"
    export_parquet([log.path], [("c000001", None)], target, ReadOptions())
    return {name: tuple(rest) for name, *rest in duckdb.sql(f"SELECT question, {columns} FROM '{target}'").fetchall()}


@each_layout
def test_each_row_has_its_own_reason_gate_and_emitted_answer(log, legs):
    id = log.consult_all(ROWS, legs=legs)
    for name in ROWS:
        log.outcome(consult_id=id, question=name, correct=True)
    assert exported(log, "reason, gate_id, emitted_json, truth") == {
        "queue": ("applied", GATE.id, '"b"', "b"),
        "page": ("shadow", None, "false", "false"),
        "severity": ("malformed", None, "1", "1"),
    }


@pytest.mark.parametrize("legs", ["one", "each", "none"])
@pytest.mark.parametrize("names", [{"consult_id": "c000001"}, BY_KEY, {"key": "k", "oracle": "jev"}])
def test_an_outcome_counts_only_for_the_question_that_it_names(log, legs, names):
    log.consult_all(ROWS, legs=legs, key="k")
    log.outcome(**names, question="queue", truth="c", grader="truth")
    log.outcome(**names, question="page", correct=False, grader="correct")
    for unnamed in ({}, {"question": "triage"}):
        log.outcome(**names, **unnamed, truth="a")
        log.outcome(**names, **unnamed, correct=True)
    assert exported(log, "grader") == {"queue": ("truth",), "page": ("correct",), "severity": (None,)}


def test_an_outcome_must_name_even_the_only_one_of_the_questions(log):
    id = log.consult_all({"triage": ROWS["queue"]}, key="k")
    for names in ({"consult_id": id}, {"consult_id": id, "decision": "triage"}, BY_KEY):
        log.outcome(**names, truth="a")
        log.outcome(**names, correct=True)
    assert exported(log, "grader") == {"triage": (None,)}


def test_a_consult_that_asked_no_oracle_has_a_row_for_each_question(log):
    log.consult_all({name: row._replace(said=None, reason="precondition") for name, row in ROWS.items()}, legs="none")
    assert exported(log, "reason, own_answer") == {
        name: ("precondition", own) for name, own in {"queue": "a", "page": "false", "severity": "1"}.items()
    }


@each_layout
def test_a_query_reads_one_question_and_counts_a_call_once(log, legs):
    for _ in range(3):
        log.consult_all(ROWS | {"Queue": Row("a", "a", 0.6)}, legs=legs, usage=Usage(90, 10))
    with open_source([str(log.directory)], Query(question="queue")) as source:
        group = source.only_group("this")
        assert (group.id.question, len(group), group.spending) == ("queue", 3, (1, 100, None))
        assert not source.summary.counts["failed"]


def test_a_query_for_a_question_that_was_never_asked_lists_those_that_were(log):
    log.consult_all(ROWS)
    with pytest.raises(BadInput, match="page, queue, severity"), open_source([str(log.directory)], Query(question="q")):
        pass
