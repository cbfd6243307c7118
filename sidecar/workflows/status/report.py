"""What `sidecar status` finds. These are the fields of its JSON."""

from datetime import datetime

import msgspec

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


class Status(msgspec.Struct, frozen=True, kw_only=True):
    attention: list[Attention]
    oracles: list[OracleReport]
    escalations: list[Escalation]
    gates: list[GateReport]
    sources: list[str]
    since: datetime
    #: In Unix seconds.
    newest_record: float | None
    torn_lines: int
