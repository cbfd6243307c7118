"""Evidence that cannot be read with certainty stops a verdict, and says how to settle the doubt."""

import csv
import json

import duckdb
import pytest

from sidecar.config.loader import Loader
from tests.support.harness import KEY, QUESTION, write_config
from tests.support.logs import Log, write_rows
from tests.support.oracle import PIN
from tests.support.shared import ROOT

AGREED = [("a", "a", 0.9, "a"), ("b", "b", 0.9, "b")] * 5
GOOD, BAD = ("a", "b", 0.9, "b"), ("a", "b", 0.9, "a")
QUARTER = ("--max-harm", "0.25")


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "consults")


@pytest.fixture(params=["file", "log"])
def grade(request, cli, tmp_path):
    """Grades rows of own answer, oracle answer, score, truth and perhaps an input, from each kind of source."""

    def grade(rows, *flags, options="abc"):
        rows = [(*row, f"text {number}")[:5] for number, row in enumerate(rows)]
        source = tmp_path / f"source-{len(list(tmp_path.iterdir()))}"
        if request.param == "file":
            source = write_csv(source.with_suffix(".csv"), "own_answer oracle_answer top_probability truth input", rows)
        else:
            log = Log(source)
            for own, said, score, truth, input in rows:
                log.consult(own, said, score, truth=truth, input=input, options=options)
        return cli("grade", source, "--model", "m-1", "--grader", "people", "--json", *flags).group

    return grade


RENAMED = [("x", "x", 0.9, "x")] * 10 + [("elsewhere", "x", 0.9, "x")] * 40 + [("elsewhere", "x", 0.9, "unrouted")] * 90


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ((), "cannot_grade"),
        (("--map-label", "Unrouted=elsewhere"), "does_not_help"),
        (("--outside-label", "unrouted"), "ship"),
    ],
)
def test_class_that_the_outcomes_name_otherwise_stops_the_verdict_until_it_is_placed(flags, verdict, grade):
    group = grade(RENAMED, *QUARTER, *flags, options=["x", "elsewhere"])
    assert group["verdict"] == verdict
    assert ("'unrouted'" in group["headline"]) == (verdict == "cannot_grade")


def test_renamed_class_is_noticed_though_a_few_outcomes_spell_it_as_the_application_does(grade):
    rows = RENAMED + [("elsewhere", "x", 0.9, "elsewhere")] * 2
    assert grade(rows, *QUARTER, options=["x", "elsewhere"])["verdict"] == "cannot_grade"


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [((), "cannot_grade"), (("--map-label", "misc=c"), "does_not_help"), (("--outside-label", "misc"), "ship")],
)
def test_class_that_the_application_names_otherwise_stops_the_verdict_too(flags, verdict, grade):
    rows = AGREED + [("misc", "c", 0.9, "c")] * 60 + [("misc", "a", 0.9, "c")] * 30
    group = grade(rows, *QUARTER, *flags)
    assert group["verdict"] == verdict
    assert ("--map-label misc=c" in group["headline"]) == (verdict == "cannot_grade")


#: `misc` is the application's name for `c`, so the last rows are harmful.
MISC = AGREED * 3 + [("misc", "a", 0.9, "a")] * 60 + [("misc", "a", 0.9, "c")] * 30
SAYS_C = ("misc", "c", 0.9, "c")


@pytest.mark.parametrize(
    "more",
    [[], [SAYS_C] * 9 + [("misc", "a", 0.9, "misc")], [SAYS_C] * 9 + [("c", "c", 0.9, "c")]],
    ids=["the oracle never says the class", "the name is true once", "the application says the class once"],
)
def test_stray_row_does_not_hide_that_the_application_names_a_class_otherwise(more, grade):
    assert grade(MISC + more, *QUARTER)["verdict"] == "cannot_grade"


@pytest.mark.parametrize("times", [1, 20])
def test_correct_does_not_show_that_an_own_answer_is_a_class_of_its_own(times, log, cli):
    for own, said, score, truth in [*MISC, SAYS_C]:
        log.consult(own, said, score, truth=truth)
    for _ in range(times):
        log.outcome(consult_id=log.consult("misc", "a", 0.1), correct=True)
    assert "--map-label misc=c" in cli("grade", "--json", *QUARTER).group["headline"]


def test_truth_said_to_be_outside_is_no_meaning_of_an_own_answer(grade):
    assert grade(MISC, *QUARTER, "--outside-label", "c", options="ab")["verdict"] == "ship"


@pytest.mark.parametrize(
    "more", [[("c", "c", 0.9, "c")] * 30, [SAYS_C] * 9 + [("misc", "a", 0.1, "misc")] * 30], ids=["said", "true"]
)
def test_own_answer_is_no_other_name_for_a_class_that_is_often_told_apart_from_it(more, grade):
    assert grade(MISC + more, *QUARTER)["verdict"] == "ship"


@pytest.mark.parametrize(
    "more",
    [
        [("elsewhere", "elsewhere", 0.9, "elsewhere")] * 300,
        [("unrouted", "x", 0.1, "x")],
        [("x", "unrouted", 0.1, "x")],
    ],
    ids=["most graders spell it as the answers do", "one own answer has that spelling", "one oracle answer has it"],
)
def test_truth_that_is_hardly_ever_answered_stops_the_verdict(more, grade):
    group = grade([*RENAMED, ("elsewhere", "elsewhere", 0.9, "x"), *more], *QUARTER, options=["x", "elsewhere"])
    assert group["verdict"] == "cannot_grade"
    assert "'unrouted'" in group["headline"]


def test_truth_that_is_often_answered_is_a_class(grade):
    rows = RENAMED + [("unrouted", "unrouted", 0.9, "unrouted")] * 30 + [("elsewhere", "elsewhere", 0.9, "elsewhere")]
    assert grade(rows, *QUARTER, options=["x", "elsewhere", "unrouted"])["verdict"] == "ship"


def test_own_answer_that_is_no_option_is_no_obstacle_if_no_meaning_of_it_changes_the_verdict(grade):
    rows = [("a", "a", 0.9, "a")] * 5 + [("unknown", said, 0.9, said) for said in "abc"] * 30
    assert grade(rows, *QUARTER)["verdict"] == "ship"


def test_renamed_class_cannot_give_a_false_no_either(grade):
    rows = [("a", "a", 0.9, "a")] * 9 + [("a", "b", 0.9, "bee")] * 200 + [BAD] * 12
    assert grade(rows, *QUARTER)["verdict"] == "cannot_grade"
    assert grade(rows, *QUARTER, "--map-label", "bee=b")["verdict"] == "ship"


def test_stray_label_that_cannot_change_the_verdict_only_warns(log, cli):
    for own, said, score, truth in [*AGREED, *[GOOD] * 80, ("a", "b", 0.9, "bb")]:
        log.consult(own, said, score, truth=truth)
    group = cli("grade", "--json", *QUARTER).group
    assert group["verdict"] == "ship"
    assert "'bb'" in str(group["warnings"])


def test_options_that_look_alike_are_never_merged(grade):
    rows = [("2", "2", 0.9, "2")] * 5 + [("2", "1.10", 0.9, "1.10")] * 40 + [("1.1", "1.10", 0.9, "1.1")] * 60
    group = grade(rows, *QUARTER, options=["1.1", "1.10", "2"])
    assert group["counts"]["harmful"] == 60
    assert group["verdict"] == "does_not_help"


def test_oracle_that_only_respells_the_own_answer_fixes_nothing(grade):
    assert grade([*AGREED, *[("B ", "b", 0.9, "b")] * 80], *QUARTER)["counts"]["beneficial"] == 0


@pytest.mark.parametrize(("yes", "no"), [(1, 0), ("Yes", "no"), ("TRUE", "FALSE")])
def test_yes_or_no_is_read_however_it_is_spelled(yes, no, grade):
    rows = [(True, True, 0.9, yes), (False, False, 0.9, no), (False, True, 0.9, yes), (True, False, 0.9, no)] * 20
    group = grade(rows, *QUARTER, options=[True, False])
    assert group["accuracy"]["oracle"] == 1
    assert group["verdict"] == "ship"


@pytest.mark.parametrize(
    ("own", "options", "flags", "verdict"),
    [
        ("a", "abc", (), "censored"),
        ("a", "abc", ("--missing-at-random",), "ship"),
        ("NA", "abc", ("--missing-at-random",), "cannot_grade"),
        ("NA", "abc", ("--missing-at-random", "--outside-label", "NA"), "does_not_help"),
        ("NA", "abc", ("--missing-at-random", "--map-label", "NA="), "ship"),
    ],
)
def test_na_means_the_same_in_a_file_and_in_the_outcomes_made_from_it(own, options, flags, verdict, log, cli, tmp_path):
    rows = [(n, *row) for n, row in enumerate([*AGREED * 3, *[GOOD] * 40, *[(own, "b", 0.9, "NA")] * 60])]
    path = write_csv(tmp_path / "rows.csv", "key own_answer oracle_answer top_probability truth", rows)
    for key, own_answer, said, score, _ in rows:
        log.consult(own_answer, said, score, key=str(key), options=options)
    assert cli("outcomes", path, "--decision", "queue", "--grader", "people").code == 0
    named = ["--model", "m-1", "--grader", "people", "--json", *QUARTER, *flags]
    direct, joined = (cli("grade", source, *named).group for source in (path, log.directory))
    assert direct["verdict"] == joined["verdict"] == verdict
    assert direct["counts"] == joined["counts"]


COMPLAINTS = [("a", "a", 0.9, None)] * 320 + [("a", "a", 0.9, "b"), ("b", "b", 0.9, "a")] * 10


def test_outcomes_that_come_with_complaints_are_censored(grade):
    rows = COMPLAINTS + [GOOD] * 80 + [("a", "b", 0.9, None)] * 80
    assert grade(rows, *QUARTER)["verdict"] == "censored"
    gate = grade(rows, *QUARTER, "--missing-at-random")["gate"]
    assert gate["assumes_missing_at_random"]
    assert "80 of the 160" in gate["reason"]


def test_complaints_stop_the_default_rule_too(grade):
    rows = COMPLAINTS + [GOOD] * 80 + [("a", "b", 0.9, None)] * 80 + [("a", "b", 0.5, "a")]
    rows += [("b", "a", 0.9, "a")] * 40
    assert grade(rows)["verdict"] == "censored"
    assert grade(rows, "--missing-at-random")["verdict"] == "ship"


def test_complaints_cannot_give_a_false_no_either(grade):
    assert (
        grade(COMPLAINTS + [BAD] * 60 + [("a", "b", 0.9, None)] * 400 + [BAD] * 60, *QUARTER)["verdict"] == "censored"
    )


def test_gate_that_passes_with_every_missing_outcome_harmful_needs_no_assumption(grade):
    gate = grade(COMPLAINTS + [GOOD] * 200 + [("a", "b", 0.9, None)] * 10, *QUARTER)["gate"]
    assert not gate["assumes_missing_at_random"]


def test_outcomes_missing_alike_for_all_ship_with_the_assumption_stated(grade):
    rows = [*AGREED * 8, *[GOOD] * 80, *[("a", "a", 0.9, None), ("a", "b", 0.9, None)] * 240]
    assert grade(rows, *QUARTER)["gate"]["assumes_missing_at_random"]


@pytest.mark.parametrize("labelled", [200, 1])
def test_gate_that_harms_a_frequent_input_does_not_ship(labelled, grade):
    frequent = [(*BAD, "the same")] * labelled + [("a", "b", 0.9, None, "the same")] * (200 - labelled)
    group = grade([*AGREED, *[GOOD] * 60, *frequent], *QUARTER)
    assert group["gate"] is None
    assert "breaks 200" in group["headline"]


@pytest.mark.parametrize("same", ["key", "input"])
def test_row_is_new_evidence_only_if_both_its_key_and_its_input_are_new(same, log, cli):
    for number, (own, said, score, truth) in enumerate([*AGREED, *[GOOD] * 60]):
        about = {"key": f"T-{number}", "input": f"text {number}"} | ({same: "one"} if own != said else {})
        log.consult(own, said, score, truth=truth, **about)
    assert cli("grade", "--json", *QUARTER).group["verdict"] == "not_enough_rows"


def test_rows_with_neither_key_nor_input_get_a_warning(cli, tmp_path):
    warnings = cli("grade", write_rows(tmp_path / "rows.csv", [*AGREED, GOOD]), "--json").group["warnings"]
    assert "11 rows have neither a key nor an input" in str(warnings)


@pytest.mark.parametrize(
    ("newest", "more", "verdict"),
    [
        ([BAD] * 30, {}, "does_not_help"),
        ([BAD, *[("a", "b", 0.9, None)] * 3] * 30, {}, "censored"),
        ([BAD] * 30, {"backfill_of": "a row"}, "ship"),
    ],
    ids=["all graded", "most pending", "backfilled"],
)
def test_newest_rows_turning_bad_stop_a_ship_and_are_dated(newest, more, verdict, log, cli):
    for own, said, score, truth in [*AGREED, *[GOOD] * 1200, *newest]:
        log.consult(own, said, score, truth=truth, **more)
    group = cli("grade", "--json", *QUARTER).group
    assert group["verdict"] == verdict
    assert ("since 2026-01-01T00:40:21 UTC" in group["headline"]) == (verdict != "ship")


def test_harm_to_keys_that_return_is_seen_as_a_recent_turn(log, cli):
    for number, (own, said, score, truth) in enumerate([*[GOOD] * 600, *AGREED, *[BAD] * 40]):
        log.consult(own, said, score, truth=truth, key=f"customer {number % 610}")
    assert "it breaks 40 and fixes 0" in cli("grade", *QUARTER, "--json").group["headline"]


def test_recent_turn_cannot_hide_behind_a_label_that_cannot_be_placed(log, cli):
    for own, said, score, truth in [*AGREED, *[GOOD] * 600, *[("a", "b", 0.9, "aye")] * 30]:
        log.consult(own, said, score, truth=truth)
    assert cli("grade", *QUARTER, "--json").group["verdict"] == "cannot_grade"


@pytest.mark.parametrize("odd_time", ["2026-03-01", ""])
def test_file_with_times_is_checked_for_a_recent_turn_too(odd_time, cli, tmp_path):
    rows = [(*BAD, "2026-03-02")] * 30 + [(*row, "2026-03-01") for row in [*AGREED, *[GOOD] * 600]]
    rows.append((*GOOD, odd_time))
    path = write_csv(tmp_path / "rows.csv", "own_answer oracle_answer top_probability truth ts", rows)
    assert "since 2026-03-02" in cli("grade", path, "--model", "m-1", "--grader", "people", *QUARTER).out


@pytest.mark.parametrize(("good", "bad"), [(0.9999, 0.995), (0.699999988, 0.600000024)], ids=["crowded", "float32"])
def test_scores_between_the_usual_thresholds_still_ship(good, bad, grade):
    rows = AGREED + [("a", "b", good, "b"), ("a", "b", bad, "a")] * 60
    assert grade(rows, *QUARTER)["gate"]["threshold"] == good


def test_own_thresholds_pass_at_twenty_times_their_number(grade):
    rows = AGREED + [("a", "b", 0.85, "b")] * 20 + [("a", "b", 0.82, "a")] * 20
    group = grade(rows, *QUARTER, "--thresholds", "0.84,0.5")
    assert group["bar"] == 40
    assert group["gate"]["threshold"] == 0.84


def test_good_oracle_with_an_unlucky_start_is_not_told_no(grade):
    assert grade(AGREED + [GOOD] * 22 + [BAD] * 8, *QUARTER)["verdict"] == "not_enough_rows"


@pytest.mark.parametrize(("with_truth", "flags"), [(0, ()), (0, QUARTER), (3, QUARTER)])
def test_shadow_log_with_only_correct_asks_for_truths(with_truth, flags, log, cli):
    for own, said, correct in [("a", "a", True), ("c", "c", True), ("a", "b", True), *[("a", "b", False)] * 9] * 20:
        log.outcome(consult_id=log.consult(own, said, 0.9 if own == said or not correct else 0.8), correct=correct)
    for _ in range(with_truth):
        log.consult("a", "b", 0.7, truth="b")
    group = cli("grade", "--json", *flags).group
    assert group["verdict"] == "cannot_grade"
    assert "`truth`" in group["headline"]


def enforced(log, right, wrong, harmful=0, **more):
    """Overrides that were applied. Only the harmful ones have a truth."""
    for own, said, score, truth in [*AGREED, *[BAD] * harmful]:
        log.consult(own, said, score, truth=truth, reason="applied" if own != said else None, **more)
    for correct in [False] * wrong + [True] * right:
        log.outcome(consult_id=log.consult("a", "b", 0.9, reason="applied", **more), correct=correct)


@pytest.mark.parametrize(("wrong", "flags"), [(60, ()), (60, QUARTER), (22, QUARTER)])
def test_wrong_overrides_with_only_correct_ask_for_truths_and_not_for_more_rows(wrong, flags, log, cli):
    enforced(log, 60, wrong)
    group = cli("grade", "--json", *flags).group
    assert group["verdict"] == "cannot_grade"
    assert "`truth`" in group["headline"]
    assert group["more_rows"] is None


def test_log_that_needs_truths_only_to_settle_a_no_can_still_be_recorded(log, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    question = {**QUESTION, "criteria": dict.fromkeys("abc", "")}
    write_config(tmp_path, "http://127.0.0.1:9", queue={"question": question})
    decision = Loader(tmp_path / "sidecar.toml", {"JEV_KEY": KEY}).load().decisions["queue"]
    enforced(log, 10, 40, model=PIN, fingerprint=decision.question().fingerprints["jev"])
    assert cli("grade", "--max-harm", "0.5", "--json").group["verdict"] == "cannot_grade"
    assert cli("record", "--decision", "queue", "--out", "fixture").code == 0


def test_no_stands_if_it_holds_with_every_wrong_override_read_as_both_wrong(log, cli):
    enforced(log, 20, 20, harmful=60)
    assert cli("grade", "--json", *QUARTER).group["verdict"] == "does_not_help"


def test_more_rows_are_asked_for_while_they_would_do_with_only_correct_too(log, cli):
    enforced(log, 30, 3)
    group = cli("grade", "--json", *QUARTER).group
    assert group["verdict"] == "not_enough_rows"
    assert "`truth`" in group["headline"]


def test_class_made_worse_is_named_though_the_total_gains(grade):
    rows = [("ok", "ok", 0.9, "ok"), *[("fraud", "ok", 0.9, "ok")] * 7, ("fraud", "ok", 0.9, "fraud")] * 30
    group = grade(rows, *QUARTER, options=["ok", "fraud"])
    assert group["verdict"] == "ship"
    assert "class 'fraud' gets worse" in group["warnings"][0]


def test_default_rule_always_shows_the_one_with_a_guarantee_beside_it(grade):
    group = grade([*AGREED, GOOD, ("a", "b", 0.5, "a")])
    assert group["verdict"] == "ship"
    assert group["alternative"]["verdict"] == "not_enough_rows"


def test_table_shows_the_counts_that_chose_the_threshold(grade):
    rows = [*AGREED, *[GOOD] * 60, *[("a", "b", 0.4, "b", "the same")] * 9, *[("a", "b", 0.4, "a")] * 2]
    group = grade(rows, *QUARTER)
    best = max(group["thresholds"], key=lambda row: (row["cases_fixed"] - row["cases_broken"], row["threshold"]))
    assert best["threshold"] == group["gate"]["threshold"] == 0.9


SPAM = [("spam", "spam", 0.99), ("ham", "ham", 0.01)] * 20 + [("ham", "spam", p) for p in (0.6, 0.7, 0.95)]


def test_probability_of_one_class_is_refused_as_a_score_and_can_be_declared(cli, tmp_path):
    rows = [(own, said, said, p) for own, said, p in SPAM] + [("spam", "ham", "spam", 0.2)]
    path = write_csv(tmp_path / "rows.csv", "own_answer oracle_answer truth p_spam", rows)
    named = ["grade", path, "--model", "m-1", "--grader", "people"]
    for flags in ([], ["--map", "top_probability=p_spam"], ["--scalar", "p_spam"]):
        refused = cli(*named, *flags)
        assert refused.code == 2
        assert "--probability-of" in refused.err
    group = cli(*named, "--probability-of", "spam=p_spam", "--json").group
    assert group["verdict"] == "no_gap"
    assert group["worst"][0]["score"] == 0.8


def test_log_that_scores_one_class_is_not_graded(log, cli):
    for own, said, p in SPAM:
        log.consult(own, said, p, truth=said, options=["spam", "ham"])
    assert "probability of one class" in cli("grade", "--json").group["headline"]


@pytest.mark.parametrize(
    ("flags", "counts"),
    [((), {}), (("--own-answer", "a"), (30, 0, 10, 60, 0)), (("--own-abstains",), (0, 0, 10, 90, 0))],
)
def test_predictions_with_no_own_answer_show_accuracy_until_one_is_supplied(flags, counts, cli, tmp_path):
    rows = [("a", 0.9, "a")] * 30 + [("b", 0.9, "b")] * 60 + [("b", 0.9, "a")] * 10
    path = write_csv(tmp_path / "rows.csv", "oracle_answer top_probability truth", rows)
    group = cli("grade", path, "--model", "m-1", "--grader", "people", "--json", "--html", "page.html", *flags).group
    assert group["accuracy"]["oracle"] == 0.9
    assert tuple(group["counts"].values()) == tuple(counts)
    assert ("--own-abstains" in group["headline"]) == (not flags)


def test_application_that_always_abstains_can_ship_though_it_never_agrees(grade):
    assert grade([(None, said, 0.9, said) for said in "ab"] * 30, *QUARTER)["verdict"] == "ship"


def test_compare_by_place_keeps_in_step_past_rows_that_failed(cli, tmp_path):
    rows = [("a", "a"), ("b", "b"), ("c", "c")] * 20
    a = write_csv(tmp_path / "a.csv", "oracle_answer truth", [("", "a"), *rows[1:]])
    b = write_csv(tmp_path / "b.csv", "oracle_answer truth", [*rows[:-1], ("", "c")])
    compared = cli("compare", a, b, "--json").json
    assert (compared["pairs"], compared["truth_differs"]) == (58, 0)


def test_compare_needs_no_own_answer_or_score_and_pairs_by_place_only_if_the_lengths_match(cli, tmp_path):
    rows = [("a", "a"), ("b", "b"), ("a", "b")] * 20
    a, short = (write_csv(tmp_path / f"{n}.csv", "oracle_answer truth", rows[n:]) for n in (0, 1))
    b = write_csv(tmp_path / "b.csv", "oracle_answer truth", [(truth.upper(), truth) for _, truth in rows])
    assert cli("compare", a, b, "--json").json["only_b_right"] == 20
    refused = cli("compare", a, short)
    assert refused.code == 2
    assert "A has 60 rows and B has 59" in refused.err


VOTES = [("k", "b", "first"), ("k", "B", "second"), ("k", "a", "third"), ("calm", "a", "first"), ("calm", "A", "third")]


@pytest.mark.parametrize("where", ["outcomes", "grade"])
@pytest.mark.parametrize(("conflicts", "effect"), [("latest", "harmful"), ("majority", "beneficial"), ("refuse", None)])
def test_graders_who_disagree_are_named_and_settled_as_asked(conflicts, effect, where, log, cli, tmp_path):
    log.consult("a", "b", 0.9, key="k")
    log.consult("a", "a", 0.9, key="calm")
    flags = {where: ["--conflicts", conflicts]}
    path = write_csv(tmp_path / "votes.csv", "key truth grader", VOTES)
    stored = cli("outcomes", path, "--decision", "queue", *flags.get("outcomes", ()))
    graded = cli("grade", "--json", *flags.get("grade", ()))
    settled = stored if where == "outcomes" else graded
    assert "disagree about k." in settled.out + settled.err
    if effect:
        assert graded.group["counts"][effect] == 1
    else:
        assert settled.code == 2


def test_graders_who_disagree_within_a_file_of_rows_are_settled_too(cli, tmp_path):
    rows = [(key, "a", "b" if key == "k" else "a", 0.9, truth, grader) for key, truth, grader in VOTES]
    path = write_csv(tmp_path / "rows.csv", "key own_answer oracle_answer top_probability truth grader", rows)
    for conflicts, effect in (("latest", "harmful"), ("majority", "beneficial")):
        ran = cli("grade", path, "--json", "--conflicts", conflicts)
        assert ran.group["counts"][effect] == 3
        assert "disagree about k." in str(ran.json["read"]["notes"])


@pytest.mark.parametrize("graders", [["one"] * 61, [""] * 61], ids=["one grader", "none named"])
def test_key_that_returns_keeps_the_truth_of_each_row(graders, cli, tmp_path):
    returning = [("k", *BAD, grader) for grader in graders[1:]] + [("k", *GOOD, graders[0])]
    rows = [(n, *row, graders[0]) for n, row in enumerate([*AGREED, *[GOOD] * 40])] + returning
    path = write_csv(tmp_path / "rows.csv", "key own_answer oracle_answer top_probability truth grader", rows)
    assert cli("grade", path, "--json").group["counts"]["harmful"] == 60


@pytest.mark.parametrize(("conflicts", "truth"), [("latest", "a"), ("majority", "b")])
def test_export_settles_disputes_as_asked_and_says_so(conflicts, truth, log, cli):
    id = log.consult("a", "b", 0.9)
    for _, said, grader in VOTES[:3]:
        log.outcome(consult_id=id, truth=said, grader=grader)
    assert "disagree about" in cli("log", "--parquet", "export.parquet", "--conflicts", conflicts).err
    assert duckdb.sql("SELECT lower(truth) FROM 'export.parquet'").fetchall() == [(truth,)]


@pytest.mark.parametrize(("options", "effect"), [("abc", "harmful"), (["a", "b", "N/A"], "both_wrong")])
def test_outcome_that_says_nothing_does_not_erase_one_that_does(options, effect, log, cli):
    log.outcome(consult_id=log.consult("a", "b", 0.9, truth="a", options=options), truth="N/A", grader="another")
    assert cli("grade", "--json").group["counts"][effect] == 1


def test_correction_by_the_same_grader_is_no_dispute(log, cli):
    log.outcome(consult_id=log.consult("a", "b", 0.9, truth="a"), truth="b")
    assert cli("grade", "--json", "--conflicts", "refuse").group["counts"]["beneficial"] == 1


@pytest.mark.parametrize("as_released", [False, True])
def test_export_of_a_log_that_does_not_ship_does_not_ship(as_released, log, cli):
    for own, said, score, truth in AGREED:
        log.consult(own, said, score, truth=truth)
    for correct in [True] * 40 + [False] * 60:
        log.outcome(consult_id=log.consult("a", "b", 0.9, reason="applied"), correct=correct)
    cli("log", "--parquet", "export.parquet")
    newer = "EXCLUDE (endpoint, host, gate_id, options, own_answer_json, oracle_answer_json, emitted_json)"
    duckdb.sql(f"COPY (SELECT * {newer * as_released} FROM 'export.parquet') TO 'saved.csv'")
    for source in ("consults", "saved.csv"):
        group = cli("grade", source, "--json", *QUARTER).group
        assert group["verdict"] == "cannot_grade"
        assert group["counts"]["undetermined"] == 60


def test_export_of_some_consults_keeps_each_outcome_on_its_own(log, cli):
    log.consult("a", "b", 0.9, key="k", reason="applied")
    log.consult("a", "a", 0.9, key="k")
    log.outcome(key="k", decision="queue", correct=True)
    for reason, expected in (("applied", None), ("agreed", "a")):
        cli("log", "--reason", reason, "--parquet", "export.parquet")
        assert duckdb.sql("SELECT truth FROM 'export.parquet'").fetchall() == [(expected,)]


def test_fixture_grades_as_the_log_that_it_was_recorded_from(cli):
    log, fixture = (cli("grade", ROOT / "fixtures" / "v1" / name, "--json").group for name in ("log", "fixture"))
    assert (fixture["counts"], fixture["thresholds"]) == (log["counts"], log["thresholds"])


def test_fixture_never_ships_since_it_cannot_show_what_was_left_out(cli, tmp_path):
    ran = cli("grade", ROOT / "fixtures" / "v1" / "fixture", "--write-gate", "gate.json")
    assert ran.code == 3
    assert "Grade the log" in ran.out
    assert not (tmp_path / "gate.json").exists()


def test_replies_from_two_endpoints_that_name_no_model_are_not_pooled(log, cli, tmp_path):
    for endpoint in (None, "/v1"):
        for own, said, score, truth in [*AGREED, *[GOOD] * 20]:
            log.consult(own, said, score, truth=truth, endpoint=endpoint)
    assert cli("grade", *QUARTER, "--write-gate", "gate.json").code == 0
    assert json.loads((tmp_path / "gate.json").read_text())["endpoint"] == "/v1"
    log.consult(*GOOD[:3], endpoint="/v2")
    assert [group["endpoint"] for group in cli("grade", "--json").json["groups"]] == [None, "/v1", "/v2"]
