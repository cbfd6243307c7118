"""Who may use the routes that spend a key, show a case or write the log. The review page asks here too."""

import hmac
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from sidecar.config.settings import Settings, is_loopback
from sidecar.server.headers import CREDENTIALS
from sidecar.server.rejection import Rejected, RejectionCause


class AccessPolicy(NamedTuple):
    token: str | None
    #: What a refusal tells its reader: how to send the token, and what would lift the rule on `Host`.
    token_advice: str
    host_advice: str
    token_headers: tuple[str, ...] = ("Sidecar-Token",)
    allow_anonymous: bool = False
    #: It serves a page of its own, which may be reached by any name that the token or loopback allows.
    has_page: bool = False

    def check(self, headers: Mapping[str, str], *, is_static_file: bool = False) -> None:
        """A page's own files hold no case, so a link from elsewhere may open them, and they ask for the token."""
        # Any web page can make its visitor's browser post to loopback. Browsers say so; SDKs send neither header.
        origin, host = headers.get("Origin"), headers.get("Host", "localhost")
        is_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if (origin is not None and not self._is_own(origin, host)) or (is_cross_site and not is_static_file):
            raise Rejected(RejectionCause.CROSS_ORIGIN, "requests from a web page of another origin are refused")
        if self.token is None:
            # A page can also point its own host name at loopback, and is then of the same origin.
            if not (self.allow_anonymous or _names_this_machine(host)):
                message = f"the Host header must be localhost or a loopback address, unless {self.host_advice}"
                raise Rejected(RejectionCause.CROSS_ORIGIN, message)
        elif not (is_static_file or any(_is_token(headers.get(name, ""), self.token) for name in self.token_headers)):
            raise Rejected(RejectionCause.UNAUTHORIZED, self.token_advice)

    def _is_own(self, origin: str, host: str) -> bool:
        if self.has_page:
            return origin in (f"http://{host}", f"https://{host}")
        return origin == f"http://{host}" and _names_this_machine(host)


def sidecar_policy(settings: Settings) -> AccessPolicy:
    return AccessPolicy(
        settings.token,
        token_advice="send the sidecar's token in Sidecar-Token, or as the SDK's API key",
        host_advice="token_env or allow_anonymous is set",
        token_headers=("Sidecar-Token", *CREDENTIALS),
        allow_anonymous=settings.allow_anonymous,
    )


def _is_token(header: str, token: str) -> bool:
    sent = header.encode(errors="replace")
    return hmac.compare_digest(sent[7:] if sent[:7].lower() == b"bearer " else sent, token.encode())


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
