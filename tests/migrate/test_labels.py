"""Which old labels count for a successor."""

import json
from datetime import UTC, datetime

import pytest

from sidecar.core.withdrawal import Entry, Withdrawal
from sidecar.store.withdrawals import WithdrawalStore
from tests.migrate.conftest import OPTIONS, harmful, old_model, truth
from tests.support.logs import NEW_YEAR_2026
from tests.support.oracle import PIN

pytestmark = pytest.mark.slow


def plans(scene):
    found = (json.loads(path.read_text()) for path in (scene.directory / "consults" / "plans").glob("*/*/plan.json"))
    return sorted(found, key=lambda plan: plan["ts"])


async def ships_by_hand(scene, *flags):
    backfill = ["consults", "--decision", "queue", "--pin", "jev-2", "--out", "candidate", "--rate", 5000, *flags]
    assert "`sidecar migrate`" in (await scene.run("backfill", *backfill)).out
    return (await scene.run("grade", "candidate", "--max-harm", 0.3)).code == 0


async def test_a_near_identical_successor_needs_no_new_label(scene):
    await scene.reviewed_gate()
    scene.successor = lambda number: ("other", 0.9) if number == 3 else old_model(number)
    same = await scene.gate(to="jev-1.13.1")
    assert (same["verdict"], same["change"]["moves"]) == ("ship", [{"old": "billing", "new": "other", "cases": 1}])
    assert 0.3 < same["old"]["gain"] == pytest.approx(same["new"]["gain"], abs=0.03)


async def test_a_successor_with_new_overrides_ships_once_the_printed_review_has_filled_the_gaps(scene, monkeypatch):
    with monkeypatch.context() as patch:
        # The old model misses half of what the successor fixes.
        patch.setattr("tests.migrate.conftest.old_model", lambda n: (truth(n) if n % 5 else "other", 0.9))
        scene.traffic(range(300))
    labelled = await scene.label("review", "--decision", "queue", "--grader", "ann", "--max-harm", 0.3, rows=30)
    await scene.earn_gate()
    scene.successor = lambda number: (truth(number), 0.9)
    lacking = await scene.gate()
    assert (lacking["verdict"], len(scene.oracle.seen)) == ("not_enough_rows", 300)
    old, new = plans(scene)
    assert (new["seed"], new["model"], new["max_harm"]) == (old["seed"], "jev-1.14.0", 0.3)

    gaps = await scene.label_as_printed(lacking["review"], rows=25)
    assert not set(gaps) & set(labelled)
    ran = await scene.migrate()
    assert (ran.code, len(scene.oracle.seen), "+20.0 points" in ran.out, "+40.0 points" in ran.out) == (0, 300, 1, 1), (
        ran
    )


async def test_a_reviews_labels_do_not_ship_a_successor_whose_mistakes_are_new(scene):
    await scene.reviewed_gate()
    scene.successor = lambda number: ("other", 0.9) if number % 20 == 0 else harmful(number)
    assert not await ships_by_hand(scene, "--labelled-only")
    assert (await scene.gate())["verdict"] != "ship"
    assert (await scene.run("grade", "--model", "jev-1.14.0", "--max-harm", 0.3)).code != 0


async def test_nor_do_labels_that_came_mostly_for_the_old_models_overrides(scene):
    scene.configure()
    scene.traffic(range(200), lambda number: old_model(number)[0] == "billing" or number % 50 == 2)
    scene.successor = harmful
    assert not await ships_by_hand(scene, "--labelled-only")
    assert (await scene.gate("--max-harm", 0.3))["verdict"] != "ship"
    assert len(plans(scene)) == 1


async def test_a_random_sample_carries_as_it_stands(scene):
    scene.configure()
    scene.traffic(range(300), lambda number: number % 3 == 0 or number % 7 == 0)
    assert ((await scene.gate("--max-harm", 0.3))["verdict"], plans(scene)) == ("ship", [])


async def test_hidden_inputs_count_against_the_successor(scene):
    scene.configure()
    scene.traffic(range(150), lambda number: True)
    records = [json.loads(line) for line in scene.log.path.read_text().splitlines()]
    for record in records:
        if record["type"] == "consult" and int(record["input"].split()[1]) % 5 == 4:
            record |= {"input": None, "input_stored": False}
    scene.log.path.write_text("".join(json.dumps(record) + "\n" for record in records))
    scene.successor = harmful
    gate = await scene.gate("--max-harm", 0.3)
    assert (gate["verdict"], "hides 30 inputs" in gate["headline"]) == ("censored", True)


async def test_labels_from_before_a_withdrawal_earn_the_successor_nothing(scene):
    scene.configure()
    scene.traffic(range(100), lambda number: True)
    at = datetime.fromtimestamp(NEW_YEAR_2026 + scene.log.count, UTC)
    entry = Entry(scene.settings.gates_in_force[0], 1, "withdrawn")
    (store := WithdrawalStore([str(scene.log.directory)])).add(entry, Withdrawal(ts=at, harm=None, models=(PIN,)))
    assert not store.replicate()
    scene.traffic(range(100, 200))
    assert ((await scene.gate("--max-harm", 0.3))["verdict"], len(scene.oracle.seen)) == ("cannot_grade", 100)
    assert not await ships_by_hand(scene)
    # Labels that come after the calls were made are carried over too.
    for number in range(100, 200):
        scene.log.outcome(consult_id=scene.ids[number], truth=truth(number))
    assert (await scene.gate("--max-harm", 0.3))["verdict"] == "ship"


async def test_correct_speaks_of_the_answer_that_was_given_then(scene):
    scene.configure()
    scene.traffic(range(150))
    for number, id in scene.ids.items():
        scene.log.outcome(consult_id=id, correct=truth(number) == "other")
    scene.successor = harmful
    assert (await scene.gate("--max-harm", 0.3))["verdict"] != "ship"


async def test_a_successor_that_is_harmful_on_the_newest_consults_does_not_ship(scene):
    scene.traffic(range(400), labelled=lambda _: True)
    await scene.earn_gate("--max-harm", 0.25)
    scene.successor = lambda number: old_model(number) if number < 360 else (OPTIONS[number % 5 < 3], 0.9)
    assert (await scene.gate())["verdict"] == "does_not_help"
