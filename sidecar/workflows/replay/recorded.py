"""An oracle that answers from fixtures. What was not recorded gets no answer, and nothing falls through."""

from collections.abc import Iterable

import msgspec
import orjson

from sidecar.config.settings import DecisionSettings, OracleSettings, Settings
from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import Asked
from sidecar.core.question import Question, label
from sidecar.core.reasons import Reason
from sidecar.evaluation.evidence.fixture import About, Fixture, Row
from sidecar.runtime.oracles.transport import Call, Failure, Reply


class Recording:
    """The recorded answers of one oracle, by model, question and input."""

    def __init__(self, oracle: OracleSettings) -> None:
        self._oracle = oracle
        self._answers: dict[tuple[str | None, str, str], tuple[str, Question, OracleAnswer]] = {}
        #: Questions that are opaque on the drop-in route even as the sidecar words them, since they hold a tool.
        self._opaque: set[str] = set()
        self.calls = 0
        self.last_body: bytes | None = None

    def add(self, about: About, row: Row, question: Question) -> None:
        """Of several rows on one input, the first is kept."""
        protocol, input = self._oracle.protocol, bytes(row.input)
        keys = [(self._name(question), hash) for hash in (jsontext.digest(input), row.input_hash) if hash]
        # The same request, as the drop-in route would read it.
        seen = protocol.read_request(jsontext.members(protocol.build("q", question, input, self._oracle.model)))
        keys += [(self._name(each), jsontext.digest(seen.input)) for each in seen.questions.values()]
        if seen.opaque:
            self._opaque.update(map(self._name, seen.questions.values()))
        for key in keys:
            for model in (about.requested_model, about.model):
                self._answers.setdefault(
                    (model, *key), (about.model, question, _with_distribution(row.answer, question))
                )

    async def send(self, call: Call) -> Reply:
        self.calls += 1
        self.last_body = call.body
        hash = jsontext.digest(call.input)
        found = [self._answers.get((call.model, self._name(asked.question), hash)) for asked in call.asked]
        asks_more = call.opaque and any(self._name(asked.question) not in self._opaque for asked in call.asked)
        if asks_more or not found or None in found:
            raise Failure(Reason.UNCONFIGURED, "no answer was recorded for this input, question and model")
        hits = list(filter(None, found))
        answers = [
            (Asked(asked.id, question, ""), said) for asked, (_, question, said) in zip(call.asked, hits, strict=True)
        ]
        return made_reply(self._oracle, call, answers, hits[0][0])

    def _name(self, question: Question) -> str:
        return question.fingerprint(self._oracle.protocol.name, self._oracle.protocol.fingerprinted_options)


def question_for(row: Row, decision: DecisionSettings) -> Question:
    """With the row's own criteria, where each request brings them."""
    if not decision.question().criteria_by_request:
        return decision.question().wording
    return Question.of(
        decision.question().wording.type, decision.question().wording.instructions, jsontext.parse(bytes(row.criteria))
    )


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
        if about.mismatch(settings) is None:
            for row in fixture.rows:
                made[about.oracle].add(about, row, question_for(row, settings.decisions[about.decision]))
    return made
