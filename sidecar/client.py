"""The call site that cannot throw.

    client = Client("http://127.0.0.1:8787")
    queue = client.decide("queue", ticket, own_answer=by_keywords(ticket)).answer

The public names are `Client`, `AsyncClient`, `Result`, `Results` and `Suggestion`.
"""

import asyncio
import json
import logging
import math
import os
import selectors
import threading
import time
import weakref
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp

__all__ = ["AsyncClient", "Client", "Result", "Results", "Suggestion"]

_logger = logging.getLogger(__name__)
_T = TypeVar("_T")

_WARN_EVERY_S = 60.0
_LARGEST_REPLY = 32 * 2**20
_SCORES = ("top_probability", "margin", "confidence", "mean")


class Suggestion(dict[str, Any]):
    """What the oracle said, applied or not. Each field is an attribute and a key, and None if the oracle gave none."""

    oracle: str
    model: str | None
    answer: str | int | bool
    top_probability: float | None
    margin: float | None
    confidence: float | None
    #: Probability by option. Its keys are text, as in JSON: "true", "4".
    distribution: dict[str, float] | None
    #: Only a score has one.
    mean: float | None

    # Hidden, so that a type checker still finds a misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"a suggestion has no field {name!r}")
            return self[name]


@dataclass(frozen=True)
class Result:
    #: The oracle's answer if `source` is "oracle"; otherwise the very object that was passed as `own_answer`.
    answer: Any
    source: Literal["oracle", "own"]
    #: The sidecar's reason or, when it gave none, one that starts with `sidecar_`.
    reason: str
    #: None when the sidecar gave none.
    consult_id: str | None = None
    #: None when the oracle gave no answer. It takes no part in `==` or `hash`.
    suggestion: Suggestion | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Results:
    #: None when the sidecar gave none.
    consult_id: str | None
    #: The consult's reason or, when the sidecar gave none, one that starts with `sidecar_`.
    reason: str
    #: By question. `answers[name]` works for any name.
    answers: Mapping[str, Result]


class _Answers(dict[str, Result]):
    #: For a name that is neither in the reply nor among the own answers.
    abstention: Result

    def __missing__(self, name: str) -> Result:
        return self.abstention


class _Failed(Exception):
    """Its arguments are the reason and what happened."""


class AsyncClient:
    """`timeout` is in seconds and covers a whole call. Keep it above the decision's deadline."""

    def __init__(self, url: str, *, timeout: float = 3.0, token: str | None = None) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError(f"url must be the sidecar's address, such as http://127.0.0.1:8787, not {url!r}")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        self._url = url.rstrip("/")
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", **({"Sidecar-Token": token.strip()} if token else {})}
        # A session works only on the loop that made it.
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._warned_at: dict[str, float] = {}

    async def decide(
        self,
        decision: str,
        input: Any,
        *,
        own_answer: Any = None,
        key: str | None = None,
        own_version: str | None = None,
        criteria: Any = None,
        variables: Mapping[str, str | float] | None = None,
        tags: Mapping[str, str | float | bool | None] | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Result:
        """Never raises, except that cancellation passes through. `headers` can carry `traceparent`, for example."""
        optional = _given(key=key, own_version=own_version, criteria=criteria, variables=variables, tags=tags)
        try:
            reply = await self._consult(decision, {"input": input, "own_answer": own_answer} | optional, headers)
            match reply:
                case {"consult_id": str(id)} if result := _read_result(reply, own_answer, id):
                    return result
            raise _Failed("sidecar_malformed", "the reply is not a decision")
        except _Failed as failed:
            return self._fall_back(own_answer, *failed.args)

    async def decide_all(
        self,
        decision: str,
        input: Any,
        *,
        own_answers: Mapping[str, Any] | None = None,
        key: str | None = None,
        own_version: str | None = None,
        criteria: Mapping[str, Any] | None = None,
        variables: Mapping[str, str | float] | None = None,
        tags: Mapping[str, str | float | bool | None] | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Results:
        """`decide`, for a decision with `questions`. A question that is not in `own_answers` abstains."""
        optional = _given(key=key, own_version=own_version, criteria=criteria, variables=variables, tags=tags)
        own: dict[str, Any] = {}
        try:
            own = _copy_of(own_answers)
            match await self._consult(decision, {"input": input, "own_answers": own} | optional, headers):
                case {"consult_id": str(id), "reason": str(reason), "answers": dict(replied)}:
                    answers = _Answers()
                    answers.abstention = Result(None, "own", "sidecar_unknown_question", id)
                    for name in replied | own:
                        answers[name] = _read_result(replied.get(name), own.get(name), id) or self._fall_back(
                            own.get(name), "sidecar_malformed", "an answer is missing or is not a decision", id
                        )
                    return Results(id, reason, answers)
            raise _Failed("sidecar_malformed", "the reply holds no answers")
        except _Failed as failed:
            return self._fall_back_on_all(own, *failed.args)

    async def outcome(
        self,
        consult_id: str | None = None,
        *,
        grader: str,
        truth: Any = None,
        correct: bool | None = None,
        key: str | None = None,
        decision: str | None = None,
        oracle: str | None = None,
        question: str | None = None,
    ) -> bool:
        """Report an outcome, and say whether it was stored. Never raises: on False, a warning names the cause."""
        about = _given(consult_id=consult_id, key=key, decision=decision, oracle=oracle, question=question)
        try:
            await self._post("/v1/outcomes", about | _given(grader=grader, truth=truth, correct=correct), 202)
        except _Failed as failed:
            self._warn("an outcome was not stored", *failed.args)
            return False
        return True

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _consult(self, decision: str, body: Any, headers: Mapping[str, str | None] | None) -> Any:
        try:
            name = quote(str(decision), safe="", errors="replace")
        except Exception as error:
            raise _Failed("sidecar_unsendable", f"the decision's name is not text: {type(error).__name__}") from None
        return await self._post(f"/v1/decide/{name}", body, 200, headers)

    async def _post(self, path: str, body: Any, expected: int, headers: Mapping[str, str | None] | None = None) -> Any:
        try:
            data = json.dumps(body, allow_nan=False, ensure_ascii=False, default=_as_dict).encode(errors="replace")
        except Exception as error:
            raise _Failed("sidecar_unsendable", f"the request cannot be written as JSON: {error!r}") from None
        received = bytearray()
        try:
            sent = _given(**{**self._headers, **(headers or {})})
            async with asyncio.timeout(self._timeout), await self._send(path, data, sent) as response:
                while len(received) <= _LARGEST_REPLY and (chunk := await response.content.readany()):
                    received += chunk
            if response.status == expected:
                return json.loads(received)
        except TimeoutError:
            raise _Failed("sidecar_timeout", f"no reply within {self._timeout:g} s") from None
        except (aiohttp.ClientConnectionError, OSError) as error:
            raise _Failed("sidecar_unreachable", str(error)) from None
        except Exception as error:
            raise _Failed("sidecar_malformed", type(error).__name__) from None
        raise _Failed("sidecar_rejected", f"HTTP {response.status}: {bytes(received[:300])!r}")

    async def _send(self, path: str, data: bytes, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        """The sidecar may close a pooled connection just as a request leaves on it. That one is sent again."""
        url, connection = self._url + path, {"is_reused": False}
        while True:
            try:
                return await self._session().post(
                    url, data=data, headers=headers, allow_redirects=False, trace_request_ctx=connection
                )
            except aiohttp.ClientConnectionError:
                # Each such failure uses up one pooled connection, and a new one gets no second try.
                if not connection["is_reused"]:
                    raise
                connection["is_reused"] = False

    def _session(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions = {other: session for other, session in self._sessions.items() if not other.is_closed()}
            (tracing := aiohttp.TraceConfig()).on_connection_reuseconn.append(_note_reuse)
            self._sessions[loop] = aiohttp.ClientSession(
                trace_configs=[tracing],
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None),
            )
        return self._sessions[loop]

    def _fall_back(self, own_answer: Any, reason: str, detail: str, consult_id: str | None = None) -> Result:
        self._warn("using the own answer", reason, detail)
        return Result(own_answer, "own", reason, consult_id)

    def _fall_back_on_all(self, own_answers: Mapping[str, Any], reason: str, detail: str) -> Results:
        answers = _Answers({name: Result(own, "own", reason) for name, own in own_answers.items()})
        answers.abstention = self._fall_back(None, reason, detail)
        return Results(None, reason, answers)

    def _warn(self, consequence: str, reason: str, detail: str) -> None:
        now, kind = time.monotonic(), consequence + reason
        if now - self._warned_at.get(kind, -math.inf) >= _WARN_EVERY_S:
            self._warned_at[kind] = now
            _logger.warning("%s (%s): %s; not repeated for %d s", consequence, reason, detail, _WARN_EVERY_S)


def _copy_of(own_answers: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return {} if own_answers is None else _as_dict(own_answers)
    except Exception:
        raise _Failed("sidecar_unsendable", "own_answers must be a mapping, by question") from None


def _read_result(reply: object, own_answer: Any, consult_id: str) -> Result | None:
    match reply:
        case {"source": "oracle", "reason": "applied", "answer": str() | int() as said, **rest}:
            return Result(said, "oracle", "applied", consult_id, _read_suggestion(rest.get("suggestion")))
        case {"source": "own", "reason": str(reason), **rest} if reason != "applied":
            return Result(own_answer, "own", reason, consult_id, _read_suggestion(rest.get("suggestion")))
    return None


def _read_suggestion(sent: object) -> Suggestion | None:
    """None if it is malformed, which does not cost the answer beside it."""
    if not isinstance(sent, dict):
        return None
    fields = {name: sent.get(name) for name in ("oracle", "model", "answer", *_SCORES, "distribution")}
    match fields:
        case {"oracle": str(), "model": str() | None, "answer": str() | int(), "distribution": dict() | None as shares}:
            scores = [fields[name] for name in _SCORES if fields[name] is not None]
            if all(map(_is_number, [*scores, *(shares or {}).values()])):
                return Suggestion(fields)
    return None


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


async def _note_reuse(session: aiohttp.ClientSession, context: SimpleNamespace, params: object) -> None:
    context.trace_request_ctx["is_reused"] = True


class Client:
    """The blocking twin of `AsyncClient`. One instance may be shared between threads, and survives a fork.

    Calls run on a background event loop, because a socket's own timeout bounds neither a name look-up nor a reply that
    comes a byte at a time.
    """

    def __init__(self, url: str, *, timeout: float = 3.0, token: str | None = None) -> None:
        self._inner = AsyncClient(url, timeout=timeout, token=token)
        # By process id, since a thread does not survive a fork.
        self._workers: dict[int, _Worker] = {}
        weakref.finalize(self, _stop, self._workers, self._inner)

    def decide(
        self,
        decision: str,
        input: Any,
        *,
        own_answer: Any = None,
        key: str | None = None,
        own_version: str | None = None,
        criteria: Any = None,
        variables: Mapping[str, str | float] | None = None,
        tags: Mapping[str, str | float | bool | None] | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Result:
        """Never raises. `headers` can carry `traceparent`, for example."""
        more = _given(key=key, own_version=own_version, criteria=criteria, variables=variables, tags=tags)
        try:
            return self._wait(self._inner.decide(decision, input, own_answer=own_answer, headers=headers, **more))
        except _Failed as failed:
            return self._inner._fall_back(own_answer, *failed.args)

    def decide_all(
        self,
        decision: str,
        input: Any,
        *,
        own_answers: Mapping[str, Any] | None = None,
        key: str | None = None,
        own_version: str | None = None,
        criteria: Mapping[str, Any] | None = None,
        variables: Mapping[str, str | float] | None = None,
        tags: Mapping[str, str | float | bool | None] | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Results:
        """`decide`, for a decision with `questions`. A question that is not in `own_answers` abstains."""
        more = _given(key=key, own_version=own_version, criteria=criteria, variables=variables, tags=tags)
        own: dict[str, Any] = {}
        try:
            own = _copy_of(own_answers)
            return self._wait(self._inner.decide_all(decision, input, own_answers=own, headers=headers, **more))
        except _Failed as failed:
            return self._inner._fall_back_on_all(own, *failed.args)

    def outcome(
        self,
        consult_id: str | None = None,
        *,
        grader: str,
        truth: Any = None,
        correct: bool | None = None,
        key: str | None = None,
        decision: str | None = None,
        oracle: str | None = None,
        question: str | None = None,
    ) -> bool:
        """Report an outcome, and say whether it was stored. Never raises: on False, a warning names the cause."""
        about = {"key": key, "decision": decision, "oracle": oracle, "question": question}
        try:
            return self._wait(self._inner.outcome(consult_id, grader=grader, truth=truth, correct=correct, **about))
        except _Failed as failed:
            self._inner._warn("an outcome was not stored", *failed.args)
            return False

    def close(self) -> None:
        _stop(self._workers, self._inner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        try:
            worker = self._workers.get(os.getpid()) or self._workers.setdefault(os.getpid(), _Worker())
            return asyncio.run_coroutine_threadsafe(call, worker.loop()).result(self._inner._timeout + 0.05)
        except TimeoutError:
            raise _Failed("sidecar_timeout", f"no reply within {self._inner._timeout:g} s") from None
        except Exception as error:
            raise _Failed("sidecar_unsendable", repr(error)) from None


class _Worker:
    """An event loop on a thread, started when it is first needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                # Not epoll, whose state a forked child shares, and spoils when it closes its copies of the sockets.
                loop = asyncio.SelectorEventLoop(selectors.PollSelector() if os.name == "posix" else None)
                loop.set_exception_handler(lambda _, context: _logger.debug("%s", context["message"]))
                self._thread = threading.Thread(target=self._run, args=(loop,), name="sidecar-client", daemon=True)
                self._thread.start()
                self._loop = loop
            return self._loop

    def stop(self, client: AsyncClient) -> None:
        if (loop := self._loop) is not None:
            closing = asyncio.run_coroutine_threadsafe(client.close(), loop)
            closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
            if self._thread is not threading.current_thread():
                self._thread.join(1)

    @staticmethod
    def _run(loop: asyncio.AbstractEventLoop) -> None:
        loop.run_forever()
        loop.close()


def _stop(workers: dict[int, _Worker], client: AsyncClient) -> None:
    if worker := workers.pop(os.getpid(), None):
        worker.stop(client)


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return dict(value)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
