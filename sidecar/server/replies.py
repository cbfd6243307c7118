"""The body that a caller gets: one more reader of the finished consult."""

import orjson

from sidecar.config.settings import OracleSettings
from sidecar.core.consult import Consult


def decision(consult: Consult) -> bytes:
    reply: dict[str, object] = {
        "answer": orjson.Fragment(consult.emitted or b"null"),
        "source": consult.source,
        "reason": consult.reason,
        "consult_id": consult.id,
    }
    if len(consult.legs) > 1:
        reply["fallback"] = {"oracle": consult.oracle, "after": {leg.oracle: leg.reason for leg in consult.legs[:-1]}}
    return orjson.dumps(reply)


def sentinel(consult: Consult, oracle: OracleSettings, request: bytes) -> bytes:
    marked = {"sentinel": {"reason": consult.reason, "consult_id": consult.id, "oracle": oracle.name}}
    if oracle.sentinel_status == 200:
        empty = oracle.protocol.shaped_for(request, oracle.protocol.write_reply((), oracle.model))
        # A classifier's reply is a list, so there the sentinel is in the headers alone.
        return orjson.dumps({**empty, **marked} if isinstance(empty, dict) else empty)
    detail = consult.legs[0].detail if consult.legs else "the kill switch is on"
    return orjson.dumps({**marked, "error": {"message": f"no answer from {oracle.name} ({consult.reason}): {detail}"}})
