"""The configuration file's keys, with their defaults and accept rules. docs/configuration.md explains them.

Each key is declared here and nowhere else. Those in a `Keys` class reach the settings as they are, since the settings
extend that class. The table below it adds the keys that loading turns into something else, such as a gate's file.
"""

from datetime import date
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from sidecar.core.answer import Scalar
from sidecar.core.gate import Escalate, Mode, Operator
from sidecar.core.price import Price
from sidecar.core.question import QuestionType
from sidecar.protocols.base import Options

#: Keys whose text is the user's own, so that what looks like a placeholder may be meant.
FREE_TEXT = frozenset(
    {"layer", "reason", "precondition", "template", "prompt", "hypothesis_template", "command", "read", "errors"}
)

MODEL_NAME = r"^[\w@][\w.:/@+=-]{0,199}\Z"

Model = Annotated[str, Meta(pattern=MODEL_NAME, description="a model's name")]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z", description="the name of an environment variable")]
Header = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", description="the name of an HTTP header")]
HeaderValue = Annotated[str, Meta(pattern=r"^[ -~]+\Z", description="printable ASCII")]
Milliseconds = Annotated[float, Meta(ge=1, le=600_000)]
Share = Annotated[float, Meta(ge=0, le=1)]
Never = Literal["never"]
SentinelStatus = Literal[424, 200]
OnFailure = Literal["sentinel", "pass"]


class LogKeys(Struct, frozen=True, kw_only=True):
    inputs: Literal["full", "hash"] = "full"
    mask: tuple[Annotated[str, Meta(pattern="^/", description="a JSON Pointer, such as /email")], ...] = ()
    segment_mb: Annotated[float, Meta(ge=0.001, le=1024)] = 64
    segment_age_s: Annotated[float, Meta(ge=1, le=7 * 86400)] | None = None
    max_mb: Annotated[float, Meta(gt=0, le=2**30)] | None = None
    keep_days: Annotated[float, Meta(gt=0, le=36500)] | None = None
    keep_inputs_days: Annotated[float, Meta(gt=0, le=36500)] | None = None
    archive: Annotated[str, Meta(pattern=r"^s3://[\w.-]+(/\S*)?\Z", description="s3://bucket/prefix")] | None = None
    require_withdrawals: bool = False


class Log(LogKeys, frozen=True, kw_only=True):
    dir: str = "consults"


class Breaker(Struct, frozen=True):
    #: If given, that many in a row open it for a fixed wait, and the share and the window play no part.
    failures: Annotated[int, Meta(ge=1, le=1_000_000_000)] | None = None
    cooldown_s: Annotated[float, Meta(gt=0, le=86400)] = 10
    failure_share: Annotated[float, Meta(gt=0, le=1)] = 0.5
    window: Annotated[int, Meta(ge=1, le=10_000)] = 20


class ErrorPattern(Struct, frozen=True):
    reason: Literal[
        "upstream_error", "overloaded", "rate_limited", "auth", "quota", "pin_retired", "bad_request", "refused"
    ]
    status: tuple[Annotated[int, Meta(ge=200, le=599)], ...] = ()
    code: str | None = None
    message: str | None = None


class Mirror(Struct, frozen=True):
    oracle: str
    share: Share = 1


class Budget(Struct, frozen=True):
    per_day: Annotated[float, Meta(ge=0, le=1_000_000_000)] | None = None
    calls_per_day: Annotated[int, Meta(ge=0, le=10**12)] | None = None


class OracleKeys(Options, frozen=True, kw_only=True):
    url: str | None = None
    command: tuple[str, ...] | None = None
    path: Annotated[str, Meta(pattern=r"^(/[\w@:-][\w@:.-]*)+\Z", description="a path, such as /predict")] | None = None
    pin: Model | None = None
    resolves_to: tuple[Model, ...] = ()
    replaces: tuple[Model, ...] | None = None
    api_key_env: Variable | None = None
    api_key_file: str | None = None
    api_key_header: Header | None = None
    headers: dict[Header, HeaderValue] = field(default_factory=dict)
    ca_file: str | None = None
    deadline_ms: Milliseconds = 2000
    breaker: Breaker = Breaker()
    retries: Annotated[int, Meta(ge=0, le=10)] = 0
    hedge_ms: Milliseconds | Literal["auto", "off"] = "off"
    keep_warm_s: Annotated[float, Meta(ge=0, le=86400)] = 0
    max_in_flight: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    probe: bool | None = None
    probe_idle_s: Annotated[float, Meta(ge=0, le=30 * 86400)] = 0
    sentinel_status: SentinelStatus | None = None
    on_failure: OnFailure = "sentinel"
    fallback: str | None = None
    mirror: Mirror | None = None
    retires: date | None = None
    price: Price | None = None
    budget: Budget | None = None


class Oracle(OracleKeys, frozen=True, kw_only=True):
    protocol: str = "systemone"
    errors: tuple[ErrorPattern, ...] = ()


class Question(Struct, frozen=True):
    type: QuestionType
    instructions: Annotated[str, Meta(min_length=1, description="text")] | dict[str, Any] | list[Any]
    criteria: Literal["request"] | dict[str, Any] | list[Any] | None = None
    first_level: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    variables: tuple[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z", description="a name, without its $")], ...] = ()
    when: dict[str, Any] | list[Any] | None = None


class Gate(Struct, frozen=True):
    threshold: Share | Never
    reason: Annotated[str, Meta(pattern=r"\S", description="why this threshold is safe")]
    scalar: Scalar = "top_probability"
    operator: Operator = ">="
    by_answer: dict[str, Share | Never] = {}


class DecisionKeys(Struct, frozen=True, kw_only=True):
    oracles: tuple[str, ...]
    layer: str | None = None
    mode: Mode = "shadow"
    escalate: Escalate = "failure"
    #: Of cases: those for which the mode `enforce` holds, and those whose applied overrides are marked for review.
    enforce_share: Share = 1
    review_share: Share = 0
    outcome_due_days: Annotated[float, Meta(ge=0, le=3650)] = 3
    deadline_ms: Milliseconds | None = None


# Tagged only because msgspec describes no other union of tables.
class Decision(DecisionKeys, frozen=True, kw_only=True, tag=True):
    question: Question
    precondition: str | None = None
    gates: dict[str, str | Gate] = {}


class DecisionWithQuestions(DecisionKeys, frozen=True, kw_only=True, tag=True):
    #: A table is of this kind if it has that key.
    chosen_by: ClassVar[str] = "questions"

    questions: dict[str, Question]
    #: Only so that it can be refused by name.
    question: Any = None
    precondition: str | None = None
    #: By oracle, and then by question.
    gates: dict[str, dict[str, str | Gate]] = {}


class FileKeys(Struct, frozen=True, kw_only=True):
    token_env: Variable | None = None
    allow_anonymous: bool = False
    max_body_mb: Annotated[float, Meta(ge=0.001, le=1024)] = 16
    max_buffered_mb: Annotated[float, Meta(ge=0.001, le=2**20)] | None = None
    sentinel_status: SentinelStatus = 424
    budget_store: str | None = None


class File(FileKeys, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:8787"
    admin_listen: str | None = None
    log: Log = Log()
    oracles: dict[str, Oracle] = {}
    decisions: dict[str, DecisionWithQuestions | Decision] = {}


def values(table: Struct, keys: type[Struct], **worked_out: Any) -> dict[str, Any]:
    """The values of these keys in a table or in settings, with those whose default depends on others laid over."""
    return {name: getattr(table, name) for name in keys.__struct_fields__} | worked_out
