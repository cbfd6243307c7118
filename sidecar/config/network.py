"""How an oracle is reached: through which proxy, and trusting which certificates."""

import ipaddress
import re
import ssl
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from urllib.parse import SplitResult, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from sidecar.config.settings import is_loopback


def web_address(text: str) -> SplitResult | None:
    """None unless it is an http:// or https:// address that a connection could be made to."""
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna").decode()
        return url if url.scheme in ("http", "https") and url.port != 0 and re.fullmatch(r"[\w.:-]+", host) else None
    except ValueError:
        return None


def proxy_for(url: SplitResult, environment: Mapping[str, str]) -> str | None:
    """Resolved once, since aiohttp's own look-up costs more than the rest of a consult.

    Raises ValueError if the proxy cannot be used. The message leaves out its address, which may hold a password.
    """
    variable, proxy = _setting(f"{url.scheme}_proxy", environment)
    local = url.scheme == "http" and is_loopback(url.hostname or "")
    if not proxy or local or _is_exempt(url, _setting("no_proxy", environment)[1]):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if web_address(proxy) is None:
        problem = "is a SOCKS proxy, which is not supported" if proxy.lower().startswith("socks") else "is not valid"
        advice = f"give an address such as http://proxy:3128, or add {url.hostname} to NO_PROXY"
        raise ValueError(f"{variable} {problem}; {advice}")
    return proxy


def trusting(ca_file: Path | None) -> ssl.SSLContext:
    """Verifies chain and host name by the same rules on every Python."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 turned both on. The first refuses a CA from plain `openssl req -x509`, which states no key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    return context


@cache
def trusting_the_system() -> ssl.SSLContext:
    """Shared, since the system's certificates are many."""
    return trusting(None)


def _setting(name: str, environment: Mapping[str, str]) -> tuple[str, str]:
    name = name if environment.get(name) else name.upper()
    return name, environment.get(name, "").strip()


def _is_exempt(url: SplitResult, no_proxy: str) -> bool:
    # Python's own rule knows only host names, and `*` alone.
    return any(
        _is_in_range(url.hostname or "", entry)
        or proxy_bypass_environment(url.netloc, {"no": entry.removeprefix("*.")})
        for entry in no_proxy.replace(",", " ").split()
    )


def _is_in_range(host: str, entry: str) -> bool:
    """A name is never looked up, as in curl and Go."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False


def split_login(url: str) -> tuple[str, str]:
    """What is before the host's `@`, and the address without it. A password there may hold any character."""
    scheme, _, rest = url.partition("://")
    login = "" if rest.startswith("/") else re.split(r"[?&]\w*password=", rest)[0].rpartition("@")[0]
    return login, f"{scheme}://{rest.removeprefix(login + '@')}"


def without_credentials(url: str) -> str:
    """The query may hold a password too."""
    return split_login(url)[1].partition("?")[0]
