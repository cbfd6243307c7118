"""An oracle `next` beside `jev`, as changes to the harness's configuration."""

from tests.support.harness import without_none

NEXT_PIN, NEXT_KEY = "jev-1.14.0", "sk-next-0123456789abcdef"
MIRROR = {"mirror": {"oracle": "next"}}
FALLBACK = {"fallback": "next"}


def with_successor(url, jev, **keys):
    """`jev` has the keys that lead to it. None removes one of its own."""
    successor = {"url": url, "pin": NEXT_PIN, "api_key_env": "NEXT_KEY", "probe": False, "deadline_ms": 5000, **keys}
    return {"jev": jev, "oracles": {"next": without_none(successor)}, "env": {"NEXT_KEY": NEXT_KEY}}
