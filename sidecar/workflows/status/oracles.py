"""Each oracle's figures, and what about it needs a person. The limits are those of the alerts."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate

from sidecar.config.settings import Settings
from sidecar.core.reasons import Reason
from sidecar.core.text import count_of
from sidecar.evaluation.tables.shape import parse_time
from sidecar.runtime.oracles.health import NOTICE_MEMORY_S
from sidecar.workflows.cures import new_pin_cure
from sidecar.workflows.status.legs import Legs, is_failure, is_skipped, was_served
from sidecar.workflows.status.report import Attention, OracleReport
from sidecar.workflows.status.words import FAILURES, when
from sidecar.workflows.watch.index import LATENCY_STEP, LegKind

#: OracleFailingOpen and OracleDegraded: the share that may fail over so many seconds, and the fewest that count.
OUTAGE_SHARE, OUTAGE_S = 0.25, 300
DEGRADED_SHARE, DEGRADED_S, RECOVERED_S = 0.05, 3600, 1200
FEWEST_FAILURES = 3
#: OracleMirrorFailing.
MIRROR_SHARE, MIRROR_S = 0.25, 3600
#: OracleModelDrift.
DRIFT_SHARE, DRIFT_S = 0.25, 600
#: OraclePinRetiringSoon.
RETIRING_S = 30 * 86400

_KEY_FAULTS = (Reason.UNCONFIGURED, Reason.AUTH, Reason.QUOTA)


class OracleStatus:
    def __init__(self, name: str, legs: Legs, settings: Settings, since: float, now: float) -> None:
        self.name, self._since, self._now = name, since, now
        # The log may have oracles that the configuration lacks.
        self._settings = oracle = settings.oracles.get(name)
        self._new_pin = partial(new_pin_cure, settings, name)
        self._pin = oracle.pin if oracle else None
        self._expected_models = settings.expected_models(oracle) if oracle else ()
        self._all = legs.where(oracle=name, question=None)
        self._questions = legs.where(lambda leg: leg.question, oracle=name, origin="application").between(since)
        # A backfill may well ask another model, with another key.
        self._live = self._all.where(lambda leg: leg.origin != "backfill")
        self._of_pin = self._live.where(lambda leg: not oracle or oracle.is_pin(leg.requested_model))

    def report(self) -> OracleReport:
        counts = self._all.between(self._since).counts()
        consults = Counter({leg: count for leg, count in counts.items() if leg.origin == "application"})
        mirrored = Counter({leg: count for leg, count in counts.items() if leg.origin == "mirror"})
        replies = self._of_pin.where(lambda leg: leg.model).present()
        spent = self._all.between(self._since).cost or (0.0 if self._settings and self._settings.price else None)
        return OracleReport(
            name=self.name,
            consults=consults.total(),
            skipped=sum(count for leg, count in consults.items() if is_skipped(leg)),
            failures=dict(_failures(consults).most_common()),
            mirrored=mirrored.total(),
            mirror_failures=dict(_failures(mirrored).most_common()),
            calls=sum(leg.calls * count for leg, count in counts.items()),
            median_ms=_latency(consults or mirrored, 0.5),
            p99_ms=_latency(consults or mirrored, 0.99),
            model=replies[-1].model if replies else None,
            retires_at=self._retires_at(),
            spent=spent and float(f"{spent:.12g}"),
        )

    def attention(self, *, is_capped: bool) -> list[Attention]:
        """A refusal explains the failures that follow from it, and so does a budget that is reported already."""
        if is_capped:
            self._live = self._live.where(lambda leg: leg.reason != Reason.OVER_BUDGET)
        refusals = [*self._retired(), *self._key_refused()]
        failures = refusals or [*self._failing()] or [*self._failing_questions(), *self._failing_mirror()]
        return [*failures, *self._other_model(), *(() if refusals else self._retiring())]

    def _retired(self) -> Iterator[Attention]:
        """An open breaker stops the errors, so a pin is retired until it answers again. Callers may just move on."""
        legs = self._of_pin if self._pin else self._of_pin.between(self._since)
        for model in dict.fromkeys(leg.requested_model for leg in legs.where(reason=Reason.PIN_RETIRED).present()):
            refusals = _unanswered(legs.where(requested_model=model)).where(reason=Reason.PIN_RETIRED)
            if not (began := refusals.oldest):
                continue
            what = f"Oracle {self.name} has not served the model {model or 'that is asked for'} since {when(began)}."
            if self._pin:
                move = self._new_pin(is_retired=True)
                yield Attention(what, f"confirm it with `sidecar doctor --live`. If it is gone, {move}")
            elif (refusals.newest or 0) >= legs.latest(DEGRADED_S).start:
                yield Attention(
                    what,
                    f"make the callers ask for another. {self._log('--reason', Reason.PIN_RETIRED)} lists their calls.",
                )

    def _key_refused(self) -> Iterator[Attention]:
        """Callers' own keys may be refused one by one, which shows as failures."""
        if self._settings and self._settings.holds_key:
            refusals = _unanswered(self._live).where(lambda leg: leg.reason in _KEY_FAULTS)
            if began := refusals.oldest:
                why, cure = FAILURES[refusals.present()[-1].reason]
                what = f"Oracle {self.name} has given no answer since {when(began)}: {why}."
                yield Attention(what, f"{cure}. Then confirm it with `sidecar doctor --live`.")

    def _failing(self) -> Iterator[Attention]:
        asked = self._live.between(self._since).where(lambda leg: leg.origin == "application" and not is_skipped(leg))
        if failing := _failing_stretch(asked):
            counts = failing.counts()
            failed, began = _failures(counts), failing.oldest or 0
            share = f"{failed.total():,} of {count_of(counts.total(), 'consult')} since {when(began)}"
            what = f"Oracle {self.name} gave no answer to {share}"
        else:
            # Without consults, probes are all that there is to go by.
            probes = _unanswered(self._live).between(self._since).where(_shows_a_fault, origin="probe")
            if (failed := _failures(probes.counts())).total() < FEWEST_FAILURES:
                return
            what = f"Oracle {self.name} has answered none of the sidecar's checks since {when(probes.oldest or 0)}"
        yield self._because(what, failed)

    def _failing_questions(self) -> Iterator[Attention]:
        """Those that are still asked, and fail in consults in which the oracle answers others."""
        for decision in dict.fromkeys(leg.decision for leg in self._questions.present()):
            of_decision, shares, failed = self._questions.where(decision=decision), dict[str, str](), Counter[str]()
            for question in sorted({str(leg.question) for leg in of_decision.latest(OUTAGE_S).present()}):
                if failing := _failing_stretch(of_decision.where(question=question)):
                    failed += (its_own := _failures(counts := failing.counts()))
                    shares[question] = f"{question} in {its_own.total():,} of {count_of(counts.total(), 'consult')}"
            if shares:
                what = f"Oracle {self.name} answers some questions of decision {decision}, but gave no answer to"
                flags = "--decision", str(decision), "--question", next(iter(shares))
                yield self._because(f"{what} {', '.join(shares.values())}", failed, *flags)

    def _failing_mirror(self) -> Iterator[Attention]:
        lately = self._live.between(self._since).where(origin="mirror").latest(MIRROR_S)
        if _fails(lately, MIRROR_SHARE) and lately.latest(RECOVERED_S).where(is_failure).newest:
            failed = _failures(counts := lately.counts())
            share = f"{failed.total():,} of {count_of(counts.total(), 'consult')} mirrored to it"
            what = f"Oracle {self.name} gave no answer to {share} since {when(lately.oldest or 0)}"
            yield self._because(what, failed, "--type", "mirror")

    def _because(self, what: str, failed: Counter[str], *flags: str) -> Attention:
        # An open breaker only follows from the others.
        reason = max(failed, key=lambda reason: (reason != Reason.CIRCUIT_OPEN, failed[reason]))
        why, cure = FAILURES.get(reason, (reason, "read the details"))
        log = self._log(*flags or ("--reason", reason))
        return Attention(
            f"{what}{', mostly' * (len(failed) > 1)} because {why}.",
            f"{cure}. {log} has the details.",
        )

    def _other_model(self) -> Iterator[Attention]:
        replies = self._of_pin.where(lambda leg: leg.model and not leg.model_assumed)
        if expected := self._expected_models:
            counts = replies.latest(DRIFT_S).counts()
            others = {leg: count for leg, count in counts.items() if leg.model not in expected}
            if sum(others.values()) > DRIFT_SHARE * counts.total():
                models = ", ".join(sorted({str(leg.model) for leg in others}))
                yield Attention(
                    f"Oracle {self.name} answers from the model {models}, not {' or '.join(expected)}.",
                    f"if that is the same model under another name, add it to resolves_to."
                    f" If not, {self._new_pin(is_retired=True)}",
                )
            return
        for asked in dict.fromkeys(leg.requested_model for leg in replies.between(self._since).present()):
            yield from self._changed_model(replies.where(requested_model=asked))

    def _changed_model(self, replies: Legs) -> Iterator[Attention]:
        """With no model to expect, it is news when another one begins to answer to the same name."""
        model = replies.present()[-1].model
        began = replies.where(model=model).oldest or 0
        if began >= self._since and (
            before := replies.between(0, began).where(lambda leg: leg.model != model).present()
        ):
            yield Attention(
                f"Oracle {self.name} changed its model from {before[-1].model} to {model} at {when(began)}.",
                "check that its answers still suit you, and ask for an exact model: docs/comparing.md.",
            )

    def _retiring(self) -> Iterator[Attention]:
        if (date := self._retires_at()) and date.timestamp() < self._now + RETIRING_S:
            model = f"the model {self._pin}" if self._pin else "a model that is in use"
            what = f"Oracle {self.name} is due to retire {model} on {date:%Y-%m-%d}."
            yield Attention(what, self._new_pin(is_retired=False))

    def _retires_at(self) -> datetime | None:
        configured = self._settings.retires_at if self._settings else None
        dates = [datetime.fromtimestamp(configured, UTC)] if configured else []
        for leg in self._of_pin.latest(NOTICE_MEMORY_S).present():
            with suppress(ValueError):
                dates.append(parse_time(leg.retires_at or ""))
        return min(dates, default=None)

    def _log(self, *flags: str) -> str:
        since = f"{datetime.fromtimestamp(self._since, UTC):%Y-%m-%dT%H:%M}"
        words = ["--oracle", self.name, *flags, "--since", since, "--json"]
        return f"`sidecar log {shlex.join(words)}`"


def _unanswered(legs: Legs) -> Legs:
    """Those after the last that a model took."""
    return legs.between((legs.where(was_served).newest or 0) + 1e-6)


def _shows_a_fault(probe: LegKind) -> bool:
    """Some oracles make nothing of a probe's question, and a shutdown cuts one short."""
    return probe.reason not in (Reason.MALFORMED, Reason.BAD_REQUEST, Reason.SHED, *_KEY_FAULTS)


def _failing_stretch(asked: Legs) -> Legs | None:
    """The latest consults, if too many of them fail. An outage that is over needs nobody."""
    if _fails(outage := asked.latest(OUTAGE_S), OUTAGE_SHARE):
        return outage
    # With fewer consults than this, a stretch can neither show that share nor rule it out.
    enough = round(FEWEST_FAILURES / DEGRADED_SHARE)
    if (lately := asked.latest(RECOVERED_S)).number_at_least(enough) and not _fails(lately, DEGRADED_SHARE):
        return None
    stretch = hour if (hour := asked.latest(DEGRADED_S)).number_at_least(enough) else asked
    has_no_answer = stretch.newest and not stretch.where(lambda leg: not is_failure(leg)).newest
    return stretch if has_no_answer or _fails(stretch, DEGRADED_SHARE) else None


def _fails(legs: Legs, share: float) -> bool:
    failed = _failures(counts := legs.counts()).total()
    return failed >= FEWEST_FAILURES and failed > share * counts.total()


def _failures(counts: Counter[LegKind]) -> Counter[str]:
    failed = Counter[str]()
    for leg in filter(is_failure, counts):
        failed[leg.reason] += counts[leg]
    return failed


def _latency(counts: Counter[LegKind], quantile: float) -> float | None:
    steps = sorted((leg.latency, count) for leg, count in counts.items() if leg.calls)
    reached = list(accumulate(count for _, count in steps))
    found = (step for (step, _), count in zip(steps, reached, strict=True) if count >= quantile * reached[-1])
    return next((float(f"{LATENCY_STEP**step:.2g}") for step in found), None)
