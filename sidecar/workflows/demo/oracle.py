"""Two local models behind HTTP, speaking `systemone`, with switches to make it hang or retire them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from sidecar.config.settings import Address
from sidecar.server.listener import bind, url_of
from sidecar.workflows.demo import word_match

PIN = "py3langid-0.4"


class DemoOracle:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        self._models: dict[str, Callable[[str, Any], Any]] = {PIN: self._language, word_match.PIN: word_match.answer}
        self.state = "heal"

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/v1/systemone", self._ask)
        app.router.add_post("/control/{state:hang|retire|heal}", self._control)
        app.router.add_get("/healthz", self._health)
        sockets, runner = bind(address), web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            for bound in sockets:
                await web.SockSite(runner, bound).start()
            yield url_of(address, sockets)
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"oracle": self.state})

    async def _control(self, request: web.Request) -> web.Response:
        self.state = request.match_info["state"]
        return await self._health(request)

    async def _ask(self, request: web.Request) -> web.Response:
        try:
            sent = await request.json()
            if self.state == "hang":
                await asyncio.Event().wait()
            model = PIN if sent["model"] == "jev-latest" else sent["model"]
            if self.state == "retire" or model not in self._models:
                return _error(f"Unknown model: {sent['model']}")
            text = str(sent["state"])
            answers = {id: self._models[model](text, question) for id, question in sent["questions"].items()}
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
            languages = "Ask a choice between ISO 639-1 codes, or a noul: is it English?"
            return _error(f"Invalid request. {languages} For any other question, pin {word_match.PIN}.")
        usage = {"input_tokens": len(text.split()), "output_tokens": len(answers)}
        return web.json_response({"model": model, "answers": answers, "usage": usage})

    def _language(self, text: str, question: dict[str, Any]) -> dict[str, Any]:
        ranked = {language: float(p) for language, p in self._identifier.rank(text[:10_000])}
        if question["type"] == "noul":
            return {"type": "noul", "noul": round(ranked["en"], 4)}
        total = sum(ranked[language] for language in question["criteria"])
        shares = {language: round(ranked[language] / total, 4) for language in question["criteria"]}
        choice = max(sorted(shares), key=shares.__getitem__)
        # Its confidence is among all the languages that it knows, and not only those on offer.
        return {"type": "choice", "choice": choice, "confidence": round(ranked[choice], 4), "probabilities": shares}


def _error(message: str) -> web.Response:
    return web.json_response({"detail": {"error_type": "api_usage_error", "message": message}}, status=400)
