"""Which address serves which routes. Every refusal is JSON that names its cause, and nothing is ever a 500."""

import logging
from importlib.resources import files
from typing import Any

import orjson
from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from sidecar import __version__
from sidecar.config.settings import DecisionSettings, QuestionSettings
from sidecar.core.reasons import Reason
from sidecar.core.records import timestamp
from sidecar.core.state import gate_state
from sidecar.core.text import printable
from sidecar.runtime.byte_budget import BudgetFull
from sidecar.runtime.oracles.oracle import Oracle
from sidecar.server.listener import Handler
from sidecar.server.rejection import Rejected, RejectionCause
from sidecar.server.routes import Routes, error_response
from sidecar.server.service import Service

logger = logging.getLogger(__name__)

_READ = ("GET", "HEAD")
_OPENAPI = files(__package__).joinpath("openapi.json").read_bytes()


class App:
    def __init__(self, service: Service, *, admin_only: bool = False) -> None:
        self._service, routes = service, Routes(service)
        #: Each path's methods and handler. The drop-in route checks its own methods.
        self.table: dict[str, tuple[tuple[str, ...], Handler]] = {
            "/metrics": (_READ, self._metrics),
            "/healthz": (_READ, self._healthz),
            "/readyz": (_READ, self._readyz),
        }
        if not admin_only:
            self.table |= {
                "/v1/decide/{decision}": (("POST",), routes.decide),
                "/proxy/{oracle}/{path}": ((), routes.proxy),
                "/v1/outcomes": (("POST",), routes.outcomes),
                "/status": (_READ, self._status),
                "/openapi.json": (_READ, self._openapi),
            }
        self._prefixes = [(path.partition("{")[0], path) for path in self.table if "{" in path]

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._handler(request)(request)
        except Rejected as rejected:
            response = self._refusal(rejected)
        except BudgetFull:
            message = "the sidecar holds as many bodies as max_buffered_mb allows; try again"
            response = self._refusal(Rejected(RejectionCause.BUSY, message))
            response.headers["Retry-After"] = "1"
        except Exception:
            logger.exception("internal error on %s", printable(request.path))
            self._service.metrics.count_internal_error()
            # SDKs retry a 500, and raise at once on this.
            response = error_response(424, Reason.INTERNAL, "a bug in the sidecar; use the own answer")
        if not request.content.is_eof():
            response.force_close()
        return response

    def _refusal(self, rejected: Rejected) -> web.Response:
        self._service.metrics.count_rejection(rejected.cause)
        response = error_response(rejected.status, rejected.cause, str(rejected))
        if rejected.allow:
            response.headers["Allow"] = rejected.allow
        return response

    def _handler(self, request: web.BaseRequest) -> Handler:
        # The path as it was sent: anything percent-encoded or with dots in it then matches no route.
        path = request.rel_url.raw_path
        for prefix, pattern in self._prefixes:
            if path.startswith(prefix):
                path = pattern
        if path not in self.table:
            routes = ", ".join(self.table)
            raise Rejected(
                RejectionCause.UNKNOWN_ROUTE, f"there is no route {printable(path)}; the routes are {routes}"
            )
        methods, handler = self.table[path]
        if methods and request.method not in methods:
            raise Rejected(RejectionCause.WRONG_METHOD, f"this route takes {methods[0]}", allow=", ".join(methods))
        return handler

    async def _metrics(self, _: web.BaseRequest) -> web.Response:
        text = generate_latest(self._service.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _healthz(self, _: web.BaseRequest) -> web.Response:
        return _json({"status": "ok"})

    async def _readyz(self, _: web.BaseRequest) -> web.Response:
        return _json({"status": "draining"}, 503) if self._service.draining else _json({"status": "ok"})

    async def _status(self, request: web.BaseRequest) -> web.Response:
        self._service.access.check(request.headers)
        return _json(status(self._service))

    async def _openapi(self, _: web.BaseRequest) -> web.Response:
        return web.Response(body=_OPENAPI, content_type="application/json")


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")


def status(service: Service) -> dict[str, Any]:
    settings, withdrawals = service.pipeline.settings, service.pipeline.withdrawals
    return {
        "version": __version__,
        "disabled": settings.disabled,
        "withdrawals_error": withdrawals.fault,
        "reload_error": service.reload_error,
        "log": {"failing": service.log.failing, "archive_backlog": service.log.backlog[0]},
        "oracles": {name: _oracle(oracle) for name, oracle in service.pipeline.oracles.items()},
        "decisions": {
            name: {
                "mode": decision.mode,
                "enforce_share": decision.enforce_share,
                "oracles": decision.oracles,
                **_questions(service, decision),
            }
            for name, decision in settings.decisions.items()
        },
    }


def _questions(service: Service, decision: DecisionSettings) -> dict[str, Any]:
    shown = {
        id: {
            "fingerprints": each.fingerprints,
            "gates": {oracle: _gate(service, each, oracle) for oracle in each.gates},
        }
        for id, each in decision.questions.items()
    }
    return {"questions": shown} if decision.names_questions else shown[decision.name]


def _gate(service: Service, question: QuestionSettings, oracle: str) -> dict[str, Any]:
    gate, name, withdrawals = question.gates[oracle], question.gate_name(oracle), service.pipeline.withdrawals
    misfit, former_id = service.fit.misfits[name], service.pipeline.settings.former_id
    is_withdrawn = withdrawals.is_withdrawn(name, former_id)
    return {
        "id": gate.id,
        "state": gate_state(is_withdrawn=is_withdrawn, misfit=misfit),
        **gate.rule,
        "measured": gate.measured,
        "reason": gate.reason,
        "misfit": withdrawals.why(name, former_id) or misfit,
        "withdrawn": is_withdrawn,
    }


def _oracle(oracle: Oracle) -> dict[str, Any]:
    settings, health = oracle.settings, oracle.state.health
    protocol_error = oracle.protocol_errors.current
    return {
        "protocol": settings.protocol.name,
        "pin": settings.pin,
        "pin_retired": health.pin_retired,
        "retires_at": oracle.retires_at and timestamp(oracle.retires_at),
        "model_changed": health.model_changed,
        "model_drift": health.drift,
        "credential_fault": settings.key_fault or health.key_fault,
        "probe_failing": health.is_probe_failing,
        "misunderstanding": protocol_error and {"reason": protocol_error[0], "detail": protocol_error[1]},
        "breaker": oracle.state.breaker.state,
        "in_flight": oracle.state.in_flight,
    }
