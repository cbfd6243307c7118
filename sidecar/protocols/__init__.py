"""Wire formats. A protocol builds a request from a question and reads answers from a reply, with no I/O."""

from sidecar.protocols.anthropic import Anthropic
from sidecar.protocols.base import Protocol
from sidecar.protocols.classifier import Classifier
from sidecar.protocols.json_api import JsonApi
from sidecar.protocols.openai import OpenAIChat, OpenAIResponses
from sidecar.protocols.openai_decisions import OpenAIDecisions
from sidecar.protocols.systemone import SystemOne

PROTOCOLS: dict[str, type[Protocol]] = {
    protocol.name: protocol
    for protocol in (SystemOne, OpenAIDecisions, OpenAIChat, OpenAIResponses, Anthropic, Classifier, JsonApi)
}
