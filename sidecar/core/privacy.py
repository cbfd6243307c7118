"""How much of a caller's input reaches the log."""

from typing import Literal

import msgspec

from sidecar.core import jsontext

MASK = b'"[masked]"'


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


def _hide(text: bytes, path: list[str]) -> bytes | None:
    """`text` with the value at `path` masked, or None when there is no such value."""
    if not path:
        return MASK
    is_object = text.startswith(b"{")
    if is_object:
        children = jsontext.members(text)
    elif text.startswith(b"["):
        children = {str(index): item for index, item in enumerate(jsontext.items(text))}
    else:
        return None
    if path[0] not in children or (hidden := _hide(children[path[0]], path[1:])) is None:
        return None
    children[path[0]] = hidden
    return jsontext.join(children) if is_object else b"[" + b",".join(children.values()) + b"]"
