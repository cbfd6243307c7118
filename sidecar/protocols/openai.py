"""OpenAI's Chat Completions and Responses APIs, and the many servers that speak them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sidecar.protocols.base import Incoming, prose
from sidecar.protocols.chat import Chat, Wording
from sidecar.protocols.errors import stated
from sidecar.protocols.messages import Ending, Message

#: The Responses API refuses a lower `max_output_tokens`.
_MIN_OUTPUT_TOKENS = 16
#: With these fields of a Responses request, part of the question lies with the vendor, or the answer comes later.
_SERVER_STATE_FIELDS = ("previous_response_id", "conversation", "background")


class OpenAIChat(Chat):
    name = "openai-chat"
    endpoint = "chat/completions"
    question_fields = ("messages", "response_format", "tools", "tool_choice")
    format_path = ("response_format",)
    logprobs_field = "logprobs"

    def request_fields(self, wording: Wording) -> dict[str, Any]:
        messages = [{"role": "system", "content": wording.system}, {"role": "user", "content": wording.input}]
        fields = {"messages": messages, "temperature": 0, "logprobs": True, "top_logprobs": 20}
        fields["max_completion_tokens"] = wording.most_tokens
        if wording.schema:
            schema = {"name": "answer", "strict": True, "schema": wording.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        return self.conversation(members, own_answer, "messages", ("response_format",))

    def read_message(self, reply: Any) -> Message:
        choice = reply["choices"][0]
        said, calls = choice["message"], choice["message"].get("tool_calls")
        content = said.get("content") or ""
        # Mistral's reasoning models give a list of parts.
        parts = [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
        stop_reason, native = prose(choice.get("finish_reason")), prose(choice.get("native_finish_reason"))
        # A gateway may write `stop` for any word of its provider's that it does not know.
        if Ending.of(native) is Ending.FAILED:
            stop_reason = native
        return Message(
            text="".join(parts),
            arguments=prose(calls[0].get("function", calls[0]).get("arguments", calls[0])) if calls else None,
            tokens=(choice.get("logprobs") or {}).get("content"),
            reasoning=prose(said.get("reasoning_content") or said.get("reasoning")),
            is_refusal=bool(said.get("refusal")) or choice.get("finish_reason") == "content_filter",
            stop_reason=stop_reason,
        )

    def read_error(self, reply: Any) -> Any:
        return stated(reply["choices"][0].get("error")) or super().read_error(reply)

    def write_message(self, message: Message | None, model: str) -> Any:
        choices = []
        if message:
            said, logprobs = {"role": "assistant", "content": message.text}, {"content": message.tokens}
            choices.append({"index": 0, "finish_reason": "stop", "message": said, "logprobs": logprobs})
        return {"id": "sidecar", "object": "chat.completion", "created": 0, "model": model, "choices": choices}


class OpenAIResponses(Chat):
    name = "openai-responses"
    endpoint = "responses"
    token_count_endpoint = "responses/input_tokens"
    question_fields = ("input", "instructions", "text", "prompt", "tools", "tool_choice")
    format_path = ("text", "format")
    logprobs_field = "include"
    stateful_fields = ("conversation",)
    deferring_fields: ClassVar[Mapping[str, str]] = {"stream": "streaming", "background": "background mode"}

    def request_fields(self, wording: Wording) -> dict[str, Any]:
        fields = {"instructions": wording.system, "input": wording.input, "temperature": 0, "store": False}
        fields |= {"include": ["message.output_text.logprobs"], "top_logprobs": 20}
        fields["max_output_tokens"] = max(wording.most_tokens, _MIN_OUTPUT_TOKENS)
        if wording.schema:
            fields["text"] = {
                "format": {"type": "json_schema", "name": "answer", "strict": True, "schema": wording.schema}
            }
        return fields

    def read_request(self, members: Mapping[str, bytes], own_answer: Any = None) -> Incoming:
        incoming = self.conversation(members, own_answer, "input", ("instructions", "text", "prompt"))
        is_whole = all(members.get(name, b"null") in (b"null", b"false") for name in _SERVER_STATE_FIELDS)
        return incoming if is_whole else Incoming(incoming.input, {}, opaque=True)

    def read_message(self, reply: Any) -> Message:
        output = reply["output"]
        # Commentary may come before the final message.
        last: dict[str, Any] = next((item for item in reversed(output) if item["type"] == "message"), {})
        parts = last.get("content", [])
        texts = [part for part in parts if part["type"] == "output_text"]
        is_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
        status = prose(reply.get("status") or last.get("status"))
        if status == "incomplete":
            status = prose((reply.get("incomplete_details") or {}).get("reason")) or status
        thoughts = [part for item in output if item["type"] == "reasoning" for part in item.get("content") or ()]
        return Message(
            text="".join(part["text"] for part in texts),
            arguments=next((prose(item["arguments"]) for item in output if item["type"] == "function_call"), None),
            tokens=[token for part in texts for token in part.get("logprobs") or ()],
            reasoning="".join(part["text"] for part in thoughts),
            is_refusal=is_filtered or any(part["type"] == "refusal" for part in parts),
            stop_reason="incomplete" if (status, last.get("status")) == ("completed", "incomplete") else status,
            is_commentary=last.get("phase") == "commentary",
        )

    def write_message(self, message: Message | None, model: str) -> Any:
        output = []
        if message:
            part = {"type": "output_text", "text": message.text, "annotations": [], "logprobs": message.tokens}
            output.append(
                {"type": "message", "id": "sidecar", "role": "assistant", "status": "completed", "content": [part]}
            )
        reply = {"id": "sidecar", "object": "response", "created_at": 0, "model": model, "output": output}
        return reply | {"status": "completed", "parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
