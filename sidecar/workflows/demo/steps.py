"""The demo's steps: earn a gate, survive the oracle's failures, and lose the gate; or only log in shadow."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from sidecar.client import AsyncClient
from sidecar.config.settings import Address
from sidecar.core.encodings import pretty
from sidecar.core.intervals import paired_difference
from sidecar.core.labels import Spelling
from sidecar.core.state import State
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.report.page import render_page
from sidecar.evaluation.report.values import build_report
from sidecar.workflows.demo.messages import LANGUAGES, OTHER, DemoMessage, by_stop_words, in_other_languages, two_halves
from sidecar.workflows.demo.oracle import PIN
from sidecar.workflows.demo.walk import COOLDOWN_S, DEADLINE_MS, GATE_FILE, Decided, Walk, expect, reasons, staged
from sidecar.workflows.watch.watcher import Watcher

MAX_HARM = 0.25
#: The loosest limit, which takes the fewest labels.
REVIEW_MAX_HARM = 0.5
#: Few people can tell Czech from Slovak, and a label that is a guess counts against the oracle.
_WIDELY_KNOWN = ("de", "es", "fr", "it", "nl")
_BREAKER = ("closed", "half-open", "open")


async def earn_a_gate(walk: Walk) -> tuple[list[Decided], DemoMessage]:
    """Returns the consults under the gate, which have no outcomes yet, and a message that it fixes."""
    measured, held_back = two_halves()
    walk.say(f"Which language is a message in? The application guesses from stop words; the oracle is {PIN}.")
    total = len(measured) + len(held_back)
    walk.say(f"The text is {total} messages in {len(LANGUAGES)} languages, labelled by WTForms' translators.")

    walk.heading(f"1. Shadow: {len(measured)} consults, then their outcomes")
    shadowed = await walk.decide(measured)
    await walk.report_outcomes(shadowed)
    walk.say(f"The application kept its own answer {sum(result.source == 'own' for _, result in shadowed)} times.")

    walk.heading(f"2. Grade: sidecar grade --max-harm {MAX_HARM} --write-gate {GATE_FILE}")
    for line in await asyncio.to_thread(_grade, walk.stage.directory):
        walk.say(line)

    walk.heading(f"3. Enforce, on the {len(held_back)} messages that were held back")
    walk.stage.enforce()
    enforced = await walk.decide(held_back)
    walk.say(f"{reasons(enforced)}.")
    alone = [by_stop_words(message.text) == message.language for message in held_back]
    helped = [result.answer == message.language for message, result in enforced]
    changes = [after - before for before, after in zip(alone, helped, strict=True)]
    low, high = paired_difference(changes.count(1), changes.count(-1), len(changes))
    walk.say(
        f"Right: {sum(alone) / len(alone):.1%} alone, {sum(helped) / len(helped):.1%} with the gate. "
        f"That is {100 * sum(changes) / len(changes):+.1f} points (95%: {100 * low:+.1f} to {100 * high:+.1f})."
    )
    expect(1 in changes, "the gate to fix an answer")
    fixed = [message for message, change in zip(held_back, changes, strict=True) if change == 1]
    return enforced, next((message for message in fixed if by_stop_words(message.text)), fixed[0])


def _grade(directory: Path) -> list[str]:
    with open_source([str(directory / "consults")], Query()) as source:
        grading = Grading(source.only_group("the demo"), Rule(max_harm=MAX_HARM))
        report = build_report(grading)
    expect(report.gate is not None, f"a gate, but: {report.headline}")
    (directory / GATE_FILE).write_bytes(pretty(report.gate_file()))
    (directory / "report.html").write_text(render_page([(grading, report)], source.summary), "utf-8")
    accuracy = "Right: oracle {oracle:.1%}, stop words {own:.1%}, commonest class {majority:.1%}."
    return [accuracy.format(**report.accuracy), report.headline]


async def survive_failures(walk: Walk, message: DemoMessage) -> None:
    walk.heading(f"4. The oracle hangs (the deadline is {DEADLINE_MS} ms)")
    walk.say(f"Input {message.text!r}; own answer {by_stop_words(message.text)!r}; truth {message.language!r}.")
    walk.stage.oracle.state = "hang"
    for reason in ("timeout", "timeout", "timeout", "circuit_open"):
        await walk.show_consult(message, reason)
    await _show_gauges(walk, pin_retired=0)

    walk.heading("5. The oracle retires the pin")
    walk.stage.oracle.state = "retire"
    await asyncio.sleep(COOLDOWN_S + 0.1)
    await walk.show_consult(message, "pin_retired")
    await _show_gauges(walk, pin_retired=1)
    walk.say("After a minute of this, OraclePinRetired pages someone.")

    walk.heading("6. The oracle heals; a probe notices, with no restart")
    walk.stage.oracle.state = "heal"
    await walk.wait_for_gauge("pin_retired", 0)
    await asyncio.sleep(COOLDOWN_S + 0.1)
    await walk.show_consult(message, "applied")
    await _show_gauges(walk, pin_retired=0)


async def _show_gauges(walk: Walk, *, pin_retired: int) -> None:
    gauges = await walk.gauges()
    breaker = int(gauges["breaker_state"])
    walk.say(
        f"Gauges: pin_retired {gauges['pin_retired']:.0f}, model_drift {gauges['model_drift']:.0f}, "
        f"breaker_state {breaker} ({_BREAKER[breaker]})"
    )
    expect(gauges["pin_retired"] == pin_retired, f"pin_retired to be {pin_retired}")


async def lose_the_gate(walk: Walk, enforced: Sequence[Decided], fixed: DemoMessage) -> None:
    watcher = Watcher(walk.stage.loader.load(), spelling=Spelling(outside=(OTHER,)))

    walk.heading(f"7. Watch, once the outcomes of step 3 are in: sidecar watch --once --outside-label {OTHER}")
    await walk.report_outcomes(enforced)
    await _show_pass(walk, watcher, "holding")

    messages = in_other_languages()
    walk.heading(f"8. Traffic shifts, to all {len(messages)} of WTForms' messages in languages that are not on offer")
    shifted = await walk.decide(messages)
    walk.say(f"{reasons(shifted)}. The oracle is up, but none of its options is right.")
    guessed = [each for each in shifted if each.result.reason == "applied" and not by_stop_words(each.message.text)]
    expect(bool(guessed), "a guess in place of an abstention")
    [(commonest, _)] = Counter(result.answer for _, result in guessed).most_common(1)
    example = next(message.text for message, result in guessed if result.answer == commonest)
    walk.say(f"{len(guessed)} times the application got a wrong answer where it would have abstained.")
    walk.say(f"The commonest was {commonest!r}, as for {example!r}")
    walk.say(f"Their outcomes arrive, each with the truth {OTHER!r}, and the watcher looks again:")
    await walk.report_outcomes(shifted)
    await _show_pass(walk, watcher, "withdrawn")

    walk.heading("9. The sidecar notices, with no restart")
    stored = time.monotonic()
    await walk.wait_for_gauge("gate_withdrawn", 1)
    took_ms = (time.monotonic() - stored) * 1000
    walk.say(f"gate_withdrawn is 1 after {took_ms:.0f} ms, and OracleGateWithdrawn pages someone.")
    again = await walk.decide(messages)
    own = sum(result.source == "own" and result.answer == by_stop_words(message.text) for message, result in again)
    expect(own == len(again), "only own answers")
    walk.say(f"The same messages again: {reasons(again)}. The application kept its own answer {own} times.")
    walk.say(f"The gate's fixes stop too, until a new one is earned on later consults. For {fixed.text!r}:")
    await walk.show_consult(fixed, "unmeasured")


async def _show_pass(walk: Walk, watcher: Watcher, expected: State) -> None:
    done = await asyncio.to_thread(watcher.run_pass)
    expect(not done.errors, f"a pass with no error, but: {'; '.join(done.errors)}")
    (gate,) = done.gates
    walk.say(str(gate))
    expect(gate.state == expected, f"the gate to be {expected}")


def has_shadow_log(directory: Path) -> bool:
    """Whether `log_in_shadow` has run there. The walk leaves its decision enforced."""
    config = directory / "sidecar.toml"
    lines = config.read_text("utf-8", "replace").splitlines() if config.is_file() else []
    return {f'pin = "{PIN}"', 'mode = "shadow"'} <= set(lines) and (directory / "consults").is_dir()


async def log_in_shadow(directory: Path, say: Callable[[str], None]) -> None:
    known = [message for half in two_halves() for message in half if message.language in _WIDELY_KNOWN]
    # Text that is filed under two languages has no one right answer. Some was left in English.
    languages_of = Counter(message.text for message in set(known))
    messages = [message for message in known if languages_of[message.text] == 1]
    say(f"Which language is a message in? The application guesses from stop words; the oracle is {PIN}.")
    async with staged(directory, Address("127.0.0.1", 0)) as stage, AsyncClient(stage.sidecar.url) as client:
        await Walk(stage, client, say, say).decide(messages)
    *names, last = (LANGUAGES[code][0] for code in _WIDELY_KNOWN)
    say(f"The shadow log has {len(messages)} messages in {', '.join(names)} and {last}, and no outcomes.")
