"""How much of a caller's input reaches the log."""

import re
from typing import Literal

import msgspec

from sidecar.core import jsontext

MASK = b'"[masked]"'
#: Among the pointers that hid something, when variables were hidden.
MASKED_VARIABLES = "variables"
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


class Privacy(msgspec.Struct, frozen=True):
    inputs: Literal["full", "hash"] = "full"
    #: JSON Pointers into the input.
    mask: tuple[str, ...] = ()

    @property
    def hides_anything(self) -> bool:
        return self.inputs == "hash" or bool(self.mask)

    def apply(self, text: bytes) -> tuple[bytes | None, list[str]]:
        """The input to store, if any, and the pointers that hid something in it."""
        if self.inputs == "hash":
            return None, []
        masked = []
        for pointer in self.mask:
            path = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
            if (hidden := _hide(text, path)) is not None:
                text = hidden
                masked.append(pointer)
        return text, masked

    def apply_to_variables(self, text: bytes) -> bytes:
        """A variable may be a copy of any part of the input, so any mask hides every value."""
        return jsontext.join(dict.fromkeys(jsontext.members(text), MASK)) if self.mask else text


def _hide(text: bytes, path: list[str]) -> bytes | None:
    """`text` with the value at `path` masked, or None when there is no such value."""
    if not path:
        return MASK
    try:
        if text.startswith(b"{"):
            members = jsontext.members(text)
            if path[0] in members and (hidden := _hide(members[path[0]], path[1:])) is not None:
                return jsontext.join(members | {path[0]: hidden})
        elif text.startswith(b"[") and _INDEX.fullmatch(path[0]):
            items, index = jsontext.items(text), int(path[0])
            if index < len(items) and (hidden := _hide(items[index], path[1:])) is not None:
                items[index] = hidden
                return b"[%b]" % b",".join(items)
    except jsontext.TooMany:
        # What cannot be looked into is hidden whole.
        return MASK
    return None
