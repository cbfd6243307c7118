"""The guard of a gate that acts alone."""

import json

import pytest

from tests.support.enforced import Automated

ENOUGH_ERRORS = "H" * 10


@pytest.fixture
def automated(tmp_path):
    return Automated(tmp_path)


def test_peoples_decisions_withdraw_it_and_the_cure_keeps_its_limit(automated):
    automated.overrides("-" * 200)
    automated.left_to_people(ENOUGH_ERRORS[1:])
    assert automated.report().harm_to_withdrawal == 1
    automated.left_to_people("H")
    report = automated.report()
    assert (report.state, report.applied, report.sample.broken, report.max_harm) == ("withdrawn", 200, 10, 0.05)
    assert "it was wrong on 10 and right on 0" in report.verdict
    assert "`sidecar grade --decision queue --max-error 0.05 --write-gate NEW_FILE`" in report.next
    assert json.loads(automated.stored()[0].read_text())["harm"]["rule"] == "max_error"


def test_sample_is_guarded_alone_so_that_unjudged_cases_do_not_outvote_it(automated):
    for effect in ENOUGH_ERRORS:
        automated.overrides("-" * 20)
        automated.left_to_people(effect)
    assert automated.report().withdrawal.harm.among == "those set aside for people"


@pytest.mark.parametrize(("own", "reason"), [("b", "agreed"), ("c", "applied")])
def test_wrong_answer_counts_whatever_the_own_answer_was(own, reason, automated):
    automated.overrides(ENOUGH_ERRORS, own=own, reason=reason)
    assert automated.report().state == "withdrawn"


def test_cases_on_which_it_would_not_have_fired_do_not_count(automated):
    automated.left_to_people(ENOUGH_ERRORS, fires=False)
    automated.overrides(ENOUGH_ERRORS, own="b", reason="agreed", fires=False)
    automated.overrides(ENOUGH_ERRORS, reason="shadow", mode="shadow")
    assert (automated.report().state, automated.report().cases) == ("idle", 0)


def test_it_holds_while_people_report_their_decisions_and_is_blind_once_they_stop(automated):
    def state_after(decisions):
        for each in decisions:
            automated.overrides("-" * 9)
            automated.left_to_people(each)
        return automated.report()

    assert "it takes 1 more case" in state_after("B" * 9).next
    assert state_after("B").state == "holding"
    report = state_after("-" * 10)
    assert (report.state, report.blindness) == ("blind", "overdue")
    assert "what people decide on every case outside enforce_share" in report.next


@pytest.mark.parametrize("days", [0, 3])
def test_complaints_alone_neither_vouch_for_it_nor_withdraw_it(days, automated):
    automated.configure({"outcome_due_days": days})
    automated.overrides(("H" + "-" * 24) * 20)
    assert automated.report().state == "blind"


def test_complaints_raise_no_doubt_beside_a_sound_sample(automated):
    automated.overrides(("H" + "-" * 24) * 20)
    automated.left_to_people("B" * 20)
    report = automated.report()
    assert (report.state, report.harm_without_pending) == ("holding", None)
    assert "OVER ITS LIMIT" not in str(report)


@pytest.mark.parametrize(("own", "counts"), [(None, (0, 0, 1)), ("a", (0, 1, 0)), ("b", (1, 0, 0))])
def test_correct_on_a_case_left_to_people_is_about_the_answer_that_the_application_got(own, counts, automated):
    automated.outcome(consult_id=automated.left_to_people("-", own=own)[0], correct=True)
    report = automated.report()
    assert (report.fixed, report.broken, report.pending) == counts


def test_case_left_to_people_is_never_taken_for_one_that_was_applied(automated, cli):
    automated.overrides(ENOUGH_ERRORS)
    automated.report()
    automated.now += 600
    automated.left_to_people("H")
    assert automated.report().applied_while_withdrawn == 0
    assert [each["applied"] for each in cli("watch", "--harmed", "queue", "--json").json["harmed"]] == [False] + [
        True
    ] * 10
