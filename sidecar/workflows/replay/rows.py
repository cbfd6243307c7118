"""Running a fixture's rows through the real pipeline, parsers and log, with no socket.

Each consult is written to a temporary log and read back, so that a broken log shows.
"""

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jmespath
import msgspec
from msgspec.structs import replace

from sidecar.config.settings import Settings
from sidecar.core import jsontext, records
from sidecar.core.consult import Consult, Settlement
from sidecar.core.effect import Effect, Truth, effect_of
from sidecar.core.errors import BadInput
from sidecar.core.labels import Vocabulary
from sidecar.core.privacy import Privacy
from sidecar.core.reasons import Reason
from sidecar.core.records import ConsultRecord
from sidecar.evaluation.evidence.fixture import ERASED_AND_EXCLUDED, Fixture, Row
from sidecar.runtime.oracles.oracle import build_oracles
from sidecar.runtime.pipeline import Pipeline
from sidecar.server.decide import reply_body
from sidecar.store import reading, segments
from sidecar.store.writer import LogWriter
from sidecar.workflows.replay.failures import Failing, with_failure, with_unsure_rules
from sidecar.workflows.replay.recorded import Recording, recordings, request_of
from sidecar.workflows.replay.stand_in import without_oracles
from sidecar.workflows.resending import narrowed

#: The deadline for an oracle that is made to hang.
_SHORT_DEADLINE_MS = 20
#: A slow machine must not turn a recorded answer into a timeout.
_LONG_DEADLINE_MS = 600_000
_BATCH_ROWS = 500


class ScratchLog:
    """It waits for the disk, where a serving sidecar would drop records: a slow machine must not fail a check."""

    def __init__(self, directory: Path, privacy: Privacy) -> None:
        self._writer, self._privacy = LogWriter(directory), privacy
        #: The last thing that went wrong.
        self.fault: str | None = None

    def write(self, consult: Consult) -> None:
        with self._recording_faults("writing"):
            if not self._writer.append(records.consult_line(consult, self._privacy)):
                self.fault = f"cannot write to {self._writer.directory}"

    def read_back(self) -> dict[str, list[ConsultRecord]]:
        """Close the log, and give its records by consult."""
        found: dict[str, list[ConsultRecord]] = {}
        with self._recording_faults("reading"):
            self._writer.close()
            for path in segments.find(self._writer.directory):
                # Line by line, since the usual reader would hide a record that was written twice.
                for record in reading.decode(segments.lines(path), path, reading.Skipped()):
                    found.setdefault(record.id, []).append(msgspec.json.decode(record.line, type=ConsultRecord))
        return found

    @contextmanager
    def _recording_faults(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fault = f"{step} the log raised {error!r}"


@contextmanager
def scratch_log(privacy: Privacy) -> Iterator[ScratchLog]:
    try:
        scratch = TemporaryDirectory(prefix="sidecar-check-")
    except OSError as error:
        raise BadInput(f"replay needs a scratch directory for its log; set TMPDIR: {error}") from None
    with scratch as directory:
        yield ScratchLog(Path(directory), privacy)


@dataclass(frozen=True)
class Replayed:
    row: Row
    vocabulary: Vocabulary
    #: The id of the fixture's question; and the reply's answer to it, as raw JSON, with its reason.
    question: str
    emitted: bytes
    reason: Reason
    #: The bodies that the fixture's oracle got.
    sent: Sequence[bytes]
    #: To any oracle.
    calls: int
    #: As it ended, which in shadow mode is after the reply.
    consult: Consult
    #: What was read back from the log, and what went wrong with the log, if anything.
    records: Sequence[ConsultRecord] = ()
    log_fault: str | None = None

    @property
    def settlement(self) -> Settlement:
        """As the consult ended."""
        return next(each for each in self.consult.settlements if each.question == self.question)

    @property
    def applied(self) -> bool:
        return self.reason is Reason.APPLIED

    @property
    def kept_own_answer(self) -> bool:
        return self.emitted == bytes(self.row.own_answer)

    @cached_property
    def effect(self) -> Effect:
        """What applying the oracle's answer does, whether or not it was applied."""
        return self._effect(jsontext.parse(bytes(self.row.own_answer)), self.row.oracle_answer)

    @property
    def fixed(self) -> bool:
        return self.applied and self.effect.at_worst is Effect.BENEFICIAL

    @property
    def broken(self) -> bool:
        return self.applied and self.effect.at_worst is Effect.HARMFUL

    @cached_property
    def is_right(self) -> bool:
        return self._is_right(jsontext.parse(self.emitted))

    @property
    def oracle_is_right(self) -> bool:
        return self._is_right(self.row.oracle_answer)

    def _is_right(self, answer: Any) -> bool:
        """An answer is known to be right if giving it would be better than abstaining."""
        return self._effect(None, self.vocabulary.answer(answer)) is Effect.BENEFICIAL

    def _effect(self, own_answer: Any, answer: Any) -> Effect:
        truth = Truth(*map(self.vocabulary.answer, (self.row.truth, self.row.ruled_out)))
        return effect_of(own_answer, answer, truth, self.vocabulary)


def replay(fixture: Fixture, settings: Settings, failure: Reason | None = None) -> list[Replayed]:
    """Each row meets its recorded answer or, in enforce mode whatever the settings say, the failure."""
    about = fixture.about
    settings = without_oracles(
        replace(settings, disabled=False), _SHORT_DEADLINE_MS if failure is Reason.TIMEOUT else _LONG_DEADLINE_MS
    )
    decision = replace(narrowed(settings.decisions[about.decision], [about.question_id]), deadline_ms=_LONG_DEADLINE_MS)
    settings = replace(settings, decisions={decision.name: replace(decision, mode="enforce") if failure else decision})
    if failure:
        settings = with_failure(settings, failure)

    async def all_rows(log: ScratchLog) -> list[Replayed]:
        done: list[Replayed] = []
        for start in range(0, len(fixture.rows), _BATCH_ROWS):
            batch = fixture.rows[start : start + _BATCH_ROWS]
            done += await asyncio.gather(*(_replay_row(fixture, row, settings, failure, log) for row in batch))
        return done

    with scratch_log(settings.log.privacy) as log:
        replayed = asyncio.run(all_rows(log))
        records = log.read_back()
    return [
        dataclasses.replace(each, records=records.get(each.consult.id, ()), log_fault=log.fault) for each in replayed
    ]


async def _replay_row(
    fixture: Fixture, row: Row, settings: Settings, failure: Reason | None, log: ScratchLog
) -> Replayed:
    about = fixture.about
    if row.is_erased and failure is not Reason.PRECONDITION and settings.decisions[about.decision].precondition:
        as_before = jmespath.compile("`false`" if bytes(row.input) == ERASED_AND_EXCLUDED else "`true`")
        decision = replace(settings.decisions[about.decision], precondition=as_before)
        settings = replace(settings, decisions={decision.name: decision})
    if failure is Reason.BELOW_THRESHOLD:
        own_answers = {about.question_id: bytes(row.own_answer)}
        decision = with_unsure_rules(settings.decisions[about.decision], own_answers, narrowly=True)
        settings = replace(settings, decisions={decision.name: decision})
    request = request_of(about, row, settings)
    ended: list[Consult] = []
    transports: Mapping[str, Recording | Failing]
    if failure:
        transports = {
            name: Failing(failure, oracle, settings, narrowly=True) for name, oracle in settings.oracles.items()
        }
    else:
        transports = recordings(settings, [Fixture(about, (row,))])
    oracles = build_oracles(settings, lambda oracle: transports[oracle.name], None)
    pipeline = Pipeline(settings, oracles, [ended.append, log.write])
    consult = (await pipeline.consult(request)).consult
    await pipeline.drain()
    reply = jsontext.members(reply_body(consult))
    if about.question_name:
        reply = jsontext.members(jsontext.members(reply["answers"])[about.question_name])
    return Replayed(
        row=row,
        vocabulary=Vocabulary(fixture.options(row), spelling=about.spelling),
        question=about.question_id,
        emitted=reply["answer"],
        reason=Reason(jsontext.parse(reply["reason"])),
        sent=transports[about.oracle].sent,
        calls=sum(len(each.sent) for each in transports.values()),
        consult=ended[-1] if ended else consult,
    )
