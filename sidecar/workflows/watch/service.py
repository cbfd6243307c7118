"""A watcher that keeps going: passes, metrics, reloads, and a line whenever a gate's figures have moved."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from typing import TypeVar, get_args

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sidecar.config.loader import Loader
from sidecar.config.reloading import Reloader
from sidecar.config.settings import Address
from sidecar.core.errors import BadInput
from sidecar.core.guard import BAR
from sidecar.core.records import CLOCK_SKEW_S
from sidecar.core.state import Blindness, State
from sidecar.core.withdrawal import GateName
from sidecar.server.gauges import GateLabels, gate_enum_gauges, gate_gauges, withdrawal_gauges
from sidecar.server.listener import bind
from sidecar.server.metrics import PREFIX
from sidecar.workflows.watch.report import GateReport, Pass
from sidecar.workflows.watch.watcher import Watcher

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LINE_EVERY_S = 60
#: Those that raise an alert come first, so that one gate's cause does not silence another's.
_CAUSES: tuple[Blindness, ...] = ("overdue", "repeats", "unread", "no_outcome_yet")


@dataclass(eq=False)
class WatchGauges(Collector):
    #: When the last pass began that read and stored everything. Until there is one, when the watcher started.
    whole_pass_at: float
    last: Pass | None = None
    #: Gates whose guard has fired in the pass that is under way.
    early: dict[GateName, GateReport] = field(default_factory=dict)

    def collect(self) -> Iterator[Metric]:
        last, early = self.last, list(self.early.values())
        # By labels, since a reload may have replaced the gate of the last pass.
        gates = {GateLabels(g.oracle, g.decision, g.question): g for g in (*(last.gates if last else ()), *early)}
        for name, help, value in (
            (
                "watch_last_pass_timestamp_seconds",
                "When the last pass with no error began, refused segments aside.",
                self.whole_pass_at,
            ),
            ("watch_newest_record_timestamp_seconds", "The newest record read.", last and last.newest_record),
            ("watch_torn_lines", "Lines of the log that could not be read.", last and last.torn_lines),
            ("watch_refused_segments", "Archived segments that stay unreadable.", last and last.refused_segments),
            (
                "watch_clock_skew_seconds",
                f"How far records of the last day show clocks to differ, if by over {CLOCK_SKEW_S} s.",
                last and last.clock_skew and last.clock_skew.seconds,
            ),
            ("watch_bar", "The evidence at which a gate is withdrawn.", BAR),
        ):
            yield GaugeMetricFamily(PREFIX + name, help, value=value or 0)

        def each(value_of: Callable[[GateReport], T]) -> dict[GateLabels, T]:
            return {labels: value_of(gate) for labels, gate in gates.items()}

        for name, help, counts in (
            ("watch_applied", "Overrides that the gate in force has applied.", each(lambda g: g.applied)),
            ("watch_fixed", "Cases among them that it fixed.", each(lambda g: g.fixed)),
            ("watch_broken", "Cases that it broke, or may have.", each(lambda g: g.broken)),
            ("watch_graded", "Cases that have an outcome.", each(lambda g: g.cases - g.pending)),
            ("watch_pending", "Cases that have no outcome yet.", each(lambda g: g.pending)),
            ("watch_overdue", "Cases with no outcome after outcome_due_days.", each(lambda g: g.overdue)),
            (
                "watch_applied_while_withdrawn",
                "Overrides that it applied when every replica should have seen its withdrawal.",
                each(lambda g: g.applied_while_withdrawn),
            ),
        ):
            yield from gate_gauges(name, help, counts, sum)
        yield from gate_gauges("watch_evidence", "The guard's evidence of harm.", each(lambda g: g.evidence))
        rates = {labels: g.override_rate for labels, g in gates.items() if g.override_rate is not None}
        shifted = {g.override_rate for g in gates.values() if g.out_of_band}
        yield from gate_gauges(
            "watch_override_rate",
            "The share of recent consults that it overrode.",
            rates,
            lambda several: max(several, key=lambda rate: (rate in shifted, rate)),
        )
        for name, help, flags in (
            ("watch_out_of_band", "1 while that is outside its measured band.", each(lambda g: g.out_of_band)),
            (
                "watch_unstored",
                "1 while the guard has fired and no withdrawal is stored.",
                each(lambda g: not g.is_stored),
            ),
            ("watch_blind", "1 while its state is blind.", each(lambda g: g.state == "blind")),
        ):
            yield from gate_gauges(name, help, flags)
        yield from gate_enum_gauges(
            "watch_state", "1 for the gate's state.", "state", each(lambda g: g.state), get_args(State)
        )
        yield from gate_enum_gauges(
            "watch_blindness",
            "1 for the cause, while harm would not show: overdue, no_outcome_yet, repeats or unread.",
            "cause",
            each(lambda g: g.blindness),
            _CAUSES,
        )
        yield from withdrawal_gauges(each(lambda g: g.withdrawal))


def keep_watching(
    watcher: Watcher, loader: Loader, listen: Address, every_s: float, say: Callable[[str], None]
) -> None:
    """Until it is interrupted. A pass that fails leaves the last one's time standing, which alerts."""
    gauges, shown = WatchGauges(time.time()), dict[GateName, tuple[GateReport, float]]()
    ProcessCollector(registry=(registry := CollectorRegistry()))
    registry.register(gauges)
    logger.info("listening on http://%s", _serve_metrics(listen, registry))
    logger.info("watching %s", ", ".join(watcher.sources))

    def show(gate: GateReport) -> None:
        last, at = shown.get(gate.name, (None, -math.inf))
        is_news = not last or (gate.state, gate.is_stored) != (last.state, last.is_stored)
        if is_news or (gate != last and time.time() - at > _LINE_EVERY_S):
            say(str(gate))
            shown[gate.name] = gate, time.time()

    def show_early(gate: GateReport) -> None:
        gauges.early = {**gauges.early, gate.name: gate}
        show(gate)

    watcher.on_early_alarm, watcher.keeps_running = show_early, True
    errors: list[str] = []
    reloader = Reloader(loader, loader.load, watcher.settings)
    while True:
        began, before, skew = time.time(), errors, gauges.last and gauges.last.clock_skew
        if reloader.files_have_changed():
            with reloader.attempt():
                watcher.settings = reloader.new_settings()
        try:
            done = watcher.run_pass()
        except Exception as error:
            errors = [str(error)]
            if not isinstance(error, BadInput) and errors != before:
                logger.exception("internal error in a pass")
        else:
            gauges.last, gauges.early, errors = done, {}, done.errors
            # Cold storage has an alert of its own, and must not hide a watcher that really stops.
            if errors == done.refusals and not reloader.error:
                gauges.whole_pass_at = began
            if done.clock_skew and done.clock_skew != skew:
                logger.warning("%s", done.clock_skew)
            for gate in done.gates:
                show(gate)
        for message in (message for message in errors if message not in before):
            logger.error("%s", message)
        time.sleep(every_s)


def _serve_metrics(listen: Address, registry: CollectorRegistry) -> Address:
    """On the sockets that a sidecar would take for this address. Gives the address with its port."""
    for bound in (sockets := bind(listen)):
        server = ThreadingHTTPServer(listen, MetricsHandler.factory(registry), bind_and_activate=False)
        server.socket.close()
        server.socket = bound
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return listen._replace(port=sockets[0].getsockname()[1])
