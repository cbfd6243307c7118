"""A vendor that is always right, and answers in whatever structure a request asks for."""

import json

from aiohttp import web

from tests.support.oracle import listed_tokens

SURE = 0.9


def truth(text):
    return "billing" if "charged" in text else "other"


async def answers_in_the_structure_asked(request):
    sent = await request.json()
    said = truth(json.dumps((sent.get("messages") or sent["input"])[-1]))
    (tool,) = [tool.get("function", tool) for tool in sent.get("tools") or [{}]]
    text_format = sent.get("response_format", {}).get("json_schema") or sent.get("text", {}).get("format")
    schema = tool.get("parameters") or tool.get("input_schema") or text_format["schema"]
    # A reason names the other option, so that reading the wrong field shows.
    other = "other" if said == "billing" else "billing"
    filled = {name: other if name == "reason" else said for name in schema["properties"]}
    write = {"completions": _completion, "responses": _response, "messages": _message}[request.path.split("/")[-1]]
    return web.json_response({"id": "r-1", "model": sent["model"], **write(sent, tool.get("name"), filled, said)})


def _completion(sent, tool, filled, said):
    text, logprobs = json.dumps(filled), None
    call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": text}}
    if sent.get("logprobs"):
        before, _, after = text.rpartition(said)
        logprobs = {"content": listed_tokens({before: 1}, {said: SURE}, {after: 1})}
    message = {"role": "assistant", **({"content": None, "tool_calls": [call]} if tool else {"content": text})}
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 11, "completion_tokens": 2, "total_tokens": 13}
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def _response(sent, tool, filled, said):
    text = json.dumps(filled)
    call = {"type": "function_call", "call_id": "call_1", "name": tool, "arguments": text}
    part = {"type": "output_text", "text": text, "annotations": []}
    item = call if tool else {"type": "message", "role": "assistant", "content": [part]}
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [{"id": "item_1", "status": "completed", **item}],
        "usage": {"input_tokens": 11, "output_tokens": 2, "total_tokens": 13},
    }


def _message(sent, tool, filled, said):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "toolu_1", "name": tool, "input": filled}],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 11, "output_tokens": 2},
    }
