"""Tags: a caller's few words on a consult, such as its tenant, by which results can be told apart later."""

import math

from sidecar.core import jsontext
from sidecar.core.text import printable

MOST_TAGS, LONGEST_NAME, LONGEST_VALUE, MOST_BYTES = 32, 64, 256, 4096

_PREFIX = "tags."


def read_tags(text: bytes) -> bytes | None:
    """Checked raw JSON, or None if there are no tags. Raises ValueError naming the fault."""
    if text == b"null":
        return None
    if len(text) > MOST_BYTES:
        raise ValueError(f"tags may take up to {MOST_BYTES:,} bytes")
    if not text.startswith(b"{"):
        raise ValueError('tags must be a JSON object, such as {"tenant": "acme"}')
    tags = jsontext.members(text)
    if len(tags) > MOST_TAGS:
        raise ValueError(f"there may be up to {MOST_TAGS} tags")
    for name, raw in tags.items():
        if not 0 < len(name) <= LONGEST_NAME:
            raise ValueError(f"the names of tags must be of 1 to {LONGEST_NAME} characters")
        if not _is_small_scalar(jsontext.parse(raw)):
            kinds = f"text of up to {LONGEST_VALUE} characters, a number, true, false or null"
            raise ValueError(f"tags must each be {kinds}, and '{printable(name)}' is not")
    return jsontext.join(tags) if tags else None


def tag_in(column: str) -> str | None:
    """The tag that a name such as `tags.tenant` means. Further dots are part of the tag's name."""
    return column.removeprefix(_PREFIX) or None if column.startswith(_PREFIX) else None


def _is_small_scalar(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= LONGEST_VALUE
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, dict | list)
