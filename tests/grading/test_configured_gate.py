"""Beside its verdict, `grade` says how the decision's own gate fares under that gate's limit."""

import pytest

from tests.support.shadow import Shadow


@pytest.fixture
def shadow(tmp_path):
    return Shadow(tmp_path)


def label(shadow):
    while shadow.truths:
        id, truth = shadow.truths.popitem()
        shadow.log.outcome(consult_id=id, truth=truth)


def overrides(shadow, fixed, broken, said="b", score=0.9):
    """With as many agreements. The broken ones are spread evenly."""
    total = fixed + broken
    for number in range(total):
        shadow.consult("a", said, score, "a" if number * broken % total < broken else said)
        shadow.consult(*["abc"[number % 3]] * 2, score, "abc"[number % 3])
    label(shadow)


@pytest.fixture
def live(shadow, cli):
    overrides(shadow, 95, 5)
    assert cli("grade", "--max-harm", "0.25", "--write-gate", "gate.json").code == 0
    shadow.configure(mode="enforce", gates={"jev": "gate.json"})
    return shadow


def test_with_no_flags_it_says_that_the_gate_is_within_its_own_limit(live, cli):
    ran = cli("grade")
    assert ran.code == 1
    assert ran.out.splitlines()[1] == (
        "The configured gate (top_probability >= 0.9) is within its limit of 25%: "
        "it fixes 95 cases and breaks 5 (harm share 5.0%)."
    )


@pytest.mark.parametrize(
    ("fixed", "broken", "says", "verdict"),
    [
        (100, 50, "is not shown to be within its limit of 25%", "not_enough_rows"),
        (100, 100, "is over its limit of 25%", "does_not_help"),
    ],
)
def test_gate_is_held_to_its_own_limit_whatever_the_flags(fixed, broken, says, verdict, live, cli):
    overrides(live, fixed, broken)
    group = cli("grade", "--max-harm", "0.5", "--json").group
    [gate] = group["configured_gate"]
    assert (group["verdict"], gate["verdict"], gate["limit"], gate["broken"]) == ("ship", verdict, 0.25, 5 + broken)
    assert says in gate["headline"]


def test_good_past_does_not_hide_that_the_gate_has_turned(live, cli):
    overrides(live, 300, 0)
    overrides(live, 0, 20)
    assert "has gone over its limit of 25%" in cli("grade").out.splitlines()[1]


def test_gate_by_answer_is_graded_for_each_answer_that_it_overrides_to(shadow, cli):
    overrides(shadow, 60, 0, "b")
    overrides(shadow, 5, 60, "c", 0.77)
    shadow.configure(gates={"jev": {"threshold": 0.75, "by_answer": {"b": 0.85, "a": "never"}, "reason": "By hand."}})
    found = cli("grade", "--json").group["configured_gate"]
    assert [(each["answer"], each["threshold"], each["fixed"], each["verdict"]) for each in found] == [
        ("b", 0.85, 60, "ship"),
        (None, 0.75, 5, "does_not_help"),
    ]


def test_gate_that_does_not_fit_the_rows_is_not_graded_on_them(live, cli):
    live.log.consult("a", "b", 0.9, truth="b", model="another-2")
    group = cli("grade", "--model", "another-2", "--json").group
    assert (group["configured_gate"], "gate does not apply to these rows" in str(group["warnings"])) == ([], True)


def test_gate_file_that_cannot_be_read_does_not_stop_grading(live, cli):
    (live.directory / "gate.json").unlink()
    ran = cli("grade", "--max-harm", "0.25", "--write-gate", "gate.json")
    assert (ran.code, "its gates were not graded" in ran.out) == (0, True)
