"""A loopback oracle that speaks each protocol and fails in every way."""

import asyncio
import json
import math
import re
from dataclasses import dataclass

from aiohttp import web

PIN = "jev-1.13.0"


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes
    #: The caller's, which tells connections apart.
    port: int | None = None

    @property
    def json(self):
        return json.loads(self.body)


def replies(status, body, **headers):
    async def behave(request):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        sent = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(status=status, body=raw, headers={"Content-Type": "application/json", **sent})

    return behave


async def hangs(request):
    await asyncio.Event().wait()


async def resets(request):
    request.transport.abort()
    return web.Response()


async def drips(request):
    response = web.StreamResponse(headers={"Content-Length": "1000"})
    await response.prepare(request)
    for _ in range(1000):
        await response.write(b" ")
        await asyncio.sleep(0.02)


def unknown_model(name=PIN):
    return replies(400, {"detail": {"error_type": "api_usage_error", "message": f"Unknown model: {name}"}})


class FakeOracle:
    """Gives the first option probability `p`, unless `behave` is set. Only POSTs count as `seen`."""

    def __init__(self, ssl_context=None):
        self.p = 0.95
        self.model = None
        self.delay_s = 0
        self.behave = None
        self.listing = {"models": []}
        self.seen, self.gets = [], []
        self.behave_on_get = None
        self.under_way = 0
        self._ssl_context = ssl_context

    async def __aenter__(self):
        app = web.Application(client_max_size=64 * 2**20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl_context, backlog=2048).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        seen = Seen(request.method, request.raw_path, request.headers.copy(), await request.read())
        seen.port = request.transport and request.transport.get_extra_info("peername")[1]
        if request.method == "GET":
            self.gets.append(seen)
            return await self.behave_on_get(request) if self.behave_on_get else web.json_response(self.listing)
        self.seen.append(seen)
        self.under_way += 1
        try:
            await asyncio.sleep(self.delay_s)
            return await (self.behave or self.answers)(request)
        finally:
            self.under_way -= 1

    async def answers(self, request):
        body = await request.read()
        if request.content_type.startswith("multipart/"):
            body = body.split(b"\r\n\r\n")[1].split(b"\r\n--")[0]
        sent = json.loads(body)
        head = {"model": self.model or sent.get("model"), "usage": {"input_tokens": 11, "output_tokens": 2}}
        if request.path.endswith("/systemone"):
            reply = {**head, "answers": {id: self._systemone(q) for id, q in sent["questions"].items()}}
        elif request.path.endswith("/decisions"):
            reply = {**head, "answers": [self._decision(question) for question in sent["questions"]]}
        elif request.path.endswith("/chat/completions"):
            reply = {**head, "choices": [self._chat(sent)]}
        elif request.path.endswith("/responses"):
            reply = {**head, "output": [self._response(sent)]}
        elif request.path.endswith("/messages"):
            reply = {**head, "type": "message", "role": "assistant", "content": [self._message(sent)]}
        elif request.path.endswith("/moderations"):
            reply = {**head, "results": [{"category_scores": {"harassment": self.p}}]}
        elif "inputs" in sent:
            shares = self._shares(sent.get("parameters", {}).get("candidate_labels", ["POSITIVE", "NEGATIVE"]))
            reply = [{"label": label, "score": score} for label, score in shares.items()]
        else:
            reply = {"result": {"label": sent["labels"][0], "score": self.p}, "version": self.model}
        return web.json_response(reply, headers={"x-typesafe-request-id": "req-1"})

    def _shares(self, options):
        return {o: self.p if i == 0 else round((1 - self.p) / (len(options) - 1), 9) for i, o in enumerate(options)}

    def _systemone(self, question):
        if question["type"] == "noul":
            return {"type": "noul", "noul": self.p}
        if question["type"] == "box":
            return {"type": "box", "box": {"top": 0, "bottom": 1, "left": 0, "right": 1}, "confidence": None}
        if question["type"] == "choice":
            shares = self._shares(list(question["criteria"]))
            return {"type": "choice", "choice": next(iter(shares)), "confidence": self.p, "probabilities": shares}
        legend = {str(level): text for level, text in enumerate(question["criteria"])}
        shares = self._shares(list(legend))
        return {"type": "score", "score": 0.1, "confidence": self.p, "legend": legend, "probabilities": shares}

    def _decision(self, question):
        head = {"type": question["type"], "name": question.get("name")}
        if question["type"] == "predicate":
            return {**head, "probability": self.p}
        options = [c["value"] for c in question["choices"]] if "choices" in question else range(len(question["levels"]))
        listed = [{"value": value, "probability": p} for value, p in self._shares(options).items()]
        return {**head, "choice": options[0], "score": 0.1, "confidence": self.p, "probabilities": listed}

    def _chat(self, sent):
        text, tokens = self._generated(sent["messages"][0]["content"], sent.get("response_format"))
        if '"required": ["answer", "confidence"]' in json.dumps(sent) and not sent.get("logprobs"):
            text, tokens = json.dumps({**json.loads(text), "confidence": self.p}), None
        return {"index": 0, "message": {"role": "assistant", "content": text}, "logprobs": {"content": tokens}}

    def _response(self, sent):
        text, tokens = self._generated(sent.get("instructions", ""), sent.get("text"))
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": tokens}
        return {"type": "message", "role": "assistant", "content": [part]}

    def _message(self, sent):
        if "tools" not in sent:
            return {"type": "text", "text": "spam"}
        said = {"answer": sent["tools"][0]["input_schema"]["properties"]["answer"]["enum"][0], "confidence": self.p}
        return {"type": "tool_use", "id": "toolu_1", "name": sent["tools"][0]["name"], "input": said}

    def _generated(self, prompt, is_json):
        lines = re.split(r"(?:nothing else|any colon)\.\n|\Z", prompt)[1].splitlines() or ["spam", "ham"]
        answer = self._shares([line.split(":")[0] for line in lines])
        steps = [{'{"answer": "': 1}, answer, {'"}': 1}] if is_json else [answer]
        return "".join(next(iter(step)) for step in steps), listed_tokens(*steps)


def listed_tokens(*steps):
    """As OpenAI lists them. Each step maps tokens to probabilities, the generated one first."""
    tokens = [[{"token": token, "logprob": math.log(p)} for token, p in step.items()] for step in steps]
    return [{**top[0], "top_logprobs": top} for top in tokens]


def chat_reply(*steps, **message):
    tokens = listed_tokens(*steps)
    said = {"content": "".join(token["token"] for token in tokens), **message}
    return {"model": PIN, "choices": [{"message": said, "logprobs": {"content": tokens} if steps else None}]}
