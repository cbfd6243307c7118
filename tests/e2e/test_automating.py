import pytest

from tests.e2e.test_guide import assert_in_order, counters, run_as_written
from tests.support.replayed import Replayed, decide_each, report_truths

GRADE = ("grade", "--max-error", 0.05, "--scalar", "confidence", "--json")


def test_page_runs_from_shadow_to_a_watched_gate_that_acts_alone(processes):
    output = run_as_written("automating.md", processes)
    assert_in_order(["No faults", "Stored", "Acts alone on", "enforce_share", "Stored", "holding"], output)
    shadow, enforced = counters(output)
    assert (shadow, enforced["oracle"] > 100, enforced["person"] > 30) == ({"person": 500}, True, True)


@pytest.mark.parametrize(
    ("name", "who", "right_result"),
    [
        ("yelp_amazon_google.csv", "cheap", (0.974811, 5987, 180)),
        ("yelp_amazon_google.csv", "dear", (0, 10_000, 403)),
        ("rafdb_facepp_microsoft.csv", "cheap", None),
        ("rafdb_facepp_microsoft.csv", "dear", (0.997, 1272, 21)),
    ],
)
async def test_real_verdicts_give_the_right_result_and_hold_on_rows_kept_back(
    start, oracle, cli_beside, name, who, right_result
):
    """A gate is earned on the first rows, and enforced on the rest. All the rows together give the right result."""
    replayed = Replayed(name)
    oracle.behave, question = replayed.verdicts_of(who), replayed.question
    first, kept_back = replayed.rows[: (cut := len(replayed.rows) * 3 // 4)], replayed.rows[cut:]
    sidecar = await start(queue={"mode": "shadow", "gates": None, "question": question})
    await decide_each(sidecar, first)
    await report_truths(sidecar, first)
    earned = (await cli_beside(*GRADE, "--write-gate", "gate.json")).group["gate"]
    assert bool(earned) == bool(right_result)

    if earned:
        sidecar = await start(queue={"gates": {"jev": "gate.json"}, "review_share": 0.1, "question": question})
    replies = await decide_each(sidecar, kept_back, logged_before=0 if earned else cut)
    acted = [reply["answer"] == row["truth"] for reply, row in zip(replies, kept_back, strict=True) if reply["answer"]]
    assert len(acted) / len(kept_back) == pytest.approx(earned["coverage"] if earned else 0, abs=0.03)
    assert acted.count(False) <= 0.05 * len(acted)

    await report_truths(sidecar, kept_back)
    group = (await cli_beside(*GRADE)).group
    gate = group["gate"]
    assert (gate and (gate["threshold"], gate["overrides"], gate["broken"])) == right_result
    assert [each["verdict"] for each in group["configured_gate"]] == ["ship"] * bool(earned)
