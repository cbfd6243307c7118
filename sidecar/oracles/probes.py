"""Probes: minimal calls that the sidecar makes by itself, to check a pin when traffic does not."""

import asyncio
import math
import random
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from sidecar.core.consult import Asked, Leg
from sidecar.core.reasons import ORACLE_FAULTS, Reason
from sidecar.oracles.oracle import Oracle
from sidecar.oracles.transport import Call

FIRST_PAUSE_S = 1.0
#: A page resolves at most this long after the pin is back.
LONGEST_PAUSE_S = 30.0
#: While an oracle that has never answered stays down. Such calls may be billed although they fail.
LONGEST_OUTAGE_PAUSE_S = 300.0
LISTING_EVERY_S = 6 * 3600.0

_WORTH_REPEATING = ORACLE_FAULTS | {Reason.RATE_LIMITED}


async def probe(oracle: Oracle) -> Leg:
    sent, accepted = oracle.settings.protocol.probe
    call = oracle.question_call(Asked("probe", sent, "probe"), b'"Hello"')
    call = replace(call, asked=(Asked("probe", accepted, "probe"),))
    return (await oracle.call(call, _budget_s(oracle)))[0]


async def read_listing(oracle: Oracle) -> None:
    """Some vendors date a model's retirement in their list of models, which costs nothing to fetch."""
    if oracle.settings.pin and oracle.settings.models_path:
        await oracle.call(Call(method="GET", path=oracle.settings.models_path), _budget_s(oracle))


async def keep_probing(oracle: Oracle, record: Callable[[Leg], None]) -> None:
    """Probe at start-up, while a fault lasts and, if asked to, when idle. Runs until it is cancelled."""
    settings, watch, clock = oracle.settings, oracle.state.watch, oracle.clock
    faulted = asyncio.Event()
    watch.on_fault = faulted.set

    def in_fault() -> bool:
        return bool(watch.key_fault or (settings.pin and watch.pin_retired))

    async def rest(seconds: float) -> None:
        faulted.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if in_fault() else seconds):
                await faulted.wait()

    pauses = _pauses(LONGEST_OUTAGE_PAUSE_S)
    while watch.checked_at is None:
        record(leg := await probe(oracle))
        if leg.reason not in _WORTH_REPEATING or in_fault():
            break
        await rest(next(pauses))

    next_listing, probed_at = clock(), clock()
    while True:
        pauses = _pauses(LONGEST_PAUSE_S)
        while in_fault():
            await asyncio.sleep(next(pauses))
            if in_fault():
                record(await probe(oracle))
        if clock() >= next_listing:
            next_listing = clock() + LISTING_EVERY_S
            await read_listing(oracle)
        next_probe = max(watch.checked_at or 0, probed_at) + (settings.probe_idle_s or math.inf)
        if clock() >= next_probe:
            record(await probe(oracle))
            probed_at = clock()
        else:
            await rest(min(next_probe, next_listing) - clock())


def _pauses(longest_s: float) -> Iterator[float]:
    """Doubling, with jitter: replicas that met a fault together should not probe together."""
    pause = FIRST_PAUSE_S
    while True:
        yield pause * random.uniform(0.75, 1)
        pause = min(pause * 2, longest_s)


def _budget_s(oracle: Oracle) -> float:
    """Nobody waits for a probe, and the first one pays for a cold connection."""
    return max(oracle.settings.deadline_s, 2.0)
