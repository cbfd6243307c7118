"""The guard of a gate that was measured on agreement with another oracle, and gates that stand behind others."""

import pytest

from sidecar.workflows.cures import new_pin_cure
from tests.support.enforced import DEAR, Cascaded, Enforced
from tests.support.gate_files import after, agrees_with, write_gate
from tests.support.harness import DEAD_URL

ENOUGH = "H" * 9
DEAR_ORACLE = {"oracles": {"dear": {"url": DEAD_URL, "pin": DEAR}}}


@pytest.fixture
def cascaded(tmp_path):
    return Cascaded(tmp_path)


def test_disagreeing_mirrors_withdraw_it_and_the_cure_measures_agreement_again(cascaded, cli):
    cascaded.sampled("BEF" + ENOUGH[1:])
    report = cascaded.report()
    assert (report.state, report.harm_to_withdrawal) == ("holding", 1)
    assert "Of 11 sampled cases, 1 agreed, 8 disagreed, 2 escalated, 0 pending" in str(report)
    cascaded.sampled("H")
    report = cascaded.report()
    assert "it disagreed on 9 of 9 sampled cases" in report.verdict
    assert "--max-disagreement 0.02 --oracle jev --agree-with dear --write-gate" in report.next
    harmed = cli("watch", "--harmed", "queue", "--json").json["harmed"]
    assert [(each["oracle_answer"], each["truth"]) for each in harmed] == [("b", "a")] * 9


@pytest.mark.parametrize(("between", "state"), [("E", "holding"), ("F", "holding"), ("", "withdrawn")])
def test_limit_is_a_share_of_all_sampled_cases_and_of_no_others(between, state, cascaded):
    for _ in ENOUGH:
        cascaded.sampled("H" + between * 30)
        cascaded.overrides("-" * 30, own=None, fires=True)
    assert (cascaded.report().state, cascaded.report().applied) == (state, 9 * 31)


def test_mirror_counts_at_its_consults_place_however_late_it_comes(cascaded):
    late = [cascaded.sampled("-" + "E" * 30)[0] for _ in ENOUGH]
    watcher = cascaded.watcher()
    assert watcher.run_pass().gates[0].blindness == "no_outcome_yet"
    for id in late:
        cascaded.mirror(id, "a")
    report = watcher.run_pass().gates[0]
    assert (report.state, report.broken, report.pending) == ("holding", 9, 0)


@pytest.mark.parametrize(
    ("case", "of_mirror"),
    [("x", {}), ("-", {}), ("H", {"model": "dear-2"}), ("B", {"model": "dear-2"}), ("H", {"oracle": "next"})],
    ids=["failed", "absent", "another model disagrees", "another model agrees", "another oracle"],
)
def test_mirror_that_gives_no_evidence_is_no_harm_and_soon_makes_it_blind(case, of_mirror, cascaded):
    cascaded.sampled("B")
    cascaded.sampled((case + "E") * 20, **of_mirror)
    assert (cascaded.report().state, cascaded.report().pending) == ("holding", 20)
    cascaded.now += 7200
    report = cascaded.report()
    assert (report.state, report.overdue, report.broken) == ("blind", 20, 0)
    assert "`sidecar log --type mirror --oracle dear" in report.next


def test_any_name_of_the_dear_pin_is_evidence(cascaded):
    cascaded.configure(dear={"resolves_to": "dear-1-2026"})
    cascaded.sampled(ENOUGH, model="dear-1-2026")
    assert cascaded.report().state == "withdrawn"


def test_cure_for_another_dear_pin_names_the_one_that_was_measured(cascaded):
    cascaded.configure(dear={"pin": "dear-2"})
    assert cascaded.report().next.startswith("make dear-1 the pin of oracle dear, or")


def test_cure_keeps_to_the_gates_segment(enforced):
    segment = "tags.plan == 'gold'"
    enforced.configure({"precondition": segment}, precondition=segment)
    enforced.overrides("H" * 14)
    assert "--where tags.plan=gold" in enforced.report().next


def test_answer_to_another_wording_is_no_evidence(cascaded):
    cascaded.configure(**agrees_with("dear", DEAR, cascaded.settings.questions[0].fingerprints["dear"]))
    cascaded.sampled(ENOUGH, fingerprint="v1:another")
    assert cascaded.report().pending == 9


def test_gate_whose_answers_are_never_sampled_is_blind(cascaded):
    cascaded.overrides("-", own=None, fires=True)
    assert cascaded.report().blindness == "no_outcome_yet"


def test_users_outcomes_play_no_part(cascaded):
    for id in cascaded.sampled("B" * 10 + "E" * 10 + "-" * 10):
        cascaded.outcome(consult_id=id, truth="a")
    report = cascaded.report()
    assert (report.fixed, report.broken, report.pending) == (20, 0, 10)


def test_mirror_is_no_outcome_for_any_other_gate(enforced):
    Cascaded.mirror(enforced, enforced.consult(), "a")
    assert enforced.report().pending == 1


def test_cure_names_the_oracle_when_a_mirror_shares_the_log(enforced):
    enforced.configure(top={"jev": {"mirror": {"oracle": "dear", "share": 0.1}}, **DEAR_ORACLE})
    enforced.overrides("H" * 14)
    assert "--oracle jev" in enforced.report().next


def test_gate_behind_a_withdrawn_one_is_unfit_until_that_is_reinstated(tmp_path):
    enforced = Enforced(tmp_path)
    write_gate(tmp_path / "dear.json", oracle="dear", model=DEAR, **after(jev=tmp_path / "gate.json"))
    queue = {"oracles": ["jev", "dear"], "escalate": "unsure", "gates": {"jev": "gate.json", "dear": "dear.json"}}
    enforced.configure(queue, top=DEAR_ORACLE)
    enforced.overrides("H" * 14)
    first, later = enforced.watcher().run_pass().gates
    assert (first.state, later.state) == ("withdrawn", "unfit")
    assert "the gate for jev passes on, and that gate is withdrawn" in later.misfit
    assert later.next.startswith("see to the gate for jev first")
    enforced.watcher().reinstate("queue", "The outcomes were wrong.")
    assert [gate.state for gate in enforced.watcher().run_pass().gates] == ["idle", "idle"]


@pytest.mark.parametrize(("oracle", "part"), [("jev", "model"), ("dear", "reference_model")])
def test_pin_that_retires_on_either_side_calls_for_measuring_agreement_again(oracle, part, cascaded):
    cure = new_pin_cure(cascaded.settings, oracle, is_retired=False)
    assert f"--agree-with dear --where {part}=NEW_MODEL" in cure
    assert f"--oracle {oracle} --pin NEW_MODEL`, and measure agreement" in cure
    assert "migrate" not in cure


def test_review_of_a_successor_does_not_take_the_limit_on_disagreement_for_one_on_harm(cascaded, cli):
    cascaded.sampled("BE")
    ran = cli("review", "--decision", "queue", "--to", "next-1", "--grader", "support", "--export", "sheet.csv")
    assert (ran.code, "measured on agreement with dear, which needs no labels" in ran.err) == (2, True)


def test_status_gives_no_label_flag_to_a_grade_that_would_refuse_it(cascaded, cli):
    cascaded.sampled(ENOUGH)
    cascaded.report()
    attention = cli("status", "--json", "--map-label", "Bee=b", "--config", "sidecar.toml").json["attention"]
    [cure] = (each["next"] for each in attention if "--agree-with" in each["next"])
    listing, grade = cure.split("`sidecar grade ")
    assert ("--map-label" in listing, "--map-label" in grade, "--config" in grade) == (True, False, True)


def test_grade_on_outcomes_does_not_hold_it_to_a_limit_on_harm(cascaded, cli):
    for _ in range(20):
        cascaded.outcome(consult_id=cascaded.consult(fires=True), truth="a")
    group = cli("grade", "--json").group
    assert group["configured_gate"] == []
    assert any("was measured on agreement with dear" in each for each in group["warnings"])
