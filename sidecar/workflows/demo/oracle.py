"""Local models behind HTTP, speaking `systemone`, with switches to make it hang or retire all but the newest."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from statistics import fmean
from typing import Any

from aiohttp import web
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from sidecar.config.settings import Address
from sidecar.server.listener import bind, url_of
from sidecar.workflows.demo import word_match

PIN = "py3langid-0.4"
#: It also judges each word alone, and averages. So some answers differ, and its scores run lower.
NEXT_PIN = "word-vote-1"
_MOST_WORDS = 30


class DemoOracle:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        self._rank_word = lru_cache(4096)(self._rank)
        self._models: dict[str, Callable[[str, Any], Any]] = {
            PIN: partial(_language, self._rank),
            NEXT_PIN: partial(_language, self._vote),
            word_match.PIN: word_match.answer,
        }
        self.state = "heal"

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/v1/systemone", self._ask)
        app.router.add_post("/control/{state:hang|retire|heal}", self._control)
        app.router.add_get("/v1/models", self._list)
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

    @property
    def _served(self) -> list[str]:
        return [NEXT_PIN] if self.state == "retire" else list(self._models)

    async def _list(self, _: web.Request) -> web.Response:
        return web.json_response({"models": [{"name": name} for name in self._served]})

    async def _ask(self, request: web.Request) -> web.Response:
        try:
            sent = await request.json()
            if self.state == "hang":
                await asyncio.Event().wait()
            model = PIN if sent["model"] == "jev-latest" else sent["model"]
            if model not in self._served:
                return _error(f"Unknown model: {sent['model']}")
            text = str(sent["state"])
            answers = {id: self._models[model](text, question) for id, question in sent["questions"].items()}
        except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
            languages = "Ask a choice between ISO 639-1 codes, or a noul: is it English?"
            return _error(f"Invalid request. {languages} For any other question, pin {word_match.PIN}.")
        usage = {"input_tokens": len(text.split()), "output_tokens": len(answers)}
        return web.json_response({"model": model, "answers": answers, "usage": usage})

    def _rank(self, text: str) -> dict[str, float]:
        return {language: float(p) for language, p in self._identifier.rank(text[:10_000])}

    def _vote(self, text: str) -> dict[str, float]:
        whole = self._rank(text)
        words = [self._rank_word(f" {word} ") for word in re.findall(r"\w{1,40}", text)[:_MOST_WORDS]] or [whole]
        return {language: (p + fmean([word[language] for word in words])) / 2 for language, p in whole.items()}


def _language(rank: Callable[[str], dict[str, float]], text: str, question: dict[str, Any]) -> dict[str, Any]:
    ranked = rank(text)
    if question["type"] == "noul":
        return {"type": "noul", "noul": round(ranked["en"], 4)}
    total = sum(ranked[language] for language in question["criteria"])
    shares = {language: round(ranked[language] / total, 4) for language in question["criteria"]}
    choice = max(sorted(shares), key=shares.__getitem__)
    # Its confidence is among all the languages that it knows, and not only those on offer.
    return {"type": "choice", "choice": choice, "confidence": round(ranked[choice], 4), "probabilities": shares}


def _error(message: str) -> web.Response:
    return web.json_response({"detail": {"error_type": "api_usage_error", "message": message}}, status=400)
