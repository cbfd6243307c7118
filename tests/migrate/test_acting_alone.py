import pytest

from tests.migrate.conftest import GRADER, harmful, old_model


async def earn_gate(scene):
    await scene.earn_gate("--max-error", 0.1, enforce_share=0.9)


@pytest.mark.slow
async def test_successor_acts_alone_under_the_same_limit_with_thresholds_of_its_own(scene):
    scene.traffic(range(120))
    await scene.label("review", "--decision", "queue", "--grader", GRADER, "--max-error", 0.1, rows=100)
    await earn_gate(scene)
    scene.successor = lambda number: (old_model(number)[0], 0.7)
    gate = await scene.gate()
    assert (gate["verdict"], gate["max_error"], gate["max_harm"], gate["review"]) == ("ship", 0.1, None, None)
    assert (gate["old"]["coverage"], gate["new"]["coverage"], gate["new"]["gain"]) == (1, 1, None)
    written = scene.read(gate["gate_file"])
    assert (written["rule"], written["max_error"], written["threshold"]) == ("max_error", 0.1, 0.7)
    said = (await scene.migrate("--yes")).out
    assert ("Acts alone on" in said, "points" in said) == (True, False)


async def test_successor_that_is_wrong_too_often_gets_no_gate_and_no_other_limit(scene):
    scene.traffic(range(120), labelled=lambda number: True)
    await earn_gate(scene)
    scene.successor = harmful
    gate = await scene.gate()
    assert (gate["verdict"], gate["gate_file"]) == ("does_not_help", None)
    refused = await scene.migrate("--yes", "--max-harm", 0.5)
    assert (refused.code, "keeps its --max-error" in refused.err) == (2, True)
