"""An oracle whose right reply can be worked out from the input, and which fails on demand."""

import gzip
import random

from tests.support.oracle import PIN, drips, hangs, replies, resets, unknown_model

FAULTS = {
    "hangs": hangs,
    "resets": resets,
    "drips": drips,
    "garbage": replies(200, b'{"answers": \xff'),
    "bombs": replies(200, gzip.compress(b" " * 2**25), Content_Encoding="gzip"),
    "429s": replies(429, {}),
    "retirement": unknown_model(),
}


def verdict(number):
    """The oracle's answer to this input, and its score."""
    return ("billing", "other")[number % 3 == 0], 0.5 + number % 50 / 100


class Chaos:
    def __init__(self, seed):
        self.fault = None
        self._seed = seed

    async def __call__(self, request):
        number = (await request.json())["state"]["number"]
        if self.fault == "retirement" or (
            self.fault in FAULTS and random.Random(f"{self._seed} {number}").random() < 0.1
        ):
            return await FAULTS[self.fault](request)
        said, score = verdict(number)
        answer = {"type": "choice", "choice": said, "probabilities": {said: score}}
        return await replies(200, {"model": PIN, "answers": {"queue": answer, "watch": answer}, "for": number})(request)
