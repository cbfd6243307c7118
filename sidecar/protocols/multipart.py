"""Requests with images beside the input.

The JSON of a multipart body is found in place, so that the rest passes byte for byte. Images, in a part or inline,
count in the input's hash by their content, whatever they were called.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sidecar.core import jsontext
from sidecar.protocols.base import WRONG_SHAPE

_BOUNDARY = re.compile(r';\s*boundary=(?:"([^"]{1,200})"|([^;\s]{1,200}))', re.IGNORECASE)
_REQUEST_PART = re.compile(rb'^content-disposition:[^\r\n]*;\s*name=(?:"request"|request\b(?!-))', re.I | re.M)
_PART_NAME = re.compile(rb'^content-disposition:[^\r\n]*?;\s*name="?([^";\r\n]*)', re.I | re.M)
_MOST_PARTS = 1000
# TypeSafe's SDK makes one up for each image object, and its API recommends that.
_RANDOM_ID = re.compile(rb"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_MOST_ASSETS = 1000


class Multipart(NamedTuple):
    before: bytes
    json: bytes
    after: bytes
    #: A hash of the other parts' content.
    attachments: str
    #: And of each, by its name.
    hashes: dict[str, str]


def split(content_type: str, body: bytes) -> Multipart:
    """Raises ValueError unless the body has a part named `request`."""
    if not (found := _BOUNDARY.search(content_type)):
        raise ValueError("the multipart Content-Type names no boundary")
    delimiter = b"\r\n--" + (found[1] or found[2]).encode(errors="replace")
    others, hashes, span = hashlib.sha256(), {}, None
    position = body.find(delimiter[2:])
    for _ in range(_MOST_PARTS):
        start = body.find(b"\r\n\r\n", position)
        end = body.find(delimiter, start + 2)
        if min(position, start, end) < 0:
            break
        head = body[position : min(start, position + 4096)]
        if span is None and _REQUEST_PART.search(head):
            span = start + 4, max(end, start + 4)
        else:
            others.update(memoryview(body)[start:end])
            if name := _PART_NAME.search(head):
                hashes[name[1].decode(errors="replace")] = hashlib.sha256(memoryview(body)[start:end]).hexdigest()
        position = end + len(delimiter)
        if body.startswith(b"--", position):
            break
    if span is None:
        raise ValueError("the multipart body has no complete part named 'request'")
    return Multipart(body[: span[0]], body[span[0] : span[1]], body[span[1] :], others.hexdigest(), hashes)


def by_content(
    members: Mapping[str, bytes], fields: Sequence[str], parts: Multipart | None
) -> tuple[Mapping[str, bytes], str | None]:
    """The members with each image's random id replaced by a hash of it, and a hash of all that is attached."""
    ids: dict[bytes, bytes] = {}
    inline = []
    for field in (field for field in fields if members.get(field, b"null") not in (b"null", b"[]", b"{}")):
        if (assets := _assets(members[field], parts)) is None:
            inline.append(jsontext.digest(members[field]).encode())
            continue
        for name, content, is_inline in assets:
            if random := _RANDOM_ID.search(name):
                ids[random[0]] = content[:32]
                name = name.replace(random[0], content[:32])
            if is_inline:
                inline.append(b"%b=%b" % (name, content))
    if ids:
        members = {
            name: raw if name in fields else _RANDOM_ID.sub(lambda id: ids.get(id[0], id[0]), raw)
            for name, raw in members.items()
        }
    attached = parts.attachments if parts else None
    if inline:
        attached = hashlib.sha256(b"\n".join([(attached or "").encode(), *sorted(inline)])).hexdigest()
    return members, attached


def _assets(listed: bytes, parts: Multipart | None) -> list[tuple[bytes, bytes, bool]] | None:
    """Each one's name, the hash of its content, and whether that is in the JSON. None unless they are named."""
    with suppress(*WRONG_SHAPE):
        if len(named := jsontext.members(listed)) <= _MOST_ASSETS:
            return [(name.encode(), *_content(jsontext.members(asset), parts)) for name, asset in named.items()]
    return None


def _content(asset: Mapping[str, bytes], parts: Multipart | None) -> tuple[bytes, bool]:
    if parts and (part := asset.get("part", b"")).startswith(b'"'):
        return parts.hashes[jsontext.parse(part)].encode(), False
    return jsontext.digest(asset["data_base64"]).removeprefix("sha256:").encode(), True
