"""Whether the application still consults the sidecar, and the sidecar its oracles."""

import shlex
from collections.abc import Iterator

from sidecar.config.loader import KILL_SWITCH
from sidecar.config.settings import Settings
from sidecar.core.reasons import Reason
from sidecar.core.text import count_of
from sidecar.workflows.status.legs import Legs, is_skipped
from sidecar.workflows.status.report import Attention, Escalation
from sidecar.workflows.status.words import when
from sidecar.workflows.watch.index import LegKind

_DAY_S = 86400
#: OracleDecisionSilent: quiet for two hours that were busy yesterday, or for a day after a busy week. In consults.
QUIET_S, BUSY_YESTERDAY, BUSY_WEEK = 7200, 20, 7 * 5
#: The consults this close to the newest show how the sidecars are set now.
LATELY_S = 300


def no_consults(newest_record: float | None, sources: str, since: float) -> Attention:
    next = "check that the sidecar is running, that the application calls it, and that this is the log that it writes"
    if newest_record is None:
        return Attention(f"There is no record in {sources}, so nothing is known.", f"{next}.")
    what = f"There is no consult in {sources} since {when(since)}. Its newest record is of {when(newest_record)}."
    return Attention(what, f"{next}. If a pause is usual, look further back with --since.")


def kill_switch(consults: Legs) -> Iterator[Attention]:
    counts = consults.latest(LATELY_S).counts()
    if stopped := sum(count for leg, count in counts.items() if _is_switched_off(leg)):
        yield Attention(
            f"The kill switch is on: {stopped:,} of the last {count_of(counts.total(), 'consult')} asked no oracle.",
            f"once its reason has passed, restart each sidecar without {KILL_SWITCH}=1.",
        )


def gone_silent(consults: Legs, settings: Settings, known_until: float) -> Iterator[Attention]:
    """By decision, and on the drop-in route by oracle. One that is off or gone is meant to be silent."""
    wanted = consults.where(lambda leg: not is_skipped(leg) or _is_switched_off(leg))
    for decision, oracle in dict.fromkeys(
        (leg.decision, None if leg.decision else leg.oracle) for leg in wanted.present()
    ):
        if decision:
            configured = settings.decisions.get(decision)
            is_expected = configured is not None and configured.mode != "off"
            legs, who, flags = wanted.where(decision=decision), f"Decision {decision}", ["--decision", decision]
        else:
            is_expected = oracle in settings.oracles
            legs, who, flags = wanted.where(decision=None, oracle=oracle), f"Oracle {oracle}", ["--oracle", str(oracle)]
        if (is_expected or not settings.oracles) and _is_silent(legs, known_until):
            yield Attention(
                f"{who} used to be consulted, and has not been since {when(legs.newest or 0)}.",
                "check that the application still calls the sidecar."
                f" `sidecar log {shlex.join(flags)} --since 1d` shows any consults that were skipped.",
            )


def escalations(consults: Legs, settings: Settings) -> Iterator[Escalation]:
    """In shadow all oracles are asked at once, and a consult that is shed on arrival names them all."""
    in_turn = consults.where(lambda leg: leg.mode != "shadow" and not is_skipped(leg))
    in_turn = in_turn.where(lambda leg: leg.calls or leg.reason != Reason.SHED)
    for name, decision in settings.decisions.items():
        if decision.escalate == "unsure":
            # Until the first oracle was put in front, a later one may have been the first.
            since = in_turn.where(decision=name, oracle=decision.oracles[0]).oldest
            legs = in_turn.where(decision=name).between(since or 0)
            first, *later = (legs.where(oracle=each).counts().total() for each in decision.oracles)
            yield from (
                Escalation(name, oracle, first, n)
                for oracle, n in zip(decision.oracles[1:], later, strict=True)
                if first
            )


def _is_switched_off(leg: LegKind) -> bool:
    return leg.reason == Reason.DISABLED and leg.mode != "off"


def _is_silent(legs: Legs, now: float) -> bool:
    quiet_s, yesterday = now - (legs.newest or 0), now - _DAY_S
    if quiet_s > QUIET_S and legs.between(yesterday - QUIET_S, yesterday).number_at_least(BUSY_YESTERDAY):
        return True
    return quiet_s > _DAY_S and legs.between(yesterday - 7 * _DAY_S).number_at_least(BUSY_WEEK)
