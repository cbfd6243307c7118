"""An oracle whose right reply can be worked out from the input, and which misbehaves on demand."""

import asyncio
import gzip
import random
import re
from collections import Counter
from functools import partial

import orjson

from tests.soak import questions
from tests.soak.verdicts import verdict
from tests.support.oracle import PIN
from tests.support.wire import http_reply, read_request

_BOMB = http_reply(200, gzip.compress(b" " * 2**25), Content_Encoding="gzip")
_RETIRED = http_reply(400, orjson.dumps({"detail": {"message": f"Unknown model: {PIN}"}}))

#: By fault: the share of calls that meet it, and the failures that it may cause.
FAULTS = {
    "hangs": (0.1, set()),
    "resets": (0.1, {"unreachable"}),
    "drips": (0.1, set()),
    "garbage": (0.1, {"malformed"}),
    "bombs": (0.02, {"malformed"}),
    "429s": (0.1, {"rate_limited"}),
    "retirement": (1, {"pin_retired"}),
    "partial failure": (0.3, {"upstream_error"}),
    # The relay does this one, and cuts the connections that are open first.
    "slow handshakes": (0, {"unreachable"}),
    # Two strays that run together are not HTTP, and spoil the reply that they come with.
    "stray replies": (0.2, {"upstream_error"}),
    # Each change of model is a line for standard error.
    "unread stderr": (0.5, set()),
}


def right_reply(number, model=PIN):
    said, score = verdict(number)
    answer = {"type": "choice", "choice": said, "probabilities": {said: score}}
    answers = dict.fromkeys([f"{mode}-{name}" for mode in ("enforce", "shadow") for name in ORACLES], answer)
    return http_reply(200, orjson.dumps({"model": model, "answers": {"queue": answer, **answers}, "for": number}))


#: `near` is the one that most phases use. `far` is behind TLS, and `flaky` has the default breaker.
ORACLES = ("near", "far", "flaky")


class Chaos:
    def __init__(self, seed):
        self.fault = None
        #: The calls that it has read, by the number in their input.
        self.calls = Counter()
        self._chance = random.Random(seed)

    async def __call__(self, reader, writer):
        while True:
            body = await read_request(reader)
            number = int(re.search(rb'number\\?": ?(\d+)', body)[1])
            self.calls[number] += 1
            reply = partial(right_reply, number)
            if questions.are_in(body):
                reply = partial(questions.reply_to, orjson.loads(body))
                # The calls of one consult end in any order.
                await asyncio.sleep(self._chance.uniform(0, 0.002))
            strikes = self.fault in FAULTS and self._chance.random() < FAULTS[self.fault][0]
            match self.fault if strikes else None:
                case None:
                    writer.write(reply())
                case "hangs":
                    return await reader.read()
                case "resets":
                    return writer.transport.abort()
                case "drips":
                    for byte in reply():
                        writer.write(bytes([byte]))
                        await writer.drain()
                        await asyncio.sleep(0.02)
                case "partial failure" if self._chance.random() < 0.1:
                    return await reader.read()
                case "stray replies":
                    self._stray(writer, reply())
                case "unread stderr":
                    writer.write(reply(model="another"))
                case fault:
                    writer.write(_CANNED[fault])

    def _stray(self, writer, reply):
        """The reply twice, or followed by part of another, or by a 408 that may cross the next request."""
        if extra := self._chance.choice([reply, right_reply(0)[:-9], None]):
            writer.write(reply + extra)
        else:
            writer.write(reply)
            later = asyncio.get_running_loop().call_later
            later(self._chance.uniform(0, 0.02), lambda: writer.is_closing() or writer.write(http_reply(408)))


_CANNED = {
    "garbage": http_reply(200, b'{"answers": \xff'),
    "bombs": _BOMB,
    "429s": http_reply(429, b"{}"),
    "retirement": _RETIRED,
    "partial failure": http_reply(500, b"{}"),
}
