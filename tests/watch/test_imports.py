"""`sidecar outcomes` on exports with corrections, and on files that would count against a good gate."""

import json

import pytest

from tests.support.harness import read_log

MONDAY, TUESDAY, FRIDAY = "2026-01-05T09:00:00Z", "2026-01-06 09:00", "2026-01-09T01:00+02:00"


@pytest.fixture
def add(cli, tmp_path):
    def add(headings, rows, *flags):
        lines = (json.dumps(dict(zip(headings.split(), row, strict=True))) for row in rows)
        (tmp_path / "labels.jsonl").write_text("\n".join(lines))
        return cli("outcomes", "labels.jsonl", "--grader", "people", "--decision", "queue", *flags)

    return add


@pytest.fixture
def fixed_and_broken(cli):
    """On which `grade` and the watcher must agree."""

    def counts():
        graded = cli("grade", "--json").group["counts"]
        (gate,) = cli("watch", "--once", "--json", "--no-withdraw").json["gates"]
        assert (graded["beneficial"], graded["harmful"]) == (gate["fixed"], gate["broken"])
        return gate["fixed"], gate["broken"]

    return counts


@pytest.mark.parametrize(("column", "flags"), [("ts", []), ("updatedAt", []), ("date", []), ("at", ["--map", "ts=at"])])
def test_later_time_wins_in_any_order_of_rows(column, flags, enforced, add, fixed_and_broken):
    one, two = enforced.overrides("--")
    rows = [(one, "a", FRIDAY), (two, "b", MONDAY), (one, "b", TUESDAY), (two, "a", TUESDAY), (two, "b", None)]
    assert f"ts = {column}" in add(f"consult_id truth {column}", rows, *flags).out
    assert fixed_and_broken() == (0, 2)


EARLY, LATE, DAY = "2026-01-05T08:20:00Z", "2026-01-05T08:30:00Z", "2026-01-05"


@pytest.fixture
def readers(enforced, cli, tmp_path):
    """One case's labels, as outcomes, joined to the answers, and beside them."""

    def read(headings, rows, *flags):
        enforced.consult(key="k")
        answers = "own_answer,oracle_answer,top_probability", "a,b,0.9"
        (tmp_path / "labels.csv").write_text("\n".join([f"key,{headings}", *(f"k,{row}" for row in rows)]))
        (tmp_path / "answers.csv").write_text(f"key,{answers[0]}\nk,{answers[1]}")
        lines = [f"key,{headings},{answers[0]}", *(f"k,{row},{answers[1]}" for row in rows)]
        (tmp_path / "rows.csv").write_text("\n".join(lines))
        grade = "grade", "--json", "--model", "m", "--grader", "people", *flags
        return (
            cli("outcomes", "labels.csv", "--grader", "people", "--decision", "queue", *flags),
            cli(*grade, "answers.csv", "--join", "labels.csv", "--on", "key"),
            cli(*grade, "rows.csv"),
        )

    return read


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("columns", "older", "newer"),
    [
        ("created_at,updated_at", f"{EARLY},", f"{LATE},"),
        ("created_at,updated_at", f"{EARLY},{EARLY}", f"{LATE},"),
        ("created_at,updated_at", f"{EARLY},{FRIDAY}", f"{LATE},{FRIDAY}"),
        ("reviewed_at,timestamp", f"{DAY},{EARLY}", f"{DAY},{LATE}"),
        ("Last Modified Time,time", f"{EARLY},12.5", f"{LATE},3"),
    ],
)
def test_other_columns_of_times_fill_gaps_and_break_ties(columns, older, newer, step, readers, fixed_and_broken):
    _, *graded = readers(f"truth,{columns}", [f"b,{older}", f"a,{newer}"][::step])
    assert [(ran.group["counts"]["beneficial"], ran.group["counts"]["harmful"]) for ran in graded] == [(0, 1)] * 2
    assert fixed_and_broken() == (0, 1)


@pytest.mark.parametrize(
    ("column", "older", "newer", "said"),
    [
        ("date", DAY, DAY, "lines 2, 3: they disagree about 'k', and date does not say which is later"),
        ("Stand vom", EARLY, LATE, "give --map 'ts=Stand vom'"),
        ("saved_at", "1767600000", "1767600600", "give --map ts=saved_at"),
    ],
)
def test_order_of_rows_settles_nothing_in_a_file_with_times(column, older, newer, said, readers, enforced):
    stored, joined, beside = readers(f"truth,grader,{column}", [f"a,ann,{newer}", f"b,bo,{older}"])
    assert (stored.code, joined.code, beside.code, read_log(enforced.log, "outcome")) == (2, 2, 2, [])
    assert said in stored.err
    assert said in beside.err


def test_column_of_times_that_the_refusal_names_can_be_mapped(readers, fixed_and_broken):
    _, *graded = readers("truth,Stand vom", [f"a,{LATE}", f"b,{EARLY}"], "--map", "ts=Stand vom")
    assert [ran.group["counts"]["harmful"] for ran in graded] == [1, 1]
    assert fixed_and_broken() == (0, 1)


@pytest.mark.parametrize(
    ("truths", "flags"), [("bB", []), ("abb", ["--conflicts", "majority"]), ("ab", ["--ignore-times"])]
)
def test_rows_at_one_time_are_stored_if_the_tie_decides_nothing(truths, flags, enforced, add, fixed_and_broken):
    id = enforced.consult()
    assert add("consult_id truth date", [(id, truth, DAY) for truth in truths], *flags).code == 0
    assert fixed_and_broken() == (1, 0)


@pytest.mark.parametrize("name", ["consult_id", "key"])
def test_older_export_brings_back_no_corrected_label(name, enforced, add, fixed_and_broken):
    id = enforced.consult(key="k")
    case, headings = id if name == "consult_id" else "k", f"{name} truth ts"
    add(headings, [(case, "b", TUESDAY)])
    assert "1 outcomes are older than one in the log" in add(headings, [(case, "a", MONDAY)]).out
    assert fixed_and_broken() == (1, 0)
    add(headings, [(case, "a", MONDAY)], "--ignore-times")
    assert fixed_and_broken() == (0, 1)


def test_row_that_is_mended_and_added_again_is_a_correction_and_no_dispute(enforced, add, cli):
    (id,) = enforced.overrides("-")
    for truth in "ab":
        add("consult_id truth ts", [(id, truth, MONDAY)])
    assert cli("grade", "--json", "--conflicts", "refuse").group["counts"]["beneficial"] == 1


def test_majority_outvotes_a_later_time(enforced, add, fixed_and_broken):
    (id,) = enforced.overrides("-")
    add("consult_id truth ts", [(id, "a", FRIDAY), (id, "b", MONDAY), (id, "b", TUESDAY)], "--conflicts", "majority")
    assert fixed_and_broken() == (1, 0)


def test_keyed_correct_with_only_a_day_still_grades_that_days_consult(enforced, add, cli):
    enforced.now += 7200
    enforced.consult(key="k")
    assert "match no consult" not in add("key correct ts", [("k", True, "2026-01-01")]).out


@pytest.mark.parametrize(
    ("column", "at", "said"),
    [
        ("ts", "03/04/2026", "row 1: ts is '03/04/2026', which could have the day or the month first"),
        ("ts", "2206-01-01", "row 1: ts is in the future"),
        ("created_at", "2025-12-01", "give --map ts=created_at"),
    ],
)
def test_times_that_cannot_be_relied_on_are_refused(column, at, said, enforced, add):
    (id,) = enforced.overrides("B")
    ran = add(f"consult_id truth {column}", [(id, "a", at)])
    assert (ran.code, said in ran.err, len(read_log(enforced.log, "outcome"))) == (2, True, 1)


@pytest.mark.parametrize(("column", "cell"), [("time", 12.5), ("updated_at", "03/04/2026")])
def test_unreadable_times_stop_only_a_file_that_needs_them(column, cell, enforced, add):
    id, headings = enforced.consult(), f"consult_id truth {column}"
    assert add(headings, [(id, "b", cell), (id, "a", cell)]).code == 2
    assert add(headings, [(id, "b", cell)]).code == 0


@pytest.mark.parametrize(("logged", "written"), [("7", 7.0), ("7", "7.0"), ("7.0", "7.0")])
def test_key_that_a_data_frame_gave_a_point_finds_its_consult(logged, written, enforced, add):
    enforced.consult(key=logged)
    assert "match no consult" not in add("key truth", [(written, "b")]).out
    assert [outcome["key"] for outcome in read_log(enforced.log, "outcome")] == [logged]


def test_lists_of_one_leave_a_good_gate_alone(enforced, add, fixed_and_broken):
    ids = enforced.overrides("-" * 41)
    assert "1 rows had no truth" in add("consult_id truth", zip(ids, [["b"]] * 40 + [[]], strict=True)).out
    assert fixed_and_broken() == (40, 0)


@pytest.mark.parametrize(
    ("truths", "said"),
    [
        (["Billing"] * 40, "no truth is an option: 'Billing' (40). The options are b, a, c."),
        ([["a", "b"]] * 39 + ["cannot tell"], "no truth is an option"),
        (["#REF!"] * 39 + ["b"], "most truths are no option"),
        (["b"] * 37 + ["b team"] * 3, "3 overrides would get a truth that is no option"),
    ],
)
def test_file_that_would_count_against_a_good_gate_is_refused_whole(truths, said, enforced, add):
    rows = list(zip(enforced.overrides("-" * 40), truths, strict=True))
    ran = add("consult_id truth", rows)
    assert (ran.code, said in ran.err, read_log(enforced.log, "outcome")) == (2, True, [])
    assert "Stored 40" in add("consult_id truth", rows, "--force").out


@pytest.mark.parametrize(
    ("column", "of_agreements", "of_overrides", "code"),
    [("truth", "c", "a", 2), ("correct", False, False, 2), ("truth", "a", "a", 0), ("truth", "c", "b", 0)],
)
def test_swapped_labels_are_told_from_real_harm(column, of_agreements, of_overrides, code, enforced, add):
    rows = [(enforced.consult("a", "a", reason="agreed"), of_agreements) for _ in range(20)]
    rows += [(id, of_overrides) for id in enforced.overrides("-" * 20)]
    ran = add(f"consult_id {column}", rows)
    assert (ran.code, "20 of 20 answers" in ran.err) == (code, bool(code))
    assert len(read_log(enforced.log, "outcome")) == (0 if code else 40)
    assert add(f"consult_id {column}", rows, "--force").code == 0


def test_class_that_is_said_to_be_no_option_is_stored(enforced, add):
    rows = [(id, "other") for id in enforced.overrides("---")]
    assert "Stored 3" in add("consult_id truth", rows, "--outside-label", "Other").out


def test_slip_of_the_hand_is_stored_and_named(enforced, add):
    ran = add("consult_id truth", zip(enforced.overrides("---"), ["b", "b", "bb"], strict=True))
    assert (ran.code, "none of the options: 'bb' (1)" in ran.out) == (0, True)


def test_labels_for_another_replicas_consults_are_checked_against_the_configuration(enforced, add):
    assert "no truth is an option" in add("key truth", [("k", "Billing")]).err
    assert add("key truth", [("k", "B")]).code == 0


def test_label_that_the_flag_or_the_gate_file_renames_is_an_option(enforced, add, cli):
    enforced.configure(renamed_labels={"Billing": "b"})
    one, two = enforced.overrides("--")
    add("consult_id truth", [(one, "Billing")])
    add("consult_id truth", [(two, ["Invoices"])], "--map-label", "invoices=b")
    assert cli("watch", "--once", "--json").json["gates"][0]["fixed"] == 2


@pytest.mark.parametrize(("valid", "said"), [(1, "most truths are no option"), (50, "up to 40 overrides")])
def test_valid_rows_for_this_replica_do_not_vouch_for_the_others(valid, said, enforced, add):
    rows = [(enforced.consult("b", "b", reason="agreed"), "b") for _ in range(valid)]
    ran = add("consult_id truth", rows + [(f"elsewhere-{n}", "Billing team") for n in range(40)])
    assert (ran.code, said in ran.err, read_log(enforced.log, "outcome")) == (2, True, [])


def test_swapped_labels_are_found_in_the_gate_files_spelling(enforced, add):
    enforced.configure(renamed_labels={"Cee": "c", "Aye": "a"})
    rows = [(enforced.consult("a", "a", reason="agreed"), "Cee") for _ in range(20)]
    assert (
        "20 of 20 answers" in add("consult_id truth", rows + [(id, "Aye") for id in enforced.overrides("-" * 20)]).err
    )


def test_outside_label_that_a_gate_in_force_lacks_comes_with_what_the_watcher_needs(enforced, add, cli):
    rows, flags = [(id, "other") for id in enforced.overrides("-" * 20)], ["--outside-label", "Other"]
    assert "give `sidecar watch` --outside-label Other" in " ".join(add("consult_id truth", rows, *flags).out.split())
    assert cli("watch", "--once", "--json", *flags).json["gates"][0]["broken"] == 0
    gate = enforced.gate.id
    enforced.configure(outside_labels=["other"])
    assert "watch" not in add("consult_id truth", rows, *flags).out.replace(str(enforced.log), "")
    assert (enforced.gate.id, cli("watch", "--once", "--json").json["gates"][0]["broken"]) == (gate, 0)
