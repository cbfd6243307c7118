"""Sending recorded inputs through a live oracle into a log, in shadow mode, so that it can be graded."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, OracleSettings, Settings
from sidecar.core.consult import Consult
from sidecar.core.errors import BadInput
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
from sidecar.core.records import consult_line, outcome_lines
from sidecar.runtime.oracles.oracle import build_oracles, live_transports
from sidecar.runtime.pipeline import Pipeline
from sidecar.store import segments
from sidecar.store.reading import logged_consults
from sidecar.store.writer import LogWriter
from sidecar.workflows.batch import Input, Pace

#: Going on would only repeat the failure.
LASTING_FAILURES = frozenset({Reason.UNCONFIGURED, Reason.CIRCUIT_OPEN, Reason.AUTH, Reason.QUOTA, Reason.PIN_RETIRED})

_LEAST_RETRIES = 2


def for_batch(oracle: OracleSettings, pin: str | None, pace: Pace) -> OracleSettings:
    """The oracle as a batch job uses it, on another pin if one is given. Nobody waits, so it never hedges."""
    if pin and pin != oracle.pin:
        oracle = replace(oracle, pin=pin, resolves_to=())
    return replace(
        oracle,
        retries=max(oracle.retries, _LEAST_RETRIES),
        max_in_flight=pace.concurrency,
        hedge_ms="off",
        rations_retries=False,
    )


def still_to_do(
    recorded: Sequence[Input], directory: Path, decision: DecisionSettings, oracle: OracleSettings, *, at_new_url: bool
) -> list[Input]:
    """The log itself is the record of progress: a row is done once this model has had this question about it."""
    wanted, done = decision.question().measurement_key(oracle), set()
    for consult in logged_consults(segments.find(directory) if directory.exists() else [], decision.name):
        for leg in consult.legs:
            asked = (
                MeasurementKey(
                    leg.oracle, decision.name, None, leg.requested_model, q.fingerprint, None, leg.endpoint or None
                )
                for q in leg.questions
            )
            if consult.reason in FAILURES or all(map(wanted.difference, asked)):
                continue
            if at_new_url and leg.model_assumed and leg.host != oracle.host:
                raise BadInput(
                    f"{directory} holds answers that were credited to {oracle.model} and came from "
                    f"{leg.host or 'an unknown address'}, and grading could not tell them from those of --url; "
                    "give another --out, or another --pin"
                )
            done.add(consult.backfill_of)
    return [each for each in recorded if each.id not in done]


@dataclass
class Backfill:
    settings: Settings
    decision: DecisionSettings
    oracle: OracleSettings
    writer: LogWriter
    pace: Pace
    #: For rows that have a truth and name no grader.
    grader: str | None = None
    reasons: Counter[Reason] = field(default_factory=Counter)
    last_failure: str | None = None

    async def run(self, recorded: Sequence[Input], advance: Callable[[], None]) -> None:
        oracle, by_id = self.oracle, {each.id: each for each in recorded}
        ungated = {id: replace(question, gates={}) for id, question in self.decision.questions.items()}
        decision = replace(
            self.decision, mode="shadow", oracles=(oracle.name,), questions=ungated, deadline_ms=oracle.deadline_ms
        )
        settings = replace(self.settings, oracles={oracle.name: oracle}, decisions={decision.name: decision})

        def record(consult: Consult) -> None:
            self._record(consult, by_id[consult.backfill_of or ""])
            advance()

        async with live_transports() as transports:
            oracles = build_oracles(settings, transports)

            async def send(each: Input) -> None:
                pipeline = Pipeline(settings, oracles, [record])
                await pipeline.consult(each.request(decision))
                await pipeline.drain()

            await self.pace.run(recorded, send)

    def _record(self, consult: Consult, each: Input) -> None:
        """A consult and its outcome are one write, so that an interruption cannot part them."""
        lines = consult_line(consult, self.settings.log.privacy)
        if consult.reason in FAILURES:
            if consult.reason is not Reason.CIRCUIT_OPEN:
                self.last_failure = f"{consult.reason}: {consult.legs[-1].detail}"
        elif each.outcome:
            grader = each.outcome.grader or self.grader or ""
            outcome = replace(each.outcome, consult_id=consult.id, grader=grader)
            lines += outcome_lines([outcome], time.time())
        if self.writer.append(lines):
            self.reasons[consult.reason] += 1
        else:
            self.last_failure = f"cannot write to {self.writer.directory}"
            self.pace.stop()
        if consult.reason in LASTING_FAILURES:
            self.pace.stop()
