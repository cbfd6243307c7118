"""What calls to an oracle cost, in the user's own currency."""

from typing import Annotated

from msgspec import Meta, Struct

from sidecar.core.consult import Usage

_Amount = Annotated[float, Meta(ge=0, le=1_000_000_000)]


class Price(Struct, frozen=True):
    call: _Amount = 0
    #: For a million tokens.
    input_mtok: _Amount = 0
    output_mtok: _Amount = 0
    #: For input that is read from the vendor's cache, and written to it. By default it costs what other input does.
    cached_input_mtok: _Amount | None = None
    cache_write_mtok: _Amount | None = None

    @property
    def input_rates(self) -> tuple[float, float, float]:
        """Plain, cached, and written to the cache."""
        plain, cached, written = self.input_mtok, self.cached_input_mtok, self.cache_write_mtok
        return plain, plain if cached is None else cached, plain if written is None else written

    @property
    def counts_tokens(self) -> bool:
        return any((*self.input_rates, self.output_mtok))

    @property
    def is_free(self) -> bool:
        return not (self.call or self.counts_tokens)

    def of_tokens(self, usage: Usage) -> float:
        plain, cached, written = self.input_rates
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        of_input = fresh * plain + usage.cached_tokens * cached + usage.cache_write_tokens * written
        return (of_input + usage.output_tokens * self.output_mtok) / 1e6

    def of(self, calls: float, *usages: Usage) -> float:
        """A call that failed counts too, since it may have been billed."""
        return calls * self.call + sum(map(self.of_tokens, usages))
