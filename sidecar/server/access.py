"""Who may use the routes that spend a key or write the log."""

import hmac
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from sidecar.config.settings import Settings, is_loopback
from sidecar.server.headers import CREDENTIALS
from sidecar.server.rejection import Rejected, RejectionCause


def check_access(headers: Mapping[str, str], settings: Settings) -> None:
    # Any web page can make its visitor's browser post to loopback. Browsers say so; SDKs send neither header.
    origin, host = headers.get("Origin"), headers.get("Host", "localhost")
    foreign = origin is not None and not (origin == f"http://{host}" and names_this_machine(host))
    if foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise Rejected(RejectionCause.CROSS_ORIGIN, "requests from a web page of another origin are refused")

    if settings.token is not None:
        token = settings.token.encode()
        for name in ("Sidecar-Token", *CREDENTIALS):
            sent = headers.get(name, "").encode(errors="replace")
            if hmac.compare_digest(sent[7:] if sent[:7].lower() == b"bearer " else sent, token):
                return
        raise Rejected(
            RejectionCause.UNAUTHORIZED, "send the sidecar's token in Sidecar-Token, or as the SDK's API key"
        )
    # A page can also point its own host name at loopback, and is then of the same origin.
    if not settings.allow_anonymous and not names_this_machine(host):
        message = "the Host header must be localhost or a loopback address, unless token_env or allow_anonymous is set"
        raise Rejected(RejectionCause.CROSS_ORIGIN, message)


@lru_cache(maxsize=16)
def names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
