"""The demo's last steps: mirror a successor, give it a gate of its own, and lose no answer when the pin retires."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import aiohttp

from sidecar.client import AsyncClient
from sidecar.config.settings import Address
from sidecar.core.encodings import pretty
from sidecar.core.gate import Gate
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.compare import Change, change
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.report.values import build_report
from sidecar.workflows.demo.messages import LANGUAGES, two_halves
from sidecar.workflows.demo.oracle import NEXT_PIN, PIN
from sidecar.workflows.demo.steps import MAX_HARM
from sidecar.workflows.demo.walk import (
    DECISION,
    GATE_FILE,
    NEXT_GATE_FILE,
    ORACLE,
    SUCCESSOR,
    Walk,
    expect,
    reasons,
    staged,
)


async def outlive_the_pin(earlier: Walk) -> None:
    """With a log of its own, in which the gate has not been withdrawn."""
    (directory := earlier.stage.directory / "successor").mkdir()
    shutil.copy(earlier.stage.directory / GATE_FILE, directory)
    async with staged(directory, Address("127.0.0.1", 0)) as stage, AsyncClient(stage.sidecar.url) as client:
        walk = replace(earlier, stage=stage, client=client)
        await _mirror(walk)
        await _retire(walk)


async def _mirror(walk: Walk) -> None:
    measured, _ = two_halves()
    walk.heading(f"10. Start again from the gate of step 2, and prepare a successor: {NEXT_PIN}")
    walk.stage.enforce("mirror")
    await walk.report_outcomes(await walk.decide(measured))
    walk.say(f"As a mirror, it is also asked about {len(measured)} messages, each after the application has its reply.")
    changed = await asyncio.to_thread(_compare_and_grade, walk.stage.directory)
    walk.say(
        f"sidecar compare needs no labels: it answers {changed.changed} of {changed.cases} cases otherwise than {PIN}"
        f" (95%: {changed.low:.1%} to {changed.high:.1%})."
    )
    walk.stage.enforce("fallback")
    old, new = _gates(walk)
    walk.say(f"On the same outcomes and harm limit it earns its own gate, {new}; the old is {old}.")
    walk.say(f"One command does both: sidecar migrate {DECISION} --to {SUCCESSOR}. Then we make it the fallback.")


def _compare_and_grade(directory: Path) -> Change:
    with open_source([str(directory / "consults")], Query()) as source:
        groups = {group.id.oracle: group for group in source.groups}
        changed = change(groups[ORACLE], groups[SUCCESSOR])
        report = build_report(Grading(groups[SUCCESSOR], Rule(max_harm=MAX_HARM)))
    expect(report.gate is not None, f"a gate for the successor, but: {report.headline}")
    (directory / NEXT_GATE_FILE).write_bytes(pretty(report.gate_file()))
    return changed


def _gates(walk: Walk) -> tuple[Gate, Gate]:
    gates = walk.stage.loader.load().decision(DECISION).question().gates
    return gates[ORACLE], gates[SUCCESSOR]


async def _retire(walk: Walk) -> None:
    (_, held_back), (old, new) = two_halves(), _gates(walk)
    walk.heading(f"11. {PIN} retires again, and this time no answer is lost")
    walk.stage.oracle.state = "retire"
    await walk.report_outcomes(decided := await walk.decide(held_back))
    differing = [result for _, result in decided if result.reason != "agreed"]
    expect({result.reason for result in differing} <= {"applied", "below_threshold"}, "an answer to every consult")
    walk.say(f"The successor answered all {len(decided)} held-back messages: {reasons(decided)}.")

    scored = [(each.source == "oracle", each.suggestion.top_probability) for each in differing if each.suggestion]
    expect(all(overrode == new.is_cleared_by(score) for overrode, score in scored), "overrides under its own gate")
    otherwise = sum(overrode != old.is_cleared_by(score) for overrode, score in scored)
    walk.say(
        f"It overrode only under its own gate. The old threshold would have decided {otherwise} of them otherwise."
    )

    body = {"state": "Guten Morgen", "questions": {"q": {"type": "choice", "criteria": dict.fromkeys(LANGUAGES)}}}
    async with aiohttp.request("POST", f"{walk.stage.sidecar.url}/proxy/{ORACLE}/v1/systemone", json=body) as reply:
        expect(reply.ok and (await reply.json())["model"] == NEXT_PIN, "the successor to answer a drop-in call")
    walk.say("A vendor's SDK, with only its base URL changed, gets the successor's answer too.")
    await walk.wait_for_gauge("pin_retired", 1)
    walk.say("OraclePinRetired still pages someone, and says that a fallback covers for it.")
