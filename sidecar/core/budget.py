"""A daily budget's arithmetic: who has leased how much of a cap, and what a call may cost at the most."""

import re
from datetime import date
from typing import Annotated, Literal, Self

import msgspec

from sidecar.core.consult import Usage
from sidecar.core.price import Price

VERSION = 1

Unit = Literal["calls", "money"]
#: Money is counted in whole billionths, so that sums are exact.
PER_MONEY = 10**9
#: Past this share of a cap only consults go on, and mirrors and batch jobs stop.
SPARE_SHARE = 0.8

#: Text takes three or four bytes a token.
_FEWEST_BYTES_A_TOKEN = 2
_OUTPUT_UNTIL_SEEN = 4096
#: After each reply, so that one outlier is forgotten in some thousand calls.
_REMEMBERED = 0.999
_OUTPUT_LIMIT = re.compile(rb'"max_(?:completion_|output_)?tokens"\s*:\s*(\d{1,9})')
#: A request's settings are before its text or after it.
_END_BYTES = 2048


def in_billionths(money: float) -> int:
    return round(money * PER_MONEY)


def as_configured(unit: Unit, amount: int) -> float:
    return amount / PER_MONEY if unit == "money" else amount


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    """Format version 1: one cap's day. Each process sets only its own lease, so repeating a write does no harm."""

    v: int = VERSION
    day: date
    #: By a process's random name: what it has spent, and what it holds ahead.
    leases: dict[str, Annotated[int, msgspec.Meta(ge=0)]] = {}

    def joined(self, newer: Self | None) -> Self:
        """The later day stands, so a clock that steps back renews nothing. What a store has lost is put back."""
        if newer is None or newer.day < self.day:
            return self
        return newer if newer.day > self.day else msgspec.structs.replace(newer, leases=self.leases | newer.leases)

    def with_lease(self, holder: str, amount: int) -> Self:
        is_same = self.leases.get(holder, 0) == amount
        return self if is_same else msgspec.structs.replace(self, leases=self.leases | {holder: amount})

    def held_by_others(self, holder: str) -> int:
        return sum(self.leases.values()) - self.leases.get(holder, 0)


class HighEstimate:
    """Of one oracle's usage, from a request's size and limit, and from the worst that it has reported lately."""

    def __init__(self) -> None:
        #: Tokens that a request's size does not show, such as those of an image by address.
        self._hidden_input = 0.0
        self._most_output: float | None = None

    def of(self, body: bytes, price: Price, input: float | None = None) -> float:
        """What its tokens may cost. `input` is their number in the request, if that is known."""
        output = _OUTPUT_UNTIL_SEEN if self._most_output is None else 2 * self._most_output
        ends = body if len(body) <= 2 * _END_BYTES else body[:_END_BYTES] + body[-_END_BYTES:]
        if price.output_mtok and (limits := _OUTPUT_LIMIT.findall(ends)):
            output = max(self._most_output or 0, *map(int, limits))
        input = input or len(body) // _FEWEST_BYTES_A_TOKEN + self._hidden_input
        return (input * max(price.input_rates) + output * price.output_mtok) / 1e6

    def note(self, body: bytes, usage: Usage) -> None:
        hidden = usage.input_tokens - len(body) // _FEWEST_BYTES_A_TOKEN
        self._hidden_input = max(self._hidden_input * _REMEMBERED, hidden)
        self._most_output = max((self._most_output or 0) * _REMEMBERED, usage.output_tokens)
