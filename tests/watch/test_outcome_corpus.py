"""One corpus of outcomes, which `grade`, `watch` and `review` must read alike under each rule."""

import csv
import json
import re
import shlex
from collections import Counter

import pytest
from msgspec.structs import replace

from sidecar.core.errors import BadInput
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.workflows.review.opening import ReviewRequest
from sidecar.workflows.review.service import ReviewService

#: As flags, and as a gate file has them.
RULES = {
    "latest": ([], {}),
    "majority": (["--conflicts", "majority"], {"v": 3, "conflicts": "majority"}),
    "only ann": (["--where", "grader=Ann"], {"v": 3, "where": ["grader=Ann"]}),
    "all but cy": (["--where", "grader!=cy"], {"v": 3, "where": ["grader!=cy"]}),
    "refuse": (["--conflicts", "refuse"], {"v": 3, "conflicts": "refuse"}),
}
# The application says a, and the oracle jev says b. An outcome is GRADER:TRUTH, or GRADER:right or GRADER:wrong for
# `correct`. One that starts with # names the key and not the id, and those joined by + are stored as one batch.
# After @ comes the time that a file gave it, which is before any was stored.
# Then comes the effect under each of RULES: Beneficial, Harmful, both Wrong, Undetermined, or a dash for no outcome.
# Under `refuse`, ! is a dispute in which some grader saw harm, and ? one in which none did.
CORPUS = {
    "no outcome": ("", "- - - - -"),
    "one grader": ("ann:b", "B B B B B"),
    "one grader who is left out": ("cy:a", "H H - - H"),
    "graders agree in other spellings": ("ann:b bob:B", "B B B B B"),
    "the last of three dissents": ("ann:b bob:b cy:a", "H B B B !"),
    "the last of three sees no harm": ("ann:a bob:a cy:b", "B H H H !"),
    "a tie": ("ann:a bob:b", "B B H B !"),
    "a dispute with no harm in it": ("ann:b cy:c", "W W B B ?"),
    "a correction": ("ann:a ann:b", "B B B B B"),
    "a correction moves the majority": ("ann:a bob:a cy:b ann:b bob:a", "H B B H !"),
    "a repeat is no second vote": ("cy:a cy:a cy:a ann:b bob:b", "B B B B !"),
    "rows of one file are votes": ("ann:b+ann:b+ann:a", "H B H H !"),
    "corrections in one file": ("ann:b+bob:b+cy:b+ann:a+bob:a", "H H H H !"),
    "corrections under other spellings": ("ann:b bob:b cy:b Ann:a BOB:a", "H H H H !"),
    "undone": ("ann:a ann:(undone)", "- - - - -"),
    "undone and labelled again": ("ann:a ann:(undone) ann:b", "B B B B B"),
    "an undo is no vote": ("ann:b ann:(undone) cy:b cy:(undone) bob:a", "H H - H H"),
    "an undo comes last": ("ann:a cy:b cy:(undone)", "- H H H H"),
    "no value erases nothing": ("ann:a ann:NA bob:NA", "H H H H H"),
    "an older export comes last": ("ann:a@2 ann:b@1", "H H H H H"),
    "an older export by another grader": ("ann:a@2 bob:b@1", "H H H H !"),
    "an export is older than a posted outcome": ("#ann:b #ann:a@1", "B B B B B"),
    "an export is older than an undo": ("ann:(undone) ann:a@1", "- - - - -"),
    "rows with times are corrections": ("ann:a@3+ann:b@2+ann:b@1", "H H H H H"),
    "an export is mended": ("ann:a@1 ann:a@1 ann:b@1", "B B B B B"),
    "a list of one": ("ann:[b]", "B B B B B"),
    "a list of one is the same vote": ("ann:[B] bob:b cy:['b']", "B B B B B"),
    "an empty list erases nothing": ("ann:a ann:[]", "H H H H H"),
    "by key": ("#ann:b", "B B B B B"),
    "by key and in dispute": ("#ann:a #bob:a #cy:b", "B H H H !"),
    "an id beats later keys": ("cy:a #ann:b #bob:b", "H H B B H"),
    "correct": ("ann:right", "B B B B B"),
    "not correct": ("#ann:wrong", "U U U U U"),
    "a truth beats later corrects": ("cy:a ann:right bob:right", "H H B B H"),
    "correct by id beats a truth by key": ("cy:right #ann:a", "B B H H B"),
    "corrects in dispute": ("ann:right bob:right cy:wrong", "U B B B !"),
    "the oracle vouches for itself": ("ann:a jev:b", "H H H H H"),
    "the oracle has no vote": ("bob:b vendor/JEV:b ann:a", "H H H H !"),
    "the oracle by id, a grader by key": ("#ann:a jev:b", "H H H H H"),
}
GRADED = {"beneficial": "B", "harmful": "H", "both_wrong": "W", "undetermined": "U", None: "-"}
REVIEW = ("review", "--decision", "queue", "--grader", "ann")


def expected(rule):
    return {name: effects.split()[list(RULES).index(rule)] for name, (_, effects) in CORPUS.items()}


def write_outcomes(enforced, written, id, key=None):
    for batch in written.split():
        outcomes = []
        for each in batch.split("+"):
            grader, value, *at = re.split("[:@]", each.removeprefix("#"))
            value = re.findall(r"\w", value) if re.fullmatch(r"\[\w?\]", value) else value
            fields = {"key": key, "decision": "queue"} if each.startswith("#") else {"consult_id": id}
            fields |= {"correct": value == "right"} if value in ("right", "wrong") else {"truth": value}
            outcome = Outcome.decode(json.dumps({"grader": grader, **fields}).encode())
            outcomes.append(replace(outcome, judged=float(*at) if at else None))
        enforced.now += 1
        enforced.append(outcome_lines(outcomes, enforced.now))


def under(enforced, rule):
    enforced.configure(queue={"review_share": 1}, **RULES[rule][1])


def consult(enforced, *answers, **more):
    return enforced.consult(
        *answers, fingerprint=enforced.settings.decisions["queue"].question().fingerprints["jev"], **more
    )


@pytest.fixture
def names(enforced):
    """Writes the corpus, and gives the name of each consult id. Another replica holds every third record again."""
    names = {consult(enforced, key=name): name for name in CORPUS}
    for id, name in names.items():
        write_outcomes(enforced, CORPUS[name][0], id, name)
    enforced.append(b"".join((enforced.log / "log.jsonl").read_bytes().splitlines(True)[::-3]), "replica.jsonl")
    return names


def exported(cli, directory, *flags):
    ran = cli(*REVIEW, "--export", "batch.csv", *flags)
    assert ran.code == 0, ran.err
    with (directory / "batch.csv").open(encoding="utf-8-sig") as file:
        ids = {row["consult_id"] for row in csv.DictReader(file)}
    (directory / "batch.csv").unlink()
    return ids


@pytest.mark.parametrize("rule", list(RULES)[:-1])
def test_grade_reads_the_corpus(rule, names, cli, tmp_path):
    cli("grade", "--rows-out", "rows.jsonl", *RULES[rule][0])
    rows = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert {names[row["id"]]: GRADED[row["effect"]] for row in rows} == expected(rule)


@pytest.mark.parametrize("command", [["grade"], [*REVIEW, "--export", "batch.csv"]])
def test_refuse_names_exactly_the_disputes(command, names, enforced, cli, monkeypatch):
    monkeypatch.setattr("sidecar.evaluation.evidence.meaning._MOST_NAMED", len(CORPUS))
    under(enforced, "latest")
    ran = cli(*command, "--conflicts", "refuse")
    disputed = {name for name, effect in expected("refuse").items() if effect in "!?"}
    named = re.search(r"disagree about (.*)\. Mend", " ".join(ran.err.split()))[1].split(", ")
    assert (ran.code, {names.get(each, each) for each in named}) == (2, disputed)


def test_watch_reads_the_corpus_anew_whenever_the_gate_file_has_other_rules(names, enforced, cli):
    ids = set()
    for rule in [*RULES, "latest"]:
        under(enforced, rule)
        ran = cli("watch", "--once", "--json", "--no-withdraw")
        assert ran.out, (rule, ran.err)
        (gate,) = ran.json["gates"]
        harmed = {names[row["consult_id"]] for row in cli("watch", "--harmed", "queue", "--json").json["harmed"]}
        count = Counter(expected(rule).values())
        assert harmed == {name for name, effect in expected(rule).items() if effect in "HU!"}, rule
        assert (gate["fixed"], gate["pending"], gate["neither"]) == (count["B"], count["-"], count["W"] + count["?"])
        assert gate["undetermined"] == count["U"] + count["!"] + count["?"]
        ids.add(gate["id"])
    assert len(ids) == 1


@pytest.mark.parametrize("rule", RULES)
def test_review_asks_about_just_the_cases_that_have_no_truth_under_the_gates_rules(rule, names, enforced, cli):
    under(enforced, rule)
    wanted = {name for name, effect in expected(rule).items() if effect in "-U"}
    assert set(map(names.get, exported(cli, enforced.directory))) == wanted


def request(enforced, **changes):
    settings = enforced.settings
    return ReviewRequest(
        settings=settings, decision=settings.decisions["queue"], oracle=settings.oracles["jev"], grader="ann", **changes
    )


@pytest.mark.parametrize("rule", list(RULES)[:-1])
def test_open_review_reads_truths_that_come_one_by_one_as_it_would_at_its_start(rule, enforced):
    under(enforced, rule)
    ids = {name: consult(enforced) for name, (written, _) in CORPUS.items() if not re.search("#|right|wrong", written)}
    for name, id in ids.items():
        write_outcomes(enforced, CORPUS[name][0].partition(" ")[0], id)
    with ReviewService(request(enforced)) as review:
        for name, id in ids.items():
            for batch in CORPUS[name][0].split()[1:]:
                write_outcomes(enforced, batch, id)
                review.catch_up()
        group = review.queue.grading.group
        truths = {id: group.label(group.answers.truth[row]) for row, id in review.opened.ids.items()}
    effects = {name: {"b": "B", "a": "H", "c": "W", None: "-"}[truths[id]] for name, id in ids.items()}
    assert effects == {name: expected(rule)[name] for name in ids}


def test_oracles_word_alone_is_no_evidence_anywhere(enforced, cli):
    under(enforced, "latest")
    write_outcomes(enforced, "jev:b", id := consult(enforced))
    assert "is the oracle itself" in cli("grade", "--json").group["headline"]
    assert cli("watch", "--once", "--json").json["gates"][0]["state"] == "blind"
    assert exported(cli, enforced.directory) == {id}


@pytest.fixture
def dissent(enforced):
    """Sixty fixes, by the word of two graders of three."""
    for answer in "abc" * 20:
        write_outcomes(enforced, f"ann:{answer}", consult(enforced, answer, answer, reason="agreed"))
        write_outcomes(enforced, "ann:b bob:b cy:a", consult(enforced))


@pytest.mark.parametrize("rule", ["majority", "only ann", "all but cy"])
@pytest.mark.parametrize("costs", [[], ["--cost", "b=2"]])
def test_gate_file_carries_the_rules_that_it_was_earned_under(rule, costs, dissent, enforced, cli, tmp_path):
    flags, fields = RULES[rule]
    assert cli("grade", "--max-harm", 0.5, "--write-gate", "earned.json", *flags, *costs).code == 0
    file = json.loads((tmp_path / "earned.json").read_text())
    assert {name: file[name] for name in ("v", "conflicts", "where") if name in file} == fields
    enforced.configure(**file)
    for _ in range(60):
        write_outcomes(enforced, "ann:b bob:b cy:a", consult(enforced))
    ran = cli("watch", "--once")
    assert (ran.code, "60 fixed, 0 broken" in ran.out, shlex.join(flags) in ran.out) == (0, True, True)


def test_plan_keeps_its_rules_for_later_reviews_and_for_grade(dissent, enforced, cli, tmp_path):
    enforced.configure(queue={"mode": "shadow"})
    cli(*REVIEW, "--max-harm", 0.5, "--conflicts", "majority", "--export", "first.csv")
    assert "--conflicts majority" in cli(*REVIEW, "--export", "second.csv").out
    assert cli("grade", "--write-gate", "earned.json").code == 0
    assert json.loads((tmp_path / "earned.json").read_text())["conflicts"] == "majority"
    assert cli("grade", "--conflicts", "latest").code == 1


def test_review_is_refused_to_a_grader_whose_labels_would_not_count(names, enforced, cli):
    under(enforced, "all but cy")
    ran = cli("review", "--decision", "queue", "--grader", "cy", "--export", "batch.csv")
    assert (ran.code, "would not count" in ran.err) == (2, True)


def test_review_under_refuse_stops_at_a_new_dispute_until_it_is_mended(enforced, cli):
    enforced.configure(queue={"mode": "shadow"})
    ids = [consult(enforced) for _ in range(3)]
    exported(cli, enforced.directory, "--max-harm", 0.5, "--conflicts", "refuse")
    with ReviewService(request(enforced)) as review:
        write_outcomes(enforced, "bob:b cy:a", ids[0])
        for _ in range(2):
            with pytest.raises(BadInput, match="disagree about"):
                review.view("one")
        write_outcomes(enforced, "cy:b", ids[0])
        assert review.view("one").labels == 1


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"conflicts": "majority"}, "needs format version 3"),
        ({"v": 3, "conflicts": "loudest"}, "loudest"),
        ({"v": 3, "where": ["model=m"]}, "grader"),
        ({"v": 3, "max_error": 0.1}, "max_error"),
        ({"v": 5}, "not of format version"),
    ],
)
def test_gate_file_that_could_be_misread_is_refused(fields, fault, enforced):
    with pytest.raises(BadInput, match=fault):
        enforced.configure(**fields)


def test_record_chooses_outcomes_by_the_gates_rules(dissent, enforced, cli, tmp_path):
    assert cli("grade", "--max-harm", 0.5, "--where", "grader=ann", "--write-gate", "ann.json").code == 0
    enforced.configure(queue={"gates": {"jev": "ann.json"}})
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0
    assert json.loads((tmp_path / "fixture" / "fixture.json").read_text())["grader"] == "ann"
