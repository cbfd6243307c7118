"""Each budget's day so far, and what spent it. The ledger has the total, and the log tells what it went on."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sidecar.config.settings import Settings
from sidecar.core.budget import SPARE_SHARE, Unit, as_configured
from sidecar.core.errors import BadInput
from sidecar.core.reasons import Reason
from sidecar.core.text import count_of, money
from sidecar.store.ledgers import used_today
from sidecar.workflows.status.legs import Legs, is_failure
from sidecar.workflows.status.report import Attention, BudgetReport
from sidecar.workflows.status.traffic import LATELY_S
from sidecar.workflows.watch.index import LegKind

_HOUR_S, _DAY_S = 3600, 86400
_ORIGINS = {"mirror": "mirrors", "backfill": "backfills", "probe": "probes"}
#: Processes hold a little ahead, so a smaller part that the log does not explain is not worth a word.
_UNEXPLAINED_SHARE = 0.02


def reports(legs: Legs, settings: Settings, now: float) -> Iterator[BudgetReport]:
    try:
        stored, fault = used_today(settings, datetime.fromtimestamp(now, UTC).date()), None
    except BadInput as error:
        stored, fault = {}, str(error)
    midnight = now // _DAY_S * _DAY_S
    for name, oracle in settings.oracles.items():
        today = legs.where(oracle=name, question=None).between(midnight)
        live = today.where(origin="application")
        for unit, cap in oracle.caps.items():
            starts = range(int(midnight), int(now) + 1, _HOUR_S)
            hours = {start: _spent(today.between(start, start + _HOUR_S - 1e-6), unit) for start in starts}
            busiest = max(hours, key=hours.__getitem__)
            yield BudgetReport(
                oracle=name,
                unit=unit,
                cap=as_configured(unit, cap),
                used=max(as_configured(unit, stored.get((name, unit), 0)), _spent(today, unit)),
                spent_on=_by_spender(today, unit),
                busiest_hour=datetime.fromtimestamp(busiest, UTC) if hours[busiest] else None,
                in_busiest_hour=hours[busiest],
                failed_calls=int(_spent(today.where(is_failure), "calls")),
                refused=live.where(reason=Reason.OVER_BUDGET).counts().total(),
                is_refusing=_is_refusing(live.latest(LATELY_S)),
                store_error=fault,
            )


def _is_refusing(lately: Legs) -> bool:
    """Not once the cap has been raised. One request that is too large for the rest does not show it either."""
    refused = lately.between((lately.where(lambda leg: leg.calls).newest or 0) + 1e-6).where(reason=Reason.OVER_BUDGET)
    return refused.number_at_least(2)


def _spent(legs: Legs, unit: Unit) -> float:
    if unit == "money":
        return float(f"{legs.cost or 0:.12g}")
    return sum(leg.calls * count for leg, count in legs.counts().items())


def _spender(leg: LegKind) -> str:
    return _ORIGINS.get(leg.origin) or (f"decision {leg.decision}" if leg.decision else "the drop-in route")


def _by_spender(legs: Legs, unit: Unit) -> dict[str, float]:
    spent = {}
    for name in dict.fromkeys(map(_spender, legs.present())):
        kinds = {leg for leg in legs.kinds.values() if _spender(leg) == name}
        spent[name] = _spent(legs.where(kinds.__contains__), unit)
    return {name: spent[name] for name in sorted(spent, key=spent.__getitem__, reverse=True) if spent[name]}


def in_words(budget: BudgetReport) -> str:
    def shown(amount: float) -> str:
        return money(amount) if budget.unit == "money" else f"{amount:,.0f}"

    of = "calls" if budget.unit == "calls" else "in money"
    said = f"Oracle {budget.oracle} has used or leased {shown(budget.used)} of today's {shown(budget.cap)} {of}"
    parts = [f"{shown(amount)} on {name}" for name, amount in budget.spent_on.items()]
    if (rest := budget.used - sum(budget.spent_on.values())) > _UNEXPLAINED_SHARE * budget.cap:
        kept = [f"estimates for {count_of(budget.failed_calls, 'failed call')}"] * (budget.unit == "money")
        causes = [*kept * bool(budget.failed_calls), "what processes hold ahead", "other logs", "audits"]
        parts.append(f"{shown(rest)} that this log does not show ({', '.join(causes)})")
    said += f": {', '.join(parts)}." if parts else "."
    if budget.busiest_hour:
        said += f" The busiest hour, from {budget.busiest_hour:%H:%M} UTC, took {shown(budget.in_busiest_hour)}."
    if budget.refused:
        said += f" {count_of(budget.refused, 'consult')} ended as over_budget."
    if budget.store_error:
        said += f" That is by this log alone, since the budget's store cannot be read from here: {budget.store_error}"
    return said


def attention(budget: BudgetReport) -> Iterator[Attention]:
    key = f"oracles.{budget.oracle}.budget.{'per_day' if budget.unit == 'money' else 'calls_per_day'}"
    if budget.used >= SPARE_SHARE * budget.cap:
        is_out = budget.is_refusing or budget.used >= budget.cap
        state = "It is not asked until midnight UTC." if is_out else "Mirrors and backfills have stopped."
        yield Attention(
            f"{in_words(budget)} {state}",
            f"if that traffic is a mistake, stop it. Then raise {key} if you need more today; it needs no restart.",
        )
    elif budget.is_refusing and budget.store_error:
        yield Attention(in_words(budget), "mend the store: docs/runbook.md#oraclebudgetstorefailing.")
