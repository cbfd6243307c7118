"""What an oracle's calls will cost, going by its price and by what the log shows of such calls."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from sidecar.config.settings import DecisionSettings, OracleSettings
from sidecar.core.consult import Usage
from sidecar.core.price import Price
from sidecar.core.records import LegRecord
from sidecar.core.text import money
from sidecar.store.reading import consults_and_mirrors


def batch_cost(
    oracle: OracleSettings, rows: int, calls: int, paths: Sequence[Path], decision: DecisionSettings
) -> float | None:
    """Without retries. An oracle that the log has no tokens for is taken to need as many as the decision's others."""
    if (price := oracle.price) is None:
        return None
    if not (price.counts_tokens and rows):
        return price.of(calls)
    for name in dict.fromkeys((oracle.name, *decision.oracles)):
        if used := [_of_tokens(price, legs) for legs in _asked(paths, decision, name) if all(x.usage for x in legs)]:
            return price.of(calls) + rows * fmean(used)
    return None


def batch_cost_sentence(oracle: OracleSettings, cost: float | None) -> str:
    """To follow another sentence."""
    if cost is not None:
        return f" At the price of oracle {oracle.name}, it costs about {money(cost)}."
    return " Its cost is not known, since its price is by tokens and no log shows how many." * bool(oracle.price)


def cost_per_1000(
    oracle: OracleSettings, model: str | None, paths: Sequence[Path], decision: DecisionSettings
) -> float | None:
    """For the consults that are put to this model. One from before there was a price is taken at today's."""
    if (price := oracle.price) is None:
        return None
    costs = []
    for legs in _asked(paths, decision, oracle.name):
        if model in (None, legs[0].requested_model, legs[0].model):
            logged = [leg.cost for leg in legs if isinstance(leg.cost, float)]
            costs.append(sum(logged) if logged else price.of(sum(x.attempts for x in legs)) + _of_tokens(price, legs))
    return round(1000 * fmean(costs), 9) if costs else None


def _asked(paths: Sequence[Path], decision: DecisionSettings, oracle: str) -> Iterator[list[LegRecord]]:
    """For each consult, the legs that called this oracle about the decision's questions."""
    for consult in consults_and_mirrors(paths, decision.name):
        called = (leg for leg in consult.legs if leg.oracle == oracle and leg.attempts)
        if legs := [leg for leg in called if any((q.id or decision.name) in decision.questions for q in leg.questions)]:
            yield legs


def _of_tokens(price: Price, legs: Sequence[LegRecord]) -> float:
    used = filter(None, (leg.usage for leg in legs))
    return price.of(
        0, *(Usage(u.input_tokens, u.output_tokens, u.cached_tokens or 0, u.cache_write_tokens or 0) for u in used)
    )
