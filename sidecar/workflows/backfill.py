"""Sending recorded inputs through a live oracle into a log, in shadow mode, so that it can be graded."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.config.settings import DecisionSettings, OracleSettings, Settings
from sidecar.core.consult import Consult
from sidecar.core.errors import BadInput
from sidecar.core.measurement import MeasurementKey
from sidecar.core.reasons import FAILURES, Reason
from sidecar.core.records import consult_line, outcome_lines
from sidecar.runtime.oracles.oracle import live_oracles
from sidecar.runtime.pipeline import Pipeline
from sidecar.store.reading import consults_and_mirrors, logged_consults
from sidecar.store.writer import LogWriter
from sidecar.workflows.batch import Pace
from sidecar.workflows.inputs import Input
from sidecar.workflows.resending import narrowed

#: Going on would only repeat the failure.
LASTING_FAILURES = frozenset(
    {Reason.UNCONFIGURED, Reason.CIRCUIT_OPEN, Reason.OVER_BUDGET, Reason.AUTH, Reason.QUOTA, Reason.PIN_RETIRED}
)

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


class Work(NamedTuple):
    input: Input
    #: The ids of the questions to ask, with those that they are worked out from.
    questions: Sequence[str]


def still_to_do(
    recorded: Sequence[Input],
    paths: Sequence[Path],
    decision: DecisionSettings,
    oracle: OracleSettings,
    *,
    at_new_url: bool = False,
    counts_live: bool = False,
) -> list[Work]:
    """The log itself is the record of progress: a row is done once this model has had each question about it.

    With `counts_live`, so is one that it answered when it came: as a mirror, or when another oracle failed.
    """
    wanted = {id: question.measurement_key(oracle) for id, question in decision.questions.items()}
    done: dict[str | None, set[str]] = defaultdict(set)
    for consult in (consults_and_mirrors if counts_live else logged_consults)(paths, decision.name):
        for leg, q in ((each, q) for each in consult.legs for q in each.questions):
            id, endpoint = q.id or decision.name, leg.endpoint or None
            asked = MeasurementKey(leg.oracle, decision.name, id, leg.requested_model, q.fingerprint, None, endpoint)
            if {leg.reason, q.reason} & FAILURES or id not in wanted or wanted[id].difference(asked):
                continue
            if at_new_url and leg.model_assumed and leg.host != oracle.host:
                raise BadInput(
                    f"{paths[0].parent} holds answers that were credited to {oracle.model} and came from "
                    f"{leg.host or 'an unknown address'}, and grading could not tell them from those of --url; "
                    "give another --out, or another --pin"
                )
            done[consult.backfill_of or (consult.id if counts_live else None)].add(id)
    left = ((each, wanted.keys() - done[each.id] - each.skipped) for each in recorded)
    return [Work(each, decision.with_needs(ids)) for each, ids in left if ids]


def calls_for(to_do: Sequence[Work], decision: DecisionSettings, oracle: OracleSettings) -> int:
    """Without retries."""
    sent = ([id for id in work.questions if not decision.questions[id].when] for work in to_do)
    return sum(len(oracle.protocol.in_calls(ids)) for ids in sent)


@dataclass
class Backfill:
    settings: Settings
    decision: DecisionSettings
    oracle: OracleSettings
    writer: LogWriter
    pace: Pace
    #: For rows that have a truth and name no grader.
    grader: str | None = None
    #: For each record's `backfill_after`.
    after: str | None = None
    spent: float = 0.0
    #: By question.
    reasons: dict[str, Counter[Reason]] = field(default_factory=lambda: defaultdict(Counter))
    #: The rows that have no question left.
    done: int = 0
    last_failure: str | None = None

    async def run(self, to_do: Sequence[Work], advance: Callable[[], None]) -> None:
        # The pace counts rows, and each may make a call for every question.
        oracle = replace(self.oracle, max_in_flight=self.pace.concurrency * len(self.decision.questions))
        by_id = {work.input.id: work.input for work in to_do}
        ungated = {id: replace(question, gates={}) for id, question in self.decision.questions.items()}
        decision = replace(
            self.decision, mode="shadow", oracles=(oracle.name,), questions=ungated, deadline_ms=oracle.deadline_ms
        )
        settings = replace(self.settings, oracles={oracle.name: oracle}, decisions={decision.name: decision})

        def record(consult: Consult) -> None:
            self._record(consult, by_id[consult.backfill_of or ""])
            advance()

        async with live_oracles(settings, is_batch=True) as oracles:

            async def send(work: Work) -> None:
                pipeline = Pipeline(settings, oracles, [record])
                await pipeline.consult(work.input.request(narrowed(decision, work.questions)))
                await pipeline.drain()

            await self.pace.run(to_do, send)

    def _record(self, consult: Consult, each: Input) -> None:
        """A consult and its outcomes are one write, so that an interruption cannot part them."""
        outcomes, reasons = [], {settled.question: settled.reason for settled in consult.settlements}
        for id, reason in reasons.items():
            if reason not in FAILURES and (outcome := each.outcomes.get(id)):
                grader, name = outcome.grader or self.grader or "", self.decision.questions[id].name
                outcomes.append(replace(outcome, consult_id=consult.id, question=name, grader=grader))
        consult = replace(consult, backfill_after=self.after)
        for leg in consult.legs:
            self.spent += leg.cost or 0
            for settled in leg.settlements:
                if settled.reason in FAILURES and settled.reason is not Reason.CIRCUIT_OPEN:
                    self.last_failure = f"{settled.reason}: {leg.detail or f'no answer to question {settled.question}'}"
                    break
        if self.writer.append(consult_line(consult, self.settings.log.privacy) + outcome_lines(outcomes, time.time())):
            self.done += FAILURES.isdisjoint(reasons.values())
            for id, reason in reasons.items():
                self.reasons[id][reason] += 1
        else:
            self.last_failure = f"cannot write to {self.writer.directory}"
            self.pace.stop()
        if not LASTING_FAILURES.isdisjoint(reasons.values()):
            self.pace.stop()
