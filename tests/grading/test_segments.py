"""Where the harm is: --by, --where on tags, --rows-out, and what a net fix takes."""

import csv
import json
from collections import Counter

import duckdb
import pytest

from sidecar.core.consult import Usage
from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence.selection import precondition_for
from sidecar.evaluation.evidence.sources import Query
from sidecar.evaluation.tables.shape import Condition, Shape
from sidecar.runtime.precondition import passes_precondition
from sidecar.workflows.review.service import ReviewService
from tests.support.logs import AGREED, GAP, write_rows
from tests.support.shadow import Shadow

GOOD, BAD = ("a", "b", 0.9, "b"), ("a", "c", 0.9, "a")
LIMIT = ("--max-harm", "0.5", "--thresholds", "0.8")
#: The last of initech's rows is harmful, but scores too low to fire.
TRAFFIC = [
    ({"tenant": "acme"}, [*AGREED, *[GOOD] * 30, BAD, BAD, BAD]),
    ({"tenant": "globex", "service.name": 7}, [*AGREED, BAD, BAD]),
    ({"tenant": "initech"}, [GOOD, ("a", "c", 0.1, "a")]),
    (None, [GOOD]),
]


def tagged(tags):
    return {"tags": json.dumps(tags).encode()} if tags else {}


@pytest.fixture
def shadow(tmp_path):
    shadow = Shadow(tmp_path)
    for tags, rows in TRAFFIC:
        for row in rows:
            id = shadow.consult(*row, **tagged(tags), usage=Usage(90, 10))
            shadow.log.outcome(consult_id=id, truth=row[-1])
    return shadow


@pytest.fixture
def grade(cli):
    return lambda *flags: cli("grade", "--json", *LIMIT, *flags)


def counts(group):
    return [(each["value"], each["rows"], each["fixed"], each["broken"]) for each in group["segments"]]


def test_segments_count_under_the_gate_that_ships_with_the_most_harmed_first(shadow, grade):
    group = grade("--by", "tags.tenant").group
    assert counts(group) == [("globex", 5, 0, 2), ("acme", 36, 30, 3), ("initech", 2, 1, 0), (None, 1, 1, 0)]
    assert group["segmenting"]["under"] == "shipped_gate"
    assert group | {"segments": None, "segmenting": None} == grade().group


@pytest.mark.parametrize(
    ("flags", "under", "broken"),
    [((), "every_override", 6), (("--max-harm", "0.2", "--thresholds", "0.8"), "gate_in_question", 5)],
)
def test_when_no_gate_ships_the_report_says_what_was_counted(flags, under, broken, shadow, cli):
    group = cli("grade", "--json", "--by", "oracle_answer", *flags).group
    assert group["segmenting"]["under"] == under
    assert counts(group)[0] == ("c", 8, 0, broken)


def test_export_is_segmented_selected_and_listed_as_its_log_is(shadow, grade, cli, tmp_path):
    shadow.consult("a", None, None, None, reason="timeout", attempts=3, **tagged({"tenant": "acme"}))
    cli("log", "--parquet", "export.parquet")
    for flags in (
        ("--by", "tags.service.name", "--where", "tags.tenant!=initech"),
        ("--by", "tags.absent", "--where", "tags.service.name=7"),
        ("--by", "truth", "--where", "oracle_answer!=c"),
        ("--by", "tags.tenant", "--where", "tags.tenant="),
    ):
        logged = grade(*flags, "--rows-out", "logged.jsonl")
        exported = grade("export.parquet", *flags, "--rows-out", "exported.jsonl")
        assert exported.group == logged.group
        assert exported.json["read"]["filtered"] == logged.json["read"]["filtered"] > 0
        assert (tmp_path / "exported.jsonl").read_text() == (tmp_path / "logged.jsonl").read_text()


def test_any_column_of_a_file_segments_it_and_changes_nothing_else(cli, tmp_path):
    path = write_rows(tmp_path / "rows.csv", GAP, question="NA")
    path.write_text(path.read_text() + path.read_text().splitlines()[-1].replace("NA", "EU"))
    group = cli("grade", path, "--json", "--by", "question").group
    assert counts(group) == [("NA", 8, 3, 0)]
    assert group | {"segments": None, "segmenting": None} == cli("grade", path, "--json").group


def test_table_of_many_segments_is_bounded_and_keeps_values_as_text(shadow, cli, tmp_path):
    for number in range(300):
        id = shadow.consult(*(row := GOOD if number else BAD), **tagged({"user": f"<b>{number}"}))
        shadow.log.outcome(consult_id=id, truth=row[-1])
    printed = cli("grade", *LIMIT, "--by", "tags.user", "--html", "page.html").out
    assert printed.count("<b>") == 19
    assert "(281 more)" in printed
    assert ">&lt;b&gt;0</td>" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("where", "rows"), [("tags.tenant=acme", 36), ("tags.tenant!=acme", 8), ("oracle_answer=c", 8)]
)
def test_where_keeps_one_segment_of_a_log(where, rows, shadow, grade):
    ran = grade("--where", where)
    assert (ran.group["rows"], ran.json["read"]["filtered"]) == (rows, 44 - rows)
    assert where in ran.group["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (("--where", "tags.tenant=ACME"), "leaves no row"),
        (("--where", "tags.tennant!=globex"), "no consult in the log has that tag"),
        (("--where", "truth=b"), "on a log it takes"),
        (("--by", "tenant"), "it takes tags.NAME"),
        (("--where", "oracle_answer!=c", "--write-gate", "gate.json"), "would apply to every answer"),
        (("rows.csv", "--by", "tenant"), "no column 'tenant'"),
        (("rows.csv", "--where", "truth!="), "picks rows by their outcome"),
        (("rows.csv", "--map", "truth=label", "--where", "Label=a"), "picks rows by their outcome"),
    ],
)
def test_selection_that_would_mislead_is_refused(flags, says, shadow, grade, tmp_path):
    write_rows(tmp_path / "rows.csv", GAP, label="a")
    ran = grade(*flags)
    assert ran.code == 2
    assert says in ran.err


def test_gate_from_one_segment_is_enforced_only_under_its_precondition(shadow, grade):
    ran = grade("--where", "tags.tenant=acme", "--write-gate", "gate.json")
    assert ran.code == 0
    assert "tags.tenant == 'acme'" in ran.err
    assert "tags.tenant=acme" in ran.group["gate"]["reason"]
    gated = {"mode": "enforce", "gates": {"jev": "gate.json"}}
    for wider in ("`true`", "tags.tenant == 'globex'", "tags.tenant == 'acme' || input == 'x'"):
        with pytest.raises(BadInput, match=r"add with &&: tags\.tenant == 'acme'"):
            shadow.configure(**gated, precondition=wider)
    shadow.configure(**gated, precondition="input != '' && (tags.tenant=='acme')")
    assert shadow.decision.question().gates["jev"].measured


@pytest.mark.parametrize("negated", [False, True])
@pytest.mark.parametrize("value", ["acme", "7", "true", "", "it's \\ `odd`"])
def test_precondition_passes_just_the_rows_that_where_keeps(value, negated, tmp_path):
    condition, shadow = Condition("tags.a.b", value, negated), Shadow(tmp_path)
    shadow.configure(precondition=precondition_for([condition]))
    for tag in (value, "ACME", 7, True, None, ""):
        body = json.dumps({"tags": {"a.b": tag}}).encode()
        assert passes_precondition(shadow.decision, body) == condition.holds(tag)


def test_fixture_keeps_and_locks_the_tags_that_its_precondition_reads(shadow, grade, cli, tmp_path):
    grade("--where", "tags.tenant=acme", "--write-gate", "gate.json")
    shadow.configure(mode="enforce", gates={"jev": "gate.json"}, precondition="tags.tenant == 'acme'")
    cli("record", "--decision", "queue", "--out", "fixture")
    checked = cli("check", "fixture")
    assert checked.code == 0
    assert "the 8 rows that fail it" in checked.out
    assert counts(grade("fixture", "--by", "tags.tenant").group)[0] == ("globex", 5, 0, 2)
    rows = tmp_path / "fixture" / "verdicts.jsonl"
    rows.write_text(rows.read_text().replace("globex", "initech"))
    assert "was edited" in cli("check", "fixture").out


def test_rows_out_holds_each_row_in_each_format(shadow, grade, tmp_path):
    id = shadow.consult("a", "a", 0.7, None, input="=1+1" + "x" * 300, **tagged({"tenant": "acme"}))
    for name in ("rows.csv", "rows.jsonl", "rows.parquet"):
        assert grade("--rows-out", name).code == 0
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    rows = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))
    assert Counter((row["effect"], row["fires"]) for row in rows) == {
        ("beneficial", True): 32,
        ("harmful", True): 5,
        ("harmful", False): 1,
        ("agreement", False): 6,
        (None, False): 1,
    }
    last = {"id": id, "own_answer": "a", "score": 0.7, "truth": None, "tags": {"tenant": "acme"}}
    assert rows[-1].items() >= (last | {"input": "=1+1" + "x" * 196}).items()
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.DictReader(file))[-1]["input"].startswith("'=1+1")
    with duckdb.connect() as database:
        typed = database.execute("SELECT id, score, fires FROM 'rows.parquet'").fetchall()
    assert typed == [(row["id"], row["score"], row["fires"]) for row in rows]


def test_net_fix_takes_all_calls_with_failures_and_retries(shadow, grade, cli):
    shadow.consult("a", None, None, None, reason="timeout", attempts=10)
    shadow.consult("a", None, None, None, reason="malformed", attempts=0, usage=Usage(900, 100))
    shadow.consult("a", None, None, None, reason="timeout", attempts=5, decision="another")
    group = grade().group
    assert (group["calls_per_net_fix"], group["tokens_per_net_fix"]) == (54 / 27, 5400 / 27)
    assert "Each net fix takes about 2.0 calls and 200 tokens." in cli("grade", *LIMIT).out


def test_file_with_no_usage_gives_no_figure_for_a_net_fix(cli, tmp_path):
    group = cli("grade", write_rows(tmp_path / "rows.csv", GAP), "--json").group
    assert (group["verdict"], group["calls_per_net_fix"], group["tokens_per_net_fix"]) == ("ship", None, None)


def test_under_a_plan_segments_are_of_reviewed_rows_and_a_net_fix_comes_from_the_gain(cli, tmp_path):
    (shadow := Shadow(tmp_path)).traffic(200, **tagged({"tenant": "acme"}))
    with ReviewService(shadow.request()) as service:
        labelled = len(shadow.label(service))
    group = cli("grade", "--json", "--by", "tags.tenant").group
    assert counts(group) == [("acme", labelled, labelled, 0)]
    assert (group["calls_per_net_fix"], group["tokens_per_net_fix"]) == (2, None)
    assert "reviewed rows only" in cli("grade", "--by", "tags.tenant").out


def test_review_takes_no_segment_since_its_plan_would_speak_for_all(shadow):
    query = Query(Shape(where=[Condition("tags.tenant", "acme")]))
    with pytest.raises(BadInput, match="must stand for all the traffic"), ReviewService(shadow.request(query=query)):
        pass
