"""What `sidecar doctor` reads from the last day of the log: how soon a guard would act, latencies and usage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from sidecar.config.cascade import deadline_for
from sidecar.config.findings import Finding
from sidecar.config.settings import DecisionSettings, QuestionSettings, Settings
from sidecar.core import guard
from sidecar.core.answer import OracleAnswer
from sidecar.core.case import Case, are_new
from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput
from sidecar.core.reasons import Reason
from sidecar.core.records import ConsultRecord
from sidecar.core.text import count_of
from sidecar.store import segments
from sidecar.store.reading import consults_since

_TOO_MANY_DAYS = 30
_NOTABLY_LATE = 0.01
#: Below this limit the run is as good as inversely proportional to it, and slow to work out.
_SMALL_LIMIT = 0.005


def examine_recent(settings: Settings, now: datetime) -> Iterator[Finding]:
    gated = [(q, name) for q in settings.questions for name, gate in q.gates.items() if gate.ignores_own_answer]
    metered = {name for name, oracle in settings.oracles.items() if oracle.price and oracle.price.counts_tokens}
    escalating = {name: each for name, each in settings.decisions.items() if each.escalate == "unsure"}
    if not (gated or metered or escalating):
        return
    waits = defaultdict[tuple[str, str], list[float]](list)
    cases: list[list[Case]] = [[] for _ in gated]
    replies = Counter[tuple[str, bool]]()
    try:
        paths = segments.find(settings.log.directory) if settings.log.directory.is_dir() else []
        for consult in consults_since(paths, now - timedelta(days=1)):
            answered = (leg for leg in consult.legs if any(q.oracle_answer is not None for q in leg.questions))
            replies.update((leg.oracle, leg.usage is not None) for leg in answered)
            if decision := escalating.get(consult.decision or ""):
                for oracle, ms in _waits_for_later_oracles(consult, decision, settings):
                    waits[decision.name, oracle].append(ms)
            for (question, oracle), its in zip(gated, cases, strict=True):
                if _could_be_judged(consult, question, oracle):
                    its.append(consult.case(question.id))
    except (BadInput, OSError) as error:
        yield Finding("warning", f"log.dir: today's traffic cannot be read: {error}")
        return
    for name in sorted(metered):
        if lacking := replies[name, False]:
            yield unmetered(name, f"{lacking:,} of its {lacking + replies[name, True]:,} replies in the last day")
    for (question, oracle), its in zip(gated, cases, strict=True):
        yield _time_to_withdrawal(settings, question, oracle, sum(are_new(its)))
    for decision in escalating.values():
        for oracle in decision.oracles[1:]:
            if why := _why_too_little_time(decision, oracle, settings, sorted(waits[decision.name, oracle])):
                yield Finding("warning", f"decision {decision.name}, oracle {oracle}: {why}")


def _waits_for_later_oracles(
    consult: ConsultRecord, decision: DecisionSettings, settings: Settings
) -> Iterator[tuple[str, float]]:
    """Until each one's answer, if all are asked in turn. One that timed out would take all of its own deadline."""
    waited = 0.0
    for name in decision.oracles:
        if not (legs := [leg for leg in consult.legs if leg.oracle == name]):
            return
        most, timed_out = settings.oracles[name].deadline_ms, any(leg.reason == Reason.TIMEOUT for leg in legs)
        waited += most if timed_out else min(max(leg.elapsed_ms for leg in legs), most)
        # In shadow it had all of the time, so a failure there is its own.
        is_cut_short = timed_out and consult.mode != "shadow"
        has_answer = any(each.oracle_answer is not None for leg in legs for each in leg.questions)
        if name != decision.oracles[0] and (has_answer or is_cut_short):
            yield name, waited


def _why_too_little_time(decision: DecisionSettings, oracle: str, settings: Settings, waits: list[float]) -> str | None:
    """`waits` are in ascending order."""
    earlier, deadline = decision.oracles[: decision.oracles.index(oracle)], decision.deadline_ms
    if waits:
        if (needed := waits[-1 - int(_NOTABLY_LATE * len(waits))]) <= deadline:
            return None
        late = f"{sum(each > deadline for each in waits):,} of {len(waits):,} consults in log.dir's last day"
        return (
            f"after {' and '.join(earlier)}, its answer would miss the decision's {deadline:g} ms on {late}, and such "
            f"an escalation times out; set deadline_ms = {deadline_for(needed)}"
        )
    before, own = sum(settings.oracles[name].deadline_ms for name in earlier), settings.oracles[oracle].deadline_ms
    if before + own <= deadline:
        return None
    return (
        f"{' and '.join(earlier)} may leave it only {max(deadline - before, 0):g} of the decision's {deadline:g} ms, "
        f"and log.dir's last day has no latencies; set deadline_ms = {before + own:g}, or lower the oracles' own"
    )


def unmetered(oracle: str, replies: str) -> Finding:
    effect = "so its tokens count as free; if it never reports any, set price.call"
    return Finding("warning", f"oracle {oracle}: it has a price for tokens, but {replies} reported no usage, {effect}")


def _could_be_judged(consult: ConsultRecord, question: QuestionSettings, oracle: str) -> bool:
    """A gate that acts alone is judged where it fires, and one on agreement on all that reaches it."""
    if consult.decision != question.decision or consult.type != "consult" or consult.backfill_of:
        return False
    asked = {
        leg.oracle: each
        for leg in consult.legs
        for each in leg.questions
        if (each.id or question.decision) == question.id
    }

    def fires(name: str) -> bool:
        if (said := asked.get(name)) is None or said.oracle_answer is None:
            return False
        answer = OracleAnswer(said.oracle_answer, said.top_probability, said.margin, said.confidence, None)
        return question.gates[name].fires(answer)

    if oracle not in asked or any(map(fires, question.gates_before(oracle))):
        return False
    return bool(question.gates[oracle].agree_with) or fires(oracle)


def _time_to_withdrawal(settings: Settings, question: QuestionSettings, oracle: str, cases: int) -> Finding:
    decision, gate = settings.decisions[question.decision], question.gates[oracle]
    enforced, mirror = decision.enforce_share, settings.oracles[oracle].mirror
    if gate.agree_with:
        what, cure, wait = "disagreement", f"raise the share of its mirror to {gate.agree_with.oracle}", ""
        share = enforced * mirror.share if mirror and mirror.oracle == gate.agree_with.oracle else 0
    else:
        what, cure, wait = "error", "lower enforce_share, or raise review_share", ", plus the wait for outcomes"
        share = 1 - enforced + enforced * decision.review_share
    where, limit = f"{question}, oracle {oracle}", gate.harm_limit
    if not share:
        return Finding("warning", f"{where}: nothing would judge this gate, so it cannot be enforced; {cure}")
    needed = judged_until_withdrawn(limit)
    takes = (
        f"{where}: if its {what} were {200 * limit:g}%, twice the limit, it would take about {needed:,.0f} judged "
        "cases to withdraw the gate"
    )
    if not cases:
        return Finding("warning", f"{takes}. log.dir has no such case from the last day, so how long is not known")
    days = needed / (daily := cases * share)
    lasts = count_of(round(days), "day") if days >= 2 else count_of(max(round(24 * days), 1), "hour")
    text = f"{takes}. That is {lasts}{wait}: {daily:,.{int(daily < 10)}f} a day are judged, going by log.dir's last day"
    return Finding("warning", f"{text}; {cure}") if days > _TOO_MANY_DAYS else Finding("ok", text)


def judged_until_withdrawn(limit: float) -> float:
    """The guard's mean run at twice the limit: the mean length of a run from S = 1, over its chance of an alarm."""
    share = max(limit, _SMALL_LIMIT)
    harm, fix = (guard.step(effect, share) for effect in (Effect.HARMFUL, Effect.BENEFICIAL))
    # By how many of its cases did harm: the chance that the run is still going.
    going, length, alarms, cases = {0: 1.0}, 0.0, 0.0, 0
    while (left := sum(going.values())) > 1e-7:
        length, cases, after = length + left, cases + 1, defaultdict[int, float](float)
        for harmed, chance in _after_one_more(going.items(), 2 * share):
            if guard.is_alarming(level := harmed * harm + (cases - harmed) * fix):
                alarms += chance
            elif level > 0:
                after[harmed] += chance
        going = after
    return length / alarms * share / limit


def _after_one_more(going: Iterable[tuple[int, float]], harm: float) -> Iterator[tuple[int, float]]:
    for harmed, chance in going:
        yield from ((harmed + 1, chance * harm), (harmed, chance * (1 - harm)))
