"""An oracle that answers from fixtures. What was not recorded gets no answer, and nothing falls through."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import msgspec
import orjson

from sidecar.config.settings import OracleSettings, Settings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Asked
from sidecar.core.errors import BadInput
from sidecar.core.privacy import MASK
from sidecar.core.question import Question, label
from sidecar.core.reasons import Reason
from sidecar.evaluation.evidence.fixture import About, Fixture, Row
from sidecar.runtime.oracles.transport import Call, Failure, Reply
from sidecar.runtime.request import ConsultRequest, sent_to
from sidecar.server.rejection import Rejected
from sidecar.workflows.resending import narrowed, read_again


class _Recorded(NamedTuple):
    model: str
    #: Both with a score's levels numbered from 0.
    question: Question
    answer: OracleAnswer


class Recording:
    """The recorded answers of one oracle, by model, question and input."""

    def __init__(self, oracle: OracleSettings) -> None:
        self._oracle = oracle
        self._answers: dict[tuple[str | None, Hashable, str], _Recorded] = {}
        #: Questions that are opaque on the drop-in route even as the sidecar words them, since they hold a tool.
        self._opaque: set[str] = set()
        #: The body of each call.
        self.sent: list[bytes] = []

    def add(self, about: About, row: Row, asked: Asked, answer: OracleAnswer) -> None:
        """Of several rows on one input, the first is kept."""
        protocol, input, question = self._oracle.protocol, bytes(row.input), asked.question.as_sent
        names = self._names(asked) if _hides_variables(row) else self._names(asked)[:-1]
        keys = [(name, hash) for name in names for hash in (jsontext.digest(input), row.input_hash) if hash]
        # The same request, as the drop-in route would read it.
        seen = protocol.read_request(jsontext.members(protocol.build("q", question, input, self._oracle.model)))
        keys += [(self._name(each), jsontext.digest(seen.input)) for each in seen.questions.values()]
        if seen.opaque:
            self._opaque.update(map(self._name, seen.questions.values()))
        said = _with_distribution(answer, asked.question).renumbered(-asked.question.first_level)
        for key in keys:
            for model in (about.requested_model, about.model):
                self._answers.setdefault((model, *key), _Recorded(about.model, question, said))

    async def send(self, call: Call) -> Reply:
        """A fixture is of one question, so a decision's call may get answers to only some of its own."""
        self.sent.append(call.body)
        hash = jsontext.digest(call.input)
        hits = [(asked, hit) for asked in call.asked if (hit := self._find(call.model, asked, hash))]
        asks_more = call.opaque and any(self._name(asked.question) not in self._opaque for asked in call.asked)
        if asks_more or not hits or (call.is_callers_own and len(hits) < len(call.asked)):
            raise Failure(Reason.UNCONFIGURED, "no answer was recorded for this input, question and model")
        answers = [(Asked(asked.id, hit.question, ""), hit.answer) for asked, hit in hits]
        return made_reply(self._oracle, call, answers, hits[0][1].model)

    def _find(self, model: str | None, asked: Asked, hash: str) -> _Recorded | None:
        return next(filter(None, (self._answers.get((model, name, hash)) for name in self._names(asked))), None)

    def _names(self, asked: Asked) -> list[Hashable]:
        """The best match first: this very question, any with its words, and this one whatever its variables hold."""
        question = asked.question.as_sent
        words, options = self._name(question), self._name(msgspec.structs.replace(question, instructions=None))
        return [(asked.id, words), words, (asked.id, asked.fingerprint, options)]

    def _name(self, question: Question) -> str:
        return question.fingerprint(self._oracle.protocol.name, self._oracle.protocol.fingerprinted_options)


def _hides_variables(row: Row) -> bool:
    return row.variables is not msgspec.UNSET and set(jsontext.members(bytes(row.variables)).values()) == {MASK}


def request_of(about: About, row: Row, settings: Settings) -> ConsultRequest:
    """For the fixture's question, and those that it needs."""
    try:
        return read_again(narrowed(settings.decisions[about.decision], [about.question_id]), row.request_body(about))
    except Rejected as rejected:
        raise BadInput(f"row {row.id} is not a request for this decision: {rejected}") from None


def asked_in(request: ConsultRequest, oracle: str) -> list[Asked]:
    """The questions that are sent."""
    return sent_to(oracle, request.questions.values())


def _with_distribution(answer: OracleAnswer, question: Question) -> OracleAnswer:
    """A reply carries probabilities and not scalars, so a row that has only scalars gets some that imply them."""
    if answer.distribution or (top := answer.top_probability) is None:
        return answer
    name = label(answer.value)
    shares, runner_up = {name: top}, next((other for other in question.labels if other != name), None)
    if runner_up is not None and question.type == "yes_no":
        shares[runner_up] = 1 - top
    elif runner_up is not None and answer.margin is not None:
        shares[runner_up] = max(top - answer.margin, 0.0)
    return msgspec.structs.replace(answer, distribution=shares)


def made_reply(
    oracle: OracleSettings, call: Call, answers: list[tuple[Asked, OracleAnswer]], model: str | None
) -> Reply:
    """`answers` number a score's levels from 0, as an oracle does."""
    written = oracle.protocol.write_reply(answers, model)
    body = orjson.dumps(oracle.protocol.shaped_for(call.body, written) if call.is_callers_own else written)
    # TypeSafe's SDK raises when it is asked for the id of a reply that has none.
    headers = {"Content-Type": "application/json", "x-typesafe-request-id": "recorded"}
    return Reply(200, body, headers)


def recordings(settings: Settings, fixtures: Iterable[Fixture]) -> dict[str, Recording]:
    """One for each oracle. A fixture that was made for another model or question is left out."""
    made = {name: Recording(oracle) for name, oracle in settings.oracles.items()}
    for fixture in fixtures:
        about = fixture.about
        for row in () if about.mismatch(settings) else fixture.rows:
            answers = {id: each.answer for id, each in (row.needs or {}).items()} | {about.question_id: row.answer}
            for asked in asked_in(request_of(about, row, settings), about.oracle):
                if (answer := answers.get(asked.id)) is None:
                    raise BadInput(f"row {row.id} has no answer to question {asked.id}, which the rule needs")
                if asked.question.first_level and not _is_on_scale(answer, asked.question):
                    raise BadInput(f"row {row.id} has a level that question {asked.id} lacks")
                made[about.oracle].add(about, row, asked, answer)
    return made


def _is_on_scale(answer: OracleAnswer, question: Question) -> bool:
    return question.offers(answer.value) and set(answer.distribution or ()) <= set(question.labels)
