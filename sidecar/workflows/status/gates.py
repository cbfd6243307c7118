"""What about the gates needs a person: their states, and whether anything guards them."""

import shlex
from collections.abc import Iterator

from sidecar.config.settings import Settings
from sidecar.core.question import subject
from sidecar.core.reasons import Reason
from sidecar.core.text import count_of
from sidecar.workflows.cures import harm_listing
from sidecar.workflows.status.legs import Legs
from sidecar.workflows.status.report import Attention
from sidecar.workflows.status.traffic import LATELY_S
from sidecar.workflows.status.words import when
from sidecar.workflows.watch.report import GateReport

#: OracleWatcherStopped, with its wait.
WATCHER_STOPPED_S = 600 + 300


def about_gate(gate: GateReport, settings: Settings) -> Iterator[Attention]:
    name = f"The gate of {gate.subject} (oracle {gate.oracle})"
    if not gate.is_stored:
        yield Attention(
            f"{name} is {gate.verdict}. Sidecars may still be applying it.",
            "if your watcher has --map-label or --outside-label, look again with the same. Otherwise withdraw it now"
            ' with `sidecar watch --once`, and if that fails, set the decision\'s mode = "shadow".',
        )
    elif gate.next:
        yield Attention(f"{name} {'was' if gate.withdrawal else 'is'} {gate.verdict}.", gate.next)
    elif harm := gate.harm_without_pending:
        missing = "find out why mirrored calls get no answer" if gate.agree_with else "report the missing outcomes"
        yield Attention(
            f"{name} would have been withdrawn on the cases that have an outcome: {harm}."
            f" It stands only because {count_of(gate.pending, 'case')} with no outcome count in its favour.",
            f"look at {harm_listing(settings, gate.name)}, and {missing}."
            ' If the harm is real, set the decision\'s mode = "shadow" meanwhile.',
        )
    if gate.outcomes_without_question:
        yield Attention(
            f"{name} cannot count {gate.ignored_outcomes}, so harm may not show.",
            f'report them again with question="{gate.question}" if they are about it, and name the question in every'
            f" outcome. The decision has: {', '.join(settings.decisions[gate.decision].questions)}.",
        )
    if gate.is_stored and gate.applied_while_withdrawn:
        yield Attention(
            f"{name} was still applied {count_of(gate.applied_while_withdrawn, 'time')} after its withdrawal.",
            'set the decision\'s mode = "shadow", and find the replica: docs/runbook.md#oraclegatestillapplied.',
        )
    if gate.applied_by_other_gates:
        last = count_of(gate.applied_by_other_gates, gate.words.fired)
        yield Attention(
            f"{name} is not the one in use: another made the last {last}.",
            "give the sidecars, the watcher and this command the same configuration and gate file.",
        )
    if gate.out_of_band and gate.band and gate.override_rate is not None:
        expected = f"{gate.band[0]:.1%} to {gate.band[1]:.1%}"
        verb, changed = ("fires on", "its scores") if gate.rule else ("overrides", "the application's own answers")
        yield Attention(
            f"{name} {verb} {gate.override_rate:.1%} of consults, where {expected} was expected.",
            f"look for a change in the inputs or {changed} with"
            f" `sidecar log {shlex.join(settings.question_of(gate.name).flags)} --reason applied --since 1d`.",
        )


def no_watcher(last_seen: float | None, now: float) -> Iterator[Attention]:
    if last_seen is None or now - last_seen > WATCHER_STOPPED_S:
        sign = (
            f"No watcher has run on this log since {when(last_seen)}" if last_seen else "No watcher has run on this log"
        )
        yield Attention(
            f"{sign}, so nothing would withdraw a gate that does harm.",
            "keep `sidecar watch` running, or run it with --once every five minutes.",
        )


def unknown_gates(consults: Legs, settings: Settings) -> Iterator[Attention]:
    """Those that the log shows in force, and the configuration does not."""
    known = {(*name[:2], settings.question_of(name).name) for name in settings.gates_in_force}
    # An oracle that a gate was measured against needs none of its own.
    known |= {
        (each.decision, oracle, each.name)
        for each in settings.questions
        for oracle in each.references
        if settings.decisions[each.decision].mode == "enforce"
    }
    enforced = consults.where(mode="enforce").where(
        lambda leg: leg.reason == Reason.APPLIED if settings.oracles else leg.question is None
    )
    unknown = enforced.where(lambda leg: (leg.decision, leg.oracle, leg.question) not in known)
    for decision, question in dict.fromkeys((leg.decision, leg.question) for leg in unknown.present()):
        lately = consults.where(decision=decision).latest(LATELY_S)
        if newest := unknown.where(decision=decision, question=question).between(lately.start).newest:
            lacks = "this configuration has no such gate in force" if settings.oracles else "there is no configuration"
            yield Attention(
                f"Decision {subject(str(decision), question)} could override answers as of {when(newest)}, but {lacks},"
                " so nothing is known of its harm.",
                "name the sidecars' configuration with --config. If you just changed it, check that they reloaded.",
            )
