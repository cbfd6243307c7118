"""From an oracle's reply to a reason and answers."""

import re
from typing import Any

import msgspec
import orjson

from sidecar.config.settings import OracleSettings
from sidecar.core import jsontext, outline
from sidecar.core.answer import OracleAnswer, Unusable
from sidecar.core.consult import Usage
from sidecar.core.reasons import Reason
from sidecar.protocols import errors
from sidecar.protocols.base import WRONG_SHAPE, Refused, SeveralQuestions, Unwrapped
from sidecar.protocols.errors import Sent
from sidecar.runtime.oracles.transport import Call, Reply

_LONGEST_MODEL = 200
# Longer than a detail, so that no secret is cut in two before it is redacted.
_LONGEST_QUOTE = 2000
_IMPOSSIBLE_TOKEN = re.compile(rb'(?<!\\)("logprob"\s*:\s*)-Infinity')
_EVENT_STREAM = re.compile(rb"\s*(data|event):")

#: How the detail of such a reply begins.
STREAMED = "the oracle streams its reply unless it is told not to"


class Reading(msgspec.Struct, frozen=True):
    reason: Reason
    #: What went wrong in our words, and in the oracle's.
    detail: str | None = None
    quote: str | None = None
    answers: tuple[OracleAnswer | Reason, ...] = ()
    #: The model that the reply names.
    model: str | None = None
    usage: Usage | None = None
    parsed: Any = None
    is_json: bool = True


def read_reply(settings: OracleSettings, call: Call, reply: Reply) -> Reading:
    if reply.status // 100 != 2:
        return _read_error(settings, call, reply, reply.body)
    protocol = settings.protocol
    if outline.is_dense(reply.body):
        if call.opaque or not call.is_question:
            return Reading(Reason.ANSWERED)
        return Reading(Reason.MALFORMED, f"the reply holds more than {outline.MOST_VALUES:,} JSON values")
    try:
        parsed = _parse(reply.body)
    except ValueError:
        return Reading(Reason.MALFORMED, _why_not_json(settings, call, reply), _start_of(reply.body), is_json=False)
    if not call.is_question:
        return Reading(Reason.ANSWERED, parsed=parsed)

    opened = protocol.open_reply(parsed)
    if protocol.is_batch(call.body, parsed):
        return _read_batch(call, opened)
    answers: list[OracleAnswer | Reason] = []
    reason, detail = Reason.MALFORMED, "the reply holds no answer"
    content = opened.content
    if len(call.asked) > 1 and not call.opaque and isinstance(protocol, SeveralQuestions):
        content = protocol.with_names(content, [each.id for each in call.asked])
    for asked in call.asked:
        try:
            answers.append(protocol.answer_to(content, asked))
            reason = Reason.ANSWERED
        except Refused:
            answers.append(Reason.REFUSED)
        except WRONG_SHAPE as error:
            answers.append(Reason.MALFORMED)
            detail = str(error) if isinstance(error, Unusable) else detail
    if reason is not Reason.ANSWERED:
        if (call.opaque and opened.has_answers) or (call.is_callers_own and opened.is_unfinished):
            reason = Reason.ANSWERED
        elif Reason.REFUSED in answers:
            reason, detail = Reason.REFUSED, "the oracle declined the question"
        elif opened.error:
            failure = _read_error(settings, call, reply, orjson.dumps({"error": opened.error}))
            return msgspec.structs.replace(failure, usage=opened.usage)
        elif errors.reports_error(parsed):
            return _read_error(settings, call, reply, reply.body)
    said = None if reason is Reason.ANSWERED else detail
    quote = opened.words[:_LONGEST_QUOTE] or _start_of(reply.body) if reason is Reason.MALFORMED else None
    return Reading(reason, said, quote, tuple(answers), _model(opened.model), opened.usage, parsed)


def _why_not_json(settings: OracleSettings, call: Call, reply: Reply) -> str:
    is_stream = "text/event-stream" in reply.headers.get("Content-Type", "") or _EVENT_STREAM.match(reply.body)
    if not (is_stream and "template" in settings.protocol.takes):
        return "the reply is not JSON"
    if call.is_callers_own:
        return f"{STREAMED}; send stream: false, since the oracle's template is not added to a drop-in call"
    return f"{STREAMED}; add stream = false to its template"


def _read_batch(call: Call, opened: Unwrapped) -> Reading:
    """No item's answer is that of the whole. The oracle is not to blame, and a drop-in caller can use them all."""
    detail = "the input is a list, and the oracle judged each item by itself; send one at a time"
    reason, said = (Reason.ANSWERED, None) if call.is_callers_own else (Reason.BAD_REQUEST, detail)
    answers = (Reason.BAD_REQUEST,) * len(call.asked)
    return Reading(reason, said, answers=answers, model=_model(opened.model), usage=opened.usage)


def _read_error(settings: OracleSettings, call: Call, reply: Reply, body: bytes) -> Reading:
    sent = Sent(call.body, call.input, call.model)
    error = errors.VendorError.read(reply.status if reply.status >= 300 else 200, reply.headers, body, sent)
    reason = errors.classify(error, settings.errors)
    if reason is Reason.PIN_RETIRED and not (call.is_question and settings.is_pin(call.model)):
        # The caller named a model of its own choosing, so the mistake is the caller's.
        reason = Reason.BAD_REQUEST
    status = f"HTTP {reply.status}" if reply.status else "the command failed"
    if reason is Reason.BAD_REQUEST and not call.is_callers_own and (advice := settings.protocol.advice(error.summary)):
        status = f"{status} ({advice})"
    return Reading(reason, status, error.summary)


def _parse(body: bytes) -> Any:
    try:
        return jsontext.parse(body)
    except ValueError:
        # Python's encoder writes the logarithm of 0 in a way that is not JSON.
        return jsontext.parse(_IMPOSSIBLE_TOKEN.sub(rb"\1null", body))


def _start_of(body: bytes) -> str:
    return body[:_LONGEST_QUOTE].decode(errors="replace").strip()


def _model(model: Any) -> str | None:
    return str(model)[:_LONGEST_MODEL] if type(model) in (str, int, float) and model != "" else None
