"""The state of a gate: never `holding` unless harm would have shown."""

import csv
import math
import random
import re
import shlex
import shutil
import time

import pytest

from sidecar.core.case import Case, draw
from sidecar.workflows.watch.service import WatchGauges
from tests.support.enforced import Enforced
from tests.support.harness import KEY, start_sidecar

DAY = 86400
ENOUGH_HARM = "H" * 14


@pytest.fixture(autouse=True)
def held_key(monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)


def state_when_due(enforced):
    enforced.now += 3 * DAY
    return enforced.report().state


def keys(*, marked, share=0.05):
    names = (f"T-{number}" for number in range(10**6))
    return (key for key in names if (draw("review", "queue", Case(key, None)) < share) is marked)


@pytest.mark.parametrize(
    ("effects", "state"),
    [
        ("B" + "-" * 13, "holding"),
        ("B" + "-" * 14, "blind"),
        ("-" * 500 + "B" * 22, "blind"),
        ("-" * 500 + "B" * 23, "holding"),
        ("B" + "-H" * 7, "blind"),
        ("-", "blind"),
    ],
    ids=lambda value: value if value.islower() else str(len(value)),
)
def test_overdue_cases_are_taken_as_harm(effects, state, enforced):
    enforced.overrides(effects)
    assert state_when_due(enforced) == state


def test_pending_cases_do_not_outvote_reported_harm(enforced, cli):
    enforced.overrides("H---" * 200)
    ran = cli("watch", "--once")
    assert (ran.code, "BLIND, so harm would not show: 600 cases have no outcome after 3 days" in ran.out) == (3, True)
    assert "Next: report an outcome for each override" in ran.out


@pytest.mark.parametrize(("days", "state"), [(3, "holding"), (0.5, "blind"), (0, "blind")])
def test_a_case_is_overdue_only_after_outcome_due_days(days, state, enforced):
    enforced.configure(queue={"outcome_due_days": days})
    enforced.overrides("B" + "-" * 500)
    enforced.now += DAY
    assert enforced.report().state == state


def test_late_outcomes_end_blindness_as_if_it_had_never_been(enforced):
    ids = enforced.overrides("B" + "-" * 30)
    assert state_when_due(enforced) == "blind"
    for id in ids:
        enforced.outcome(consult_id=id, truth="b")
    assert (enforced.report().state, enforced.report().past_blind_spells) == ("holding", 0)


def test_spell_that_ended_with_its_cases_unknown_is_reported(enforced):
    enforced.overrides(("-" * 60 + "B" * 23) * 2)
    assert state_when_due(enforced) == "holding"
    assert re.search(r"It was blind from 2026-01-01 00:02 UTC to .*, and once before\.", str(enforced.report()))


@pytest.mark.parametrize(("max_harm", "needed"), [(0.25, 14), (0.05, 10)])
def test_enough_reviewed_overrides_stand_in_for_the_rest(max_harm, needed, enforced):
    enforced.configure(queue={"review_share": 0.05}, max_harm=max_harm)
    marked, unmarked = keys(marked=True), keys(marked=False)

    def review(effects):
        for effect in effects:
            enforced.overrides(effect, key=next(marked))
            for _ in range(19):
                enforced.consult(key=next(unmarked))
        return state_when_due(enforced)

    assert review("B" * (needed - 1)) == "blind"
    assert review("B") == "holding"
    assert review("-" * needed) == "blind"
    assert "sidecar review --decision queue" in enforced.report().next


def test_gate_by_answer_needs_outcomes_for_each_part(enforced):
    terms = {"by_answer": {"c": 0.9}, "costs": {"c": 3}, "limits": {"c": 0.1}, "limit": 0.25}
    enforced.configure(v=2, **terms)
    for _ in range(11):
        enforced.overrides("B" * 5)
        enforced.consult(said="c")
    assert state_when_due(enforced) == "blind"


def test_key_that_was_once_fixed_does_not_vouch_for_its_later_cases(enforced):
    for effect in "B-":
        for key in range(14):
            enforced.overrides(effect, key=f"customer-{key}")
    assert state_when_due(enforced) == "blind"


def test_repeat_of_an_input_that_was_fixed_needs_no_outcome_of_its_own(enforced):
    for effect in "B-":
        for number in range(14):
            enforced.overrides(effect, input=f"text {number}")
    assert state_when_due(enforced) == "holding"


@pytest.mark.parametrize(("broken", "fixed", "state"), [(300, 0, "blind"), (30, 200, "holding")])
def test_harm_under_a_few_keys_is_not_called_holding(broken, fixed, state, enforced):
    enforced.overrides("B" * fixed)
    for number in range(broken):
        enforced.overrides("H", key=f"customer-{number % 12}")
    assert (enforced.report().state, enforced.report().blindness) == (state, "repeats" if state == "blind" else None)


def is_at_its_bar(effects, share):
    """The guard as the method gives it, held at its bar, and in alarm from there until it is back at 1."""
    value, alarm = 1.0, False
    for effect in effects:
        value = min(max(value * {"H": 3 / (1 + 2 * share), "B": 1 / (1 + 2 * share), "W": 1}[effect], 1), 10_000)
        alarm = value > 1 and (alarm or math.isclose(value, 10_000))
    return alarm


@pytest.mark.parametrize("seed", range(12))
def test_whatever_outcomes_are_missing_a_gate_at_its_bar_is_never_holding(seed, tmp_path):
    chance, enforced = random.Random(seed), Enforced(tmp_path)
    share, review_share = chance.choice([0.05, 0.25, 0.5]), chance.choice([0, 0, 0.4])
    enforced.configure(queue={"review_share": review_share, "outcome_due_days": 20 / DAY}, max_harm=share)
    watcher, overrides, harmful_moments = enforced.watcher(withdraws=False), [], 0
    for turn in range(24):
        if turn % 8 == 0:
            harm = chance.choice([0, share, 0.9]) if turn else 0.9
            reported = {"B": chance.choice([1, 0.8, 0.1]), "H": chance.choice([0, 0.1, 0.5]), "W": chance.random()}
        for _ in range(chance.randint(5, 25)):
            (effect,) = chance.choices("HBW", (harm, 1 - harm, 0.05))
            key, is_known = f"T-{chance.randrange(600)}", chance.random() < reported[effect]
            overrides.append((key, enforced.now + 1, effect, is_known))
            enforced.overrides(effect if is_known else "-", key=key)

        newest = {key: (ts, effect) for key, ts, effect, is_known in overrides if is_known or ts <= enforced.now - 20}
        due = sorted((ts, key, effect) for key, (ts, effect) in newest.items() if ts <= enforced.now - 20)
        marked = [effect for _, key, effect in due if draw("review", "queue", Case(key, None)) < review_share]
        could_judge = any(is_at_its_bar("H" * count, share) for count in range(len(marked) + 1))
        if is_at_its_bar([effect for *_, effect in due], share) and (not could_judge or is_at_its_bar(marked, share)):
            harmful_moments += 1
            assert watcher.run_pass().gates[0].state in ("blind", "withdrawn")
    assert harmful_moments


@pytest.mark.parametrize("part", ["behind a link", "of a later format"])
def test_gate_is_not_holding_while_part_of_the_log_is_unread(part, enforced, tmp_path):
    enforced.overrides("BBB")
    if part == "behind a link":
        (enforced.log / "replica").symlink_to(shutil.copytree(enforced.log, tmp_path / "elsewhere"))
    else:
        enforced.append(b'{"v":2,"type":"consult","id":"a","ts":"2026-01-01T00:00:00Z"}\n')
    (gate,) = enforced.watcher().run_pass().gates
    assert (gate.state, gate.blindness) == ("blind", "unread")


def test_gate_is_idle_until_it_has_applied_something_and_an_empty_log_is_not_fine(enforced, cli):
    ran = cli("watch", "--once", "--json")
    assert (ran.code, ran.json["gates"][0]["state"], "There is no record in" in ran.err) == (3, "idle", True)
    enforced.consult(reason="below_threshold", score=0.5)
    ran = cli("watch", "--once", "--json")
    assert (ran.code, ran.json["gates"][0]["state"]) == (0, "idle")


async def test_gate_that_the_newest_consults_could_not_use_is_unfit_everywhere(enforced, stack, oracle):
    enforced.configure(own_version="rules-1")
    sidecar = await start_sidecar(stack, enforced.directory, oracle.url, **enforced.changes)

    async def states(own_version):
        await sidecar.decide(own_answer="a", own_version=own_version)
        sidecar.records()
        enforced.now, status = time.time(), (await sidecar.request("GET", "/status")).json
        return enforced.report().state, status["decisions"]["queue"]["gates"]["jev"]["state"]

    assert await states("rules-2") == ("unfit", "unfit")
    assert "own_version 'rules-1', not 'rules-2'" in str(enforced.report())
    assert enforced.watcher().run_pass().exit == 3
    assert await states("rules-1") == ("blind", None)


def test_gate_that_cannot_fit_is_unfit_before_any_consult(enforced, cli):
    enforced.overrides("BBB")
    enforced.configure(fingerprint="v1:other")
    watched, examined = cli("watch", "--once"), cli("doctor")
    assert (watched.code, "UNFIT, so the own answers stand: the question has changed" in watched.out) == (3, True)
    assert (examined.code, "the gate is unfit. Next: undo that change" in " ".join(examined.out.split())) == (2, True)


def test_doctor_does_not_call_a_withdrawn_gate_fine_nor_any_gate_holding(enforced, cli):
    enforced.overrides(ENOUGH_HARM)
    assert "run `sidecar status`" in cli("doctor").out
    enforced.report()
    ran = cli("doctor")
    assert (ran.code, "No faults" in ran.out) == (1, False)
    assert f"Next: {enforced.report().next}" in " ".join(ran.out.split())


def test_the_way_back_keeps_the_gate_s_own_terms_and_runs(enforced, cli):
    terms = {"by_answer": {"c": 0.9}, "costs": {"c": 3}, "limits": {"c": 0.1}, "limit": 0.1}
    enforced.configure(v=3, max_harm=0.1, scalar="margin", conflicts="majority", outside_labels=["no one"], **terms)
    enforced.overrides(ENOUGH_HARM)
    command = shlex.split(re.search("`sidecar (grade .*)`", enforced.report().next)[1])
    assert shlex.join(command) == (
        "grade --decision queue --max-harm 0.1 --scalar margin --conflicts majority --cost c=3"
        " --outside-label 'no one' --write-gate NEW_FILE"
    )
    for _ in range(400):
        enforced.overrides("B")
        enforced.outcome(consult_id=enforced.consult(said="a", reason="agreed"), truth="a")
    enforced.outcome(consult_id=enforced.consult(), truth="no one")
    assert cli(*command).code == 0


def test_metrics_give_the_state_and_its_cause(enforced):
    enforced.overrides("B" + "-" * 20)
    enforced.now += 3 * DAY
    families = WatchGauges(0, enforced.watcher().run_pass()).collect()
    set_ones = {
        (
            sample.name.removeprefix("oracle_sidecar_watch_"),
            sample.labels.get("state") or sample.labels.get("cause"),
        ): sample.value
        for family in families
        for sample in family.samples
        if re.search("blind|state|overdue", sample.name) and sample.value
    }
    assert set_ones == {("state", "blind"): 1, ("blind", None): 1, ("blindness", "overdue"): 1, ("overdue", None): 20}


def test_harmed_gives_what_a_repair_needs_newest_first(enforced, cli, tmp_path):
    enforced.overrides("H", key="old")
    enforced.now += DAY
    ids = [enforced.overrides(effect, key=key)[0] for effect, key in zip("HBH", ("T-1", "T-2", "=T-3"), strict=True)]
    since = "--since", "2026-01-02T00:00"
    rows = cli("watch", "--harmed", "queue", *since, "--json").json["harmed"]
    assert [(row["consult_id"], row["key"], row["truth"]) for row in rows] == [
        (ids[2], "=T-3", "a"),
        (ids[0], "T-1", "a"),
    ]
    assert cli("watch", "--harmed", "queue", *since, "--csv", "harmed.csv").code == 0
    with (tmp_path / "harmed.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["key"] for row in csv.DictReader(file)] == ["'=T-3", "T-1"]


@pytest.mark.parametrize(("inputs", "blindness"), [(13, None), (14, "repeats")])
def test_overdue_inputs_under_too_few_keys_are_not_called_holding(inputs, blindness, enforced):
    for number, effect in enumerate("-" * inputs + "B" * 5):
        enforced.overrides(effect, key=f"customer-{number % 5}")
    assert enforced.report().state == "holding"
    enforced.now += 3 * DAY
    assert enforced.report().blindness == blindness


async def test_withdrawals_that_cannot_be_read_make_a_gate_neither_unfit_nor_holding(enforced, stack, oracle):
    enforced.overrides("BBB")
    (enforced.log / "withdrawals").symlink_to("withdrawals")
    (gate,) = enforced.watcher().run_pass().gates
    assert (gate.state, gate.blindness) == ("blind", "unread")

    sidecar = await start_sidecar(stack, enforced.directory, oracle.url, **enforced.changes)
    await sidecar.decide(own_answer="a")
    sidecar.records()
    assert (await sidecar.request("GET", "/status")).json["decisions"]["queue"]["gates"]["jev"]["state"] is None
    (enforced.log / "withdrawals").unlink()
    enforced.now = time.time()
    assert "BLIND, so harm would not show: a sidecar could not read withdrawals" in str(enforced.report())


def test_cure_is_to_wait_while_nothing_is_due_or_left_to_label(enforced):
    enforced.configure(queue={"review_share": 0.05})
    marked, unmarked = keys(marked=True), keys(marked=False)
    for _ in range(100):
        enforced.consult(key=next(unmarked))
    assert enforced.report().next.startswith("wait until outcomes are due")
    for _ in range(5):
        enforced.overrides("B", key=next(marked))
    enforced.now += 3 * DAY
    assert "it takes 9 more cases older than outcome_due_days. Raise review_share" in enforced.report().next
    enforced.consult(key=next(marked))
    assert enforced.report().next.startswith("label the overrides")


def test_complaints_beside_a_review_that_vouches_are_not_taken_for_the_whole(enforced):
    enforced.configure(queue={"review_share": 0.05})
    marked, unmarked = keys(marked=True), keys(marked=False)
    for _ in range(40):
        enforced.overrides("B", key=next(marked))
        for effect in "HH" + "-" * 17:
            enforced.overrides(effect, key=next(unmarked))
    assert enforced.report().harm_without_pending
    assert (state_when_due(enforced), enforced.report().harm_without_pending) == ("holding", None)


@pytest.mark.parametrize(
    ("before", "after"), [(None, {"model": "jev-next"}), (None, {"own_version": "v 2"}), ("v1", {"own_version": None})]
)
async def test_cure_for_a_gate_that_ceased_to_fit_runs_as_printed(before, after, enforced, stack, oracle, cli):
    enforced.configure(own_version=before)
    enforced.overrides("BBB", own_version=before)
    oracle.model = after.get("model", oracle.model)
    sidecar = await start_sidecar(stack, enforced.directory, oracle.url, **enforced.changes)
    reply = await sidecar.decide(own_answer="a", own_version=after.get("own_version"))
    await sidecar.outcome({"consult_id": reply.json["consult_id"], "truth": "b", "grader": "support-team"})
    sidecar.records()
    enforced.now = time.time()
    ran = cli(*shlex.split(re.search("`sidecar (grade .*)`", enforced.report().next)[1]), "--json")
    assert ran.code == 3, ran.err


@pytest.mark.parametrize("change", ["wording", "pin"])
async def test_doctor_s_cure_for_a_changed_configuration_runs_as_printed(change, enforced, stack, oracle, cli):
    enforced.configure(fingerprint="v1:f" if change == "wording" else None)
    enforced.overrides("BBB")
    oracle.model = "jev-next" if change == "pin" else oracle.model
    sidecar = await start_sidecar(stack, enforced.directory, oracle.url, jev={"pin": oracle.model}, **enforced.changes)
    reply = await sidecar.decide(own_answer="a")
    await sidecar.outcome({"consult_id": reply.json["consult_id"], "truth": "b", "grader": "support-team"})
    sidecar.records()
    ran = cli(*shlex.split(re.search("`sidecar (grade .*?)`", " ".join(cli("doctor").out.split()))[1]))
    assert ran.code == 3, ran.err
