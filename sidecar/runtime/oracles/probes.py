"""Calls that the sidecar makes by itself: probes, which check an oracle when traffic does not, and keepalives."""

import asyncio
import logging
import math
import random
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from sidecar.core.consult import Asked, Leg
from sidecar.core.deadline import TimeBudget
from sidecar.core.reasons import Reason
from sidecar.protocols import notices
from sidecar.runtime.offload import by_size
from sidecar.runtime.oracles.attempts import Attempts
from sidecar.runtime.oracles.oracle import Exchange, Oracle
from sidecar.runtime.oracles.pool import IDLE_S, LATE_CONNECT_S
from sidecar.runtime.oracles.rationing import LONGEST_REST_S
from sidecar.runtime.oracles.replies import read_reply
from sidecar.runtime.oracles.transport import Call

logger = logging.getLogger(__name__)

FIRST_PAUSE_S = 1.0
#: While the pin or the key is refused. Such calls are free, and a page resolves at most this long after the mend.
LONGEST_PAUSE_S = 30.0
#: While an oracle fails or drifts. Such calls may be billed.
LONGEST_BILLED_PAUSE_S = 300.0
LISTING_EVERY_S = 6 * 3600.0
_MOST_PAGES = 50
#: Servers end a connection now and then. One that does so this often in a row will not keep any for a keepalive.
_MOST_CLOSES = 3


async def probe(oracle: Oracle) -> Leg:
    return (await _probe(oracle)).leg


async def read_listing(oracle: Oracle) -> list[str]:
    """The models on offer. Some vendors date a model's retirement in that list, which costs nothing to fetch."""
    models: list[str] = []
    if not ((settings := oracle.settings).pin and settings.models_path):
        return models
    call = Call(method="GET", path=settings.models_path, headers=settings.protocol.headers)
    for _ in range(_MOST_PAGES):
        if (reply := (await oracle.probe(call)).reply) is None:
            break
        page = await by_size(len(reply.body), read_reply, settings, call, reply)
        models += notices.models_in(page.parsed) if reply.status == 200 else ()
        if (query := notices.next_page(page.parsed)) is None or query == call.query:
            break
        call = replace(call, query=query)
    return list(dict.fromkeys(models))


async def keep_probing(oracle: Oracle, record: Callable[[Leg], None]) -> None:
    """Probe at start-up, while there is a doubt to settle and, if asked to, when idle. Runs until it is cancelled."""
    health, clock, changed = oracle.state.health, oracle.clock, asyncio.Event()
    health.on_change = changed.set
    doubted_since, pause_s, jitter = None, FIRST_PAUSE_S, _jitter()
    probed_at = next_listing = -math.inf
    while True:
        if health.doubted_since != doubted_since:
            doubted_since, pause_s = health.doubted_since, FIRST_PAUSE_S
        if health.checked_at is None and probed_at == -math.inf:
            due = clock()
        elif doubted_since is not None:
            longest_s = LONGEST_PAUSE_S if health.is_refused else LONGEST_BILLED_PAUSE_S
            due = max(doubted_since, probed_at) + min(pause_s, longest_s) * jitter
        else:
            due = max(health.checked_at or 0, probed_at) + (oracle.settings.probe_idle_s or math.inf)
        due = max(due, health.no_probe_until)
        listing_due = math.inf if health.is_refused or health.is_failing else max(next_listing, health.no_probe_until)

        if clock() >= due:
            try:
                exchange = await _probe(oracle)
            except asyncio.CancelledError:
                # The oracle may have got it, and may bill it.
                detail = "a reload or a shutdown cut the probe short"
                cost = price.of(1) if (price := oracle.settings.price) else None
                record(
                    Leg(oracle=oracle.settings.name, reason=Reason.SHED, detail=detail, calls={"probe": 1}, cost=cost)
                )
                raise
            record(exchange.leg)
            probed_at, pause_s, jitter = clock(), min(pause_s * 2, LONGEST_BILLED_PAUSE_S), _jitter()
            health.no_probe_until = probed_at + min(exchange.retry_after_s, LONGEST_REST_S)
        elif clock() >= listing_due:
            next_listing = clock() + LISTING_EVERY_S
            await read_listing(oracle)
        else:
            changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(due - clock(), listing_due - clock(), LISTING_EVERY_S)):
                    await changed.wait()


async def _probe(oracle: Oracle) -> Exchange:
    sent, accepted = oracle.settings.protocol.probe
    call = oracle.question_call((Asked("probe", sent, "probe"),), b'"Hello"')
    return await oracle.probe(replace(call, asked=(Asked("probe", accepted, "probe"),), is_probe=True))


def _jitter() -> float:
    """Replicas that met a fault together should not probe together."""
    return random.uniform(0.75, 1)


async def keep_alive(oracle: Oracle) -> None:
    """Runs until it is cancelled, or until its requests turn out to cost the very connections that they should keep."""
    settings, state, closes = oracle.settings, oracle.state, 0
    every_s = min(settings.keep_warm_s, IDLE_S * 0.9)
    while closes < _MOST_CLOSES:
        if (idle_s := oracle.clock() - state.called_at) < every_s and not closes:
            await asyncio.sleep(every_s - idle_s)
        elif state.limits.of().is_resting:
            await asyncio.sleep(every_s)
        else:
            closes = closes + 1 if await _request_ends_connection(oracle) else 0
    logger.warning("keep_warm_s has stopped for oracle %s, which ends its connection after each GET", settings.name)


async def _request_ends_connection(oracle: Oracle) -> bool:
    """A GET reaches no model. Many servers frame their reply to a HEAD so that the connection cannot be used again."""
    settings = oracle.settings
    call = Call(method="GET", path=settings.models_path or settings.path, headers=settings.protocol.headers)
    attempts = Attempts(call, TimeBudget.whole(LATE_CONNECT_S, oracle.clock()), oracle.send, oracle.clock)
    try:
        async with asyncio.timeout(LATE_CONNECT_S):
            attempt = await oracle.send(call, "keepalive", attempts)
    except TimeoutError:
        return False
    except Exception:
        logger.exception("internal error in a keepalive for oracle %s", settings.name)
        return False
    return attempt.is_stale or bool(attempt.reply and "close" in attempt.reply.headers.get("Connection", "").lower())
