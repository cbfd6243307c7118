"""An oracle `next` beside `jev`, as changes to the harness's configuration."""

import tomllib

import tomli_w

from tests.support.harness import without_none

NEXT_PIN, NEXT_KEY = "jev-1.14.0", "sk-next-0123456789abcdef"
MIRROR = {"mirror": {"oracle": "next"}}
FALLBACK = {"fallback": "next"}


def with_successor(url, jev, **keys):
    """`jev` has the keys that lead to it. None removes one of its own."""
    successor = {"url": url, "pin": NEXT_PIN, "api_key_env": "NEXT_KEY", "probe": False, "deadline_ms": 5000, **keys}
    return {"jev": jev, "oracles": {"next": without_none(successor)}, "env": {"NEXT_KEY": NEXT_KEY}}


def paste(lines, config):
    """As a user sets the printed keys."""

    def merged(table, changes):
        return table | {k: merged(table.get(k, {}), v) if isinstance(v, dict) else v for k, v in changes.items()}

    config.write_text(tomli_w.dumps(merged(tomllib.loads(config.read_text()), tomllib.loads("\n".join(lines)))))
