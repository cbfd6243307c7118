"""Which address serves which routes, and the routes that only report."""

from importlib.resources import files

import orjson
from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from sidecar.core.text import printable
from sidecar.serving.access import check_access
from sidecar.serving.rejection import Cause, Rejected
from sidecar.serving.routes import Handler, Routes
from sidecar.serving.service import Service
from sidecar.serving.status import status


def build_app(service: Service, *, admin_only: bool = False) -> web.Application:
    routes = Routes(service)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(service.metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def healthz(_: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def readyz(_: web.Request) -> web.Response:
        return _json({"status": "draining"}, 503) if service.draining else _json({"status": "ok"})

    async def report(request: web.Request) -> web.Response:
        check_access(request.headers, service.pipeline.settings)
        return _json(status(service))

    async def openapi(_: web.Request) -> web.Response:
        return web.Response(
            body=files(__package__).joinpath("openapi.json").read_bytes(), content_type="application/json"
        )

    table: dict[str, tuple[str, Handler]] = {
        "/metrics": ("GET", metrics),
        "/healthz": ("GET", healthz),
        "/readyz": ("GET", readyz),
    }
    if not admin_only:
        table |= {
            "/v1/decide/{decision}": ("POST", routes.decide),
            "/proxy/{rest:.*}": ("*", routes.proxy),
            "/v1/outcomes": ("POST", routes.outcomes),
            "/status": ("GET", report),
            "/openapi.json": ("GET", openapi),
        }

    async def unknown(request: web.Request) -> web.Response:
        listed = ", ".join(path.replace("{rest:.*}", "{oracle}/...") for path in table)
        raise Rejected(Cause.UNKNOWN_ROUTE, f"there is no route {printable(request.path)}; the routes are {listed}")

    app = web.Application()
    for path, (method, handler) in table.items():
        resource = app.router.add_resource(path)
        if method == "GET":
            resource.add_route("HEAD", routes.guarded(handler))
        resource.add_route(method, routes.guarded(handler))
        if method != "*":
            resource.add_route("*", routes.guarded(_only(method)))
    app.router.add_route("*", r"/{rest:[\s\S]*}", routes.guarded(unknown))
    return app


def _only(method: str) -> Handler:
    async def refuse(_: web.Request) -> web.Response:
        raise Rejected(
            Cause.WRONG_METHOD, f"this route takes {method}", allow="GET, HEAD" if method == "GET" else method
        )

    return refuse


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")
