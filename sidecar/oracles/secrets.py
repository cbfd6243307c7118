"""Some oracles echo the key that they were sent. It must reach no log and no reply."""

from collections.abc import Iterable

from multidict import CIMultiDict

from sidecar.oracles.transport import Headers, Reply

REDACTED = "[redacted]"

# A shorter key is a stand-in such as "none", and could well be a word in an answer.
_SHORTEST_IN_BODY = 8
_SHORTEST_IN_TEXT = 4


def in_headers(credentials: Headers) -> list[str]:
    return [value.rpartition(" ")[2] for _, value in credentials]


def scrub_text(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_IN_TEXT:
            text = text.replace(secret, REDACTED)
    return text


def scrub_reply(reply: Reply, secrets: Iterable[str]) -> Reply:
    for secret in secrets:
        if len(secret) < _SHORTEST_IN_BODY:
            continue
        body = reply.body.replace(secret.encode(), REDACTED.encode())
        if "/" in secret:
            body = body.replace(secret.replace("/", "\\/").encode(), REDACTED.encode())
        if body != reply.body or secret in " ".join(reply.headers.values()):
            headers = CIMultiDict((name, value.replace(secret, REDACTED)) for name, value in reply.headers.items())
            reply = Reply(reply.status, body, headers, reply.recorded)
    return reply
