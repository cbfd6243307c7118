"""Anthropic's Messages API. It gives no log probabilities, so the model answers by a tool, with its confidence."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from sidecar.core import jsontext
from sidecar.protocols.base import WRONG_SHAPE, Incoming, prose
from sidecar.protocols.chat import Chat, Wording
from sidecar.protocols.messages import Message

_TOOL = "answer"


class Anthropic(Chat):
    name = "anthropic"
    endpoint = "messages"
    token_count_endpoint = "messages/count_tokens"
    key_header = "X-Api-Key"
    headers = (("anthropic-version", "2023-06-01"),)
    question_fields = ("messages", "system", "output_config", "tools", "tool_choice")
    format_path = ("output_config", "format")
    logprobs_field = None

    def request_fields(self, wording: Wording) -> dict[str, Any]:
        # No temperature: newer models refuse one.
        fields: dict[str, Any] = {"system": wording.system, "messages": [{"role": "user", "content": wording.input}]}
        fields["max_tokens"] = wording.most_tokens
        if wording.schema:
            tool = {"name": _TOOL, "description": "Give your answer.", "input_schema": wording.schema}
            fields["tools"] = [tool | {"strict": True} if self.options.constrain else tool]
            fields["tool_choice"] = {"type": "tool", "name": _TOOL}
        return fields

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        incoming = self.conversation(members, own_answer, "messages", ("system", "output_config"))
        with suppress(*WRONG_SHAPE):
            # The caller has begun the reply, so the last message is not the input, and the answer is not whole.
            if jsontext.members(jsontext.items(members["messages"])[-1])["role"] == b'"assistant"':
                return Incoming(members["messages"], {}, opaque=True)
        return incoming

    def read_message(self, reply: Any) -> Message:
        blocks = reply["content"]
        return Message(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            arguments=next((prose(block["input"]) for block in blocks if block["type"] == "tool_use"), None),
            reasoning="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            is_refusal=reply.get("stop_reason") == "refusal",
            stop_reason=prose(reply.get("stop_reason")),
        )

    def advice(self, complaint: str) -> str | None:
        if "tool_choice" not in complaint or "tool_choice" in self.options.omit:
            return None
        return 'if the model refuses a forced tool, set omit = ["tool_choice"] as in docs/recipes.md#opus-and-sonnet'

    def write_message(self, message: Message | None, model: str) -> Any:
        used = {"type": "tool_use", "id": "toolu_sidecar", "name": _TOOL}
        reply = {"id": "sidecar", "type": "message", "role": "assistant", "model": model}
        return reply | {
            "content": [used | {"input": orjson.loads(message.text)}] if message else [],
            "stop_reason": "tool_use" if message else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
