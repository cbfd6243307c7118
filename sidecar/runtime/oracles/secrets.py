"""Some oracles echo a secret that they were sent. It must reach no log and no reply."""

import base64
import re
from functools import lru_cache
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from multidict import CIMultiDict

from sidecar.config.settings import OracleSettings
from sidecar.runtime.oracles.transport import Call, Reply

REDACTED = "[redacted]"

# A shorter key is a stand-in such as "none", and could well be a word in an answer.
_SHORTEST_IN_BODY = 8
_SHORTEST_IN_TEXT = 4
# Any configured header or query parameter may be a secret, except those whose values replies rightly hold.
_PUBLIC = re.compile(r"(.*[-_])?(version|type|accept|encoding|language|format|agent|model|deployment)", re.IGNORECASE)
# In a reply that is in use, a word such as a team's name could be part of a label, so there it takes more.
_SECRET_NAME = re.compile(r"key|token|secret|auth|sig|code|pass|credential|cookie", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(?=.*[0-9]).{16}|.{24}")
_PLAIN = re.compile(r"[A-Za-z0-9]+")
_SHORT_ESCAPES = {"\n": b"n", "\r": b"r", "\t": b"t"}


class Secrets(msgspec.Struct, frozen=True):
    keys: tuple[str, ...]
    #: From `headers`, the URL's query and the proxy's address.
    others: tuple[str, ...]
    #: Those of them that look like no secret, and are redacted only from errors.
    unlikely: frozenset[str]
    #: From `template` and `command`. An answer may rightly hold one, so they too are redacted only from errors.
    variables: tuple[str, ...]

    @classmethod
    def of(cls, oracle: OracleSettings) -> Self:
        query = urlsplit(oracle.url or "").query
        # In a query a plus may be meant as itself, or as a space.
        named = [*oracle.headers.items(), *parse_qsl(query), *parse_qsl(query.replace("+", "%2B"))]
        named += [("", unquote(part)) for part in query.split("&") if part and "=" not in part]
        named += [(name, _token(value)) for name, value in named if value.count(" ") == 1]
        values = [value for name, value in named if not _PUBLIC.fullmatch(name)]
        unlikely = {value for name, value in named if not (_SECRET_NAME.search(name) or _SECRET_VALUE.match(value))}
        if (proxy := urlsplit(oracle.proxy or "")).password:
            login = unquote(f"{proxy.username}:{proxy.password}")
            values += [unquote(proxy.password), base64.b64encode(login.encode()).decode()]
        others, variables = (
            tuple({value for value in each if not any(value in model for model in oracle.pinned_models)})
            for each in (values, oracle.variable_values)
        )
        unlikely |= set(variables) - {oracle.key, *others}
        return cls((oracle.key,) if oracle.key else (), others, frozenset(unlikely), variables)

    def in_text(self, text: str, call: Call) -> str:
        data = text.encode(errors="replace")
        for secret in self._sent_with(call):
            if len(secret) >= (_SHORTEST_IN_BODY if secret in self.others else _SHORTEST_IN_TEXT):
                data = _redact(data, secret)
        return data.decode(errors="replace")

    def in_reply(self, reply: Reply, call: Call) -> Reply:
        for secret in self._sent_with(call):
            if len(secret) < _SHORTEST_IN_BODY or (reply.status // 100 == 2 and secret in self.unlikely):
                continue
            body, listed = _redact(reply.body, secret), "\n".join(reply.headers.values()).encode(errors="replace")
            if body is reply.body and _redact(listed, secret) is listed:
                continue
            # What stands in the request is no news to its sender, and may be an option's name.
            if secret in self.others and secret.encode() in call.body:
                continue
            headers = CIMultiDict(
                (name, _redact(value.encode(errors="replace"), secret).decode())
                for name, value in reply.headers.items()
            )
            reply = msgspec.structs.replace(reply, body=body, headers=headers)
        return reply

    def _sent_with(self, call: Call) -> list[str]:
        """The longest first, since one may hold another."""
        keys = self.keys or tuple(_token(value) for _, value in call.credentials)
        return sorted(keys + self.others + self.variables, key=len, reverse=True)


def _token(header_value: str) -> str:
    """Without a scheme such as `Bearer`."""
    return header_value.rpartition(" ")[2]


def _redact(data: bytes, secret: str) -> bytes:
    """The very same object, if it does not hold the secret."""
    # No encoder escapes letters and digits, so without the longest run of them the secret is not there.
    if max(_PLAIN.findall(secret), key=len, default="").encode() in data and _spellings(secret).search(data):
        return _spellings(secret).sub(REDACTED.encode(), data)
    return data


@lru_cache(maxsize=64)
def _spellings(secret: str) -> re.Pattern[bytes]:
    """With its punctuation escaped or not: for a URL, for JSON, or for JSON that is quoted inside JSON."""

    def spelled(character: str) -> bytes:
        plain = character.encode()
        if _PLAIN.match(character):
            return plain
        escapes = rb"\\{1,4}u(?i:%04x)|(?i:%b)" % (ord(character), b"".join(b"%%%02x" % byte for byte in plain))
        if character in _SHORT_ESCAPES:
            escapes += rb"|\\{1,4}%b| " % _SHORT_ESCAPES[character]
        return rb"(?:%b%b|%b)" % (rb"\\{0,3}" if character in '/"\\' else b"", re.escape(plain), escapes)

    return re.compile(b"".join(map(spelled, secret)))
