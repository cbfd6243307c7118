"""The review page's server: a few static files, and the review service behind five routes."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.resources import files
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from sidecar.core.errors import BadInput
from sidecar.core.labels import text_of
from sidecar.core.outcome import MAX_NAME
from sidecar.core.question import Option, label
from sidecar.server.access import AccessPolicy
from sidecar.server.rejection import Rejected, RejectionCause
from sidecar.workflows.review.service import NotAnOption, ReviewService, StaleTask, View
from sidecar.workflows.review.tasks import Task

logger = logging.getLogger(__name__)

_LOOK_EVERY_S = 5.0
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "machine", "session", "options", "values")
    },
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME)]


class _Look(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    session: _Name
    goes_on: bool = False
    shown: _Name | None = None
    #: The name of the question that it has shown. A review of another may have started at this address since.
    question: _Name | None = None
    #: The page still has the task that it has shown, which may be large.
    has_task: bool = False


class _Undo(_Look, kw_only=True):
    consult_id: _Name


class _Label(_Undo, kw_only=True):
    truth: Option | None


Sent = TypeVar("Sent", bound=_Look)


@asynccontextmanager
async def serving(
    service: ReviewService, sockets: list[socket.socket], grader: str, token: str | None, on_change: Callable[[], None]
) -> AsyncIterator[None]:
    """`on_change` is called on the service's thread whenever the review may have moved on."""
    with ThreadPoolExecutor(1, "service") as thread:
        routes = _Routes(service, thread, grader, token, on_change)
        app = web.Application(middlewares=[routes.guard])
        for path, (name, kind) in _FILES.items():
            app.router.add_get(path, partial(_file, (files(__package__) / "static" / name).read_bytes(), kind))
        for handler in (routes.view, routes.label, routes.undo, routes.finish, routes.leave):
            app.router.add_post(f"/{handler.__name__}", handler)
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=5)).setup()
        looking = asyncio.create_task(routes.keep_looking())
        try:
            for bound in sockets:
                await web.SockSite(runner, bound).start()
            yield
        finally:
            looking.cancel()
            await runner.cleanup()


class _Routes:
    def __init__(
        self,
        service: ReviewService,
        thread: ThreadPoolExecutor,
        grader: str,
        token: str | None,
        on_change: Callable[[], None],
    ) -> None:
        self._service, self._grader, self._on_change = service, grader, on_change
        self._access = AccessPolicy(
            token, "send the review's token in Sidecar-Token", "--token-env is given", has_page=True
        )
        self._on_its_thread = partial(asyncio.get_running_loop().run_in_executor, thread)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._access.check(request.headers, is_static_file=request.path in _FILES)
            return await handler(request)
        except Rejected as rejected:
            return _json({"error": str(rejected)}, rejected.status)
        except NotAnOption as error:
            return _json({"error": str(error)}, 400)
        except BadInput as error:
            # Its words may name an answer, so they are for the terminal alone.
            logger.error("%s", error)
            return _json({"error": "the review cannot go on just now; its terminal says why"}, 503)

    async def view(self, request: web.Request) -> web.Response:
        return await self._reply(await _read(request, _Look))

    async def label(self, request: web.Request) -> web.Response:
        sent = await _read(request, _Label)
        return await self._reply(sent, partial(self._service.label, sent.session, sent.consult_id, sent.truth))

    async def undo(self, request: web.Request) -> web.Response:
        sent = await _read(request, _Undo)
        return await self._reply(sent, partial(self._service.undo, sent.session, sent.consult_id))

    async def finish(self, request: web.Request) -> web.Response:
        sent = await _read(request, _Look)
        return await self._reply(sent, partial(self._service.finish, sent.session))

    async def leave(self, request: web.Request) -> web.Response:
        await self._on_its_thread(self._service.leave, (await _read(request, _Look)).session)
        return _json({})

    async def keep_looking(self) -> None:
        """The labels of a page that was closed become final with no request."""
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            # The next request meets the same fault, and reports it.
            with suppress(BadInput):
                await self._on_its_thread(self._on_change)

    async def _reply(self, sent: _Look, store: Callable[[], None] | None = None) -> web.Response:
        question = self._service.question
        if sent.question != question:
            sent, store = _Look(session=sent.session), None

        def work() -> tuple[bool, View]:
            is_stored = store is not None
            try:
                if store:
                    store()
            except StaleTask:
                is_stored = False
            view = self._service.view(sent.session, goes_on=sent.goes_on, shown=sent.shown)
            self._on_change()
            return is_stored, view

        is_stored, (standing, task, labels, cases, undoable) = await self._on_its_thread(work)
        is_known = task is not None and sent.has_task and task.consult_id == sent.shown
        progress = {
            "grader": self._grader,
            "question": question,
            "labels": labels,
            "cases": cases,
            **standing._asdict(),
        }
        return _json({"stored": is_stored, **progress, "undoable": undoable, "task": task and _shown(task, is_known)})


def _shown(task: Task, is_known: bool) -> dict[str, object]:
    """The input goes as JSON inside a string, since a browser that parsed it would round its numbers."""
    if is_known:
        return {"consult_id": task.consult_id}
    return {
        "consult_id": task.consult_id,
        "question": msgspec.json.encode(task.instructions or "").decode(),
        "input": task.input.decode(),
        "options": [
            {"value": each.value, "name": _name(each.value), "description": text_of(each.description or "")}
            for each in task.options
        ],
        "offers_cannot_tell": task.offers_cannot_tell,
    }


def _name(option: Option) -> str:
    return ("Yes" if option else "No") if isinstance(option, bool) else label(option)


async def _file(content: bytes, kind: str, _: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8", headers=_HEADERS)


async def _read(request: web.Request, kind: type[Sent]) -> Sent:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Rejected(RejectionCause.INVALID_REQUEST, f"the request cannot be read: {error}") from None


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", headers=_HEADERS)
