"""The log's terms in plain words."""

from datetime import UTC, datetime

from sidecar.core.reasons import Reason
from sidecar.core.withdrawal import minute

_VENDOR = "look at the vendor's status page"
#: What each reason for a failure means, and what to do about it.
FAILURES: dict[str, tuple[str, str]] = {
    Reason.UNCONFIGURED: ("the sidecar has no key for it", "give the sidecar the key in api_key_env or api_key_file"),
    Reason.CIRCUIT_OPEN: ("the sidecar stopped calling it after failures", "find those with a longer --since"),
    Reason.SHED: ("the sidecar had too much to do", "raise max_in_flight, or give the sidecar more CPU or replicas"),
    Reason.OVER_BUDGET: (
        "its budget allowed no more calls",
        "raise the budget, which also counts the estimates of calls in flight: docs/budgets.md",
    ),
    Reason.TIMEOUT: ("it was too slow", f"{_VENDOR}, or raise deadline_ms"),
    Reason.UNREACHABLE: ("it could not be reached", "check its url, and the DNS, proxy and certificates on the way"),
    Reason.UPSTREAM_ERROR: ("it replied with an error", f"{_VENDOR}; a 404 means a wrong url"),
    Reason.OVERLOADED: ("it was overloaded", _VENDOR),
    Reason.RATE_LIMITED: ("the vendor's rate limit was reached", "send less, or ask the vendor for a higher limit"),
    Reason.AUTH: ("the vendor refuses the key", "replace the key"),
    Reason.QUOTA: ("the account is out of credit", "add credit, or raise the account's limit"),
    Reason.PIN_RETIRED: ("it does not serve the model that was asked for", "ask for another model"),
    Reason.MALFORMED: ("its replies could not be read", "see docs/runbook.md#oraclemisunderstanding"),
    Reason.BAD_REQUEST: ("it rejected the requests", "see docs/runbook.md#oraclemisunderstanding"),
    Reason.REFUSED: ("the model declined to answer", "look at the inputs that it declines"),
    Reason.INTERNAL: ("of a bug in the sidecar", "report the traceback in the sidecar's output"),
}


def when(seconds: float) -> str:
    return minute(datetime.fromtimestamp(seconds, UTC))
