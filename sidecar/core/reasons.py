"""Why a consult ended as it did: a closed family, in order of precedence."""

from enum import StrEnum


class Reason(StrEnum):
    DISABLED = "disabled"
    PRECONDITION = "precondition"
    UNCONFIGURED = "unconfigured"
    CIRCUIT_OPEN = "circuit_open"
    SHED = "shed"
    OVER_BUDGET = "over_budget"

    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    UPSTREAM_ERROR = "upstream_error"
    OVERLOADED = "overloaded"
    RATE_LIMITED = "rate_limited"
    AUTH = "auth"
    QUOTA = "quota"
    PIN_RETIRED = "pin_retired"
    MALFORMED = "malformed"
    BAD_REQUEST = "bad_request"
    REFUSED = "refused"
    INTERNAL = "internal"

    ANSWERED = "answered"

    AGREED = "agreed"
    SHADOW = "shadow"
    UNMEASURED = "unmeasured"
    BELOW_THRESHOLD = "below_threshold"
    APPLIED = "applied"


#: The oracle answered a decision, and the gate had its say.
SETTLED = frozenset({Reason.AGREED, Reason.SHADOW, Reason.UNMEASURED, Reason.BELOW_THRESHOLD, Reason.APPLIED})

#: The oracle itself is unwell, whoever asked. Worth a retry.
ORACLE_FAULTS = frozenset({Reason.TIMEOUT, Reason.UNREACHABLE, Reason.UPSTREAM_ERROR, Reason.OVERLOADED})

KEY_FAULTS = frozenset({Reason.RATE_LIMITED, Reason.AUTH, Reason.QUOTA})

#: The oracle gave no view of this request, so the next one in a cascade is asked.
FAILURES = (
    ORACLE_FAULTS
    | KEY_FAULTS
    | {Reason.UNCONFIGURED, Reason.CIRCUIT_OPEN, Reason.SHED, Reason.OVER_BUDGET}
    | {Reason.PIN_RETIRED, Reason.MALFORMED, Reason.INTERNAL}
)
