"""What `sidecar status` finds. These are the fields of its JSON."""

from datetime import datetime

import msgspec

from sidecar.core.budget import Unit
from sidecar.workflows.watch.report import GateReport


class Attention(msgspec.Struct, frozen=True):
    what: str
    next: str


class OracleReport(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    #: Those that asked it, or would have if they had not been skipped.
    consults: int
    skipped: int
    #: By reason, the commonest first.
    failures: dict[str, int]
    #: Other oracles' consults that were also put to this one. They are not among `consults`, nor their failures above.
    mirrored: int
    mirror_failures: dict[str, int]
    #: Retries, hedges, mirrored calls and probes too.
    calls: int
    #: Of the consults that called it, to within a tenth.
    median_ms: float | None
    p99_ms: float | None
    #: That of the newest reply.
    model: str | None
    retires_at: datetime | None
    #: On all those calls, at the prices of their time. Not known without any.
    spent: float | None


class Escalation(msgspec.Struct, frozen=True):
    """Of a decision's consults that asked its oracles in turn, how many went on to a later one."""

    decision: str
    oracle: str
    consults: int
    escalated: int


class BudgetReport(msgspec.Struct, frozen=True, kw_only=True):
    """One cap, over the present UTC day. Amounts are in its unit."""

    oracle: str
    unit: Unit
    cap: float
    used: float
    #: By the log, the largest first.
    spent_on: dict[str, float]
    busiest_hour: datetime | None
    in_busiest_hour: float
    failed_calls: int
    #: Consults that ended as `over_budget`, and whether the newest did.
    refused: int
    is_refusing: bool
    store_error: str | None


class Status(msgspec.Struct, frozen=True, kw_only=True):
    attention: list[Attention]
    oracles: list[OracleReport]
    escalations: list[Escalation]
    budgets: list[BudgetReport]
    gates: list[GateReport]
    sources: list[str]
    since: datetime
    #: In Unix seconds.
    newest_record: float | None
    torn_lines: int
