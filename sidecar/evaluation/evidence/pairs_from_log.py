"""Two oracles' answers to the same consults, where neither's answer decided whether the other was asked."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidecar.core.answer import SCALARS
from sidecar.core.consult import Usage
from sidecar.core.errors import BadInput
from sidecar.core.gate import Reference
from sidecar.core.measurement import MeasurementKey, pooled_keys
from sidecar.core.price import Price
from sidecar.core.text import printable
from sidecar.evaluation.evidence.cases import NONE, Flags, Floats, Ints
from sidecar.evaluation.evidence.from_log import INPUT_HASH, KEY_HASH
from sidecar.evaluation.evidence.loading import LoadedRows
from sidecar.evaluation.evidence.log_join import Detail, JoinedLog, raw_row
from sidecar.evaluation.evidence.meaning import RawRow, ReadOptions
from sidecar.evaluation.evidence.pairs import Oracles, Pairs

_Columns = dict[str, NDArray[Any]]

FOR_PAIRS = Detail(
    """tags::VARCHAR AS tags, coalesce(mode = 'shadow', false) AS in_shadow, coalesce(q.gate, leg.gate) AS its_gate,
       leg.usage AS leg_usage, if(leg.reason = 'timeout', 'inf'::DOUBLE, coalesce(leg.elapsed_ms, 0)) AS leg_ms""",
    ("tags", "gate", "sampled", "agree_with", "misfit", "cached_tokens", "cache_write_tokens", "elapsed_ms"),
)

# A row for each question of each live consult, from its first oracle. An oracle that a consult asked itself is not
# mirrored, so under a gate that has ever passed an answer on, the mirror has seen only the cases that it kept.
_TRAFFIC = """
CREATE TABLE traffic AS
WITH firsts AS (
    SELECT row, id, ts, decision, question, oracle, oracle_answer, in_shadow, its_gate,
           min(oracle) OVER (PARTITION BY id) <> max(oracle) OVER (PARTITION BY id) AND NOT in_shadow AS went_on
    FROM consults WHERE type = 'consult' AND backfill_of IS NULL AND fingerprint IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY id, question ORDER BY leg_number) = 1
)
SELECT row, id, ts, decision, question, oracle, in_shadow,
       coalesce(its_gate.sampled AND its_gate.agree_with = $dear, false) AS is_sampled,
       coalesce(its_gate.misfit IS NOT NULL AND its_gate.agree_with = $dear, false) AS passes_all_on,
       NOT (went_on OR bool_or(went_on AND oracle_answer IS NOT NULL) OVER under_one_gate) AS keeps_all,
       row_number() OVER (PARTITION BY decision, question ORDER BY ts, id) - 1 AS place
FROM firsts WINDOW under_one_gate AS (PARTITION BY decision, question, oracle, its_gate.id)
"""
_OF_QUESTION = "decision IS NOT DISTINCT FROM $decision AND question = $question"
_IS_CHOSEN = "IN (SELECT row FROM chosen_rows) AS is_chosen"
_CONSULTS = f"""
SELECT epoch_us(ts) AS ts, row {_IS_CHOSEN}, in_shadow OR is_sampled AS is_sample,
       is_sampled AND oracle = $cheap AS is_owed,
       in_shadow OR is_owed OR ((keeps_all OR passes_all_on) AND oracle IN ($cheap, $dear)) AS is_drawn
FROM traffic WHERE {_OF_QUESTION} ORDER BY place
"""
_KIND = "model, fingerprint, endpoint, requested_model, host, questions > 1, oracle_answer, options"
_ITS_ROWS = f"FROM consults WHERE {_OF_QUESTION} AND oracle = $oracle"
_KINDS = f"SELECT DISTINCT hash({_KIND}), {_KIND} {_ITS_ROWS} ORDER BY 1"
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
# The next oracle waits for all of an oracle's calls, whichever question they are about.
_TURNS = """
SELECT id, max(leg_ms) AS turn_ms, bool_or(type = 'consult' AND NOT in_shadow) AND min(leg_number) > 1 AS is_later
FROM consults WHERE oracle = $oracle GROUP BY id
"""
# Of several rows about one consult, the first here stands: an answer before a failure, and live before a backfill.
_ROWS = f"""
SELECT hash(source) AS consult, hash({_KIND}) AS kind, coalesce(place, {NONE}) AS place, epoch_us(ts) AS ts,
       backfill_of IS NOT NULL AS is_backfill, is_backfill AND backfill_after IS NULL AS is_whole_backfill,
       coalesce(first_row, row) {_IS_CHOSEN},
       loss, {KEY_HASH} AS keys, {INPUT_HASH} AS inputs, {", ".join(f"coalesce({s}, 'NaN') AS {s}" for s in SCALARS)},
       questions, coalesce(cost, 'NaN') AS cost, coalesce(attempts, 1) AS calls, turn_ms,
       -- A failure is the oracle's own, unless it timed out on what an earlier one left it.
       if(oracle_answer IS NOT NULL OR (is_later AND isinf(leg_ms)), leg_ms, 'NaN') AS answer_ms,
       {", ".join(f"coalesce(leg_usage.{name}, 0) AS {name}" for name in _TOKENS)}
FROM (SELECT *, coalesce(backfill_of, id) AS source {_ITS_ROWS}) JOIN ({_TURNS}) USING (id)
LEFT JOIN (SELECT id AS source, row AS first_row, place FROM traffic WHERE {_OF_QUESTION}) USING (source)
ORDER BY oracle_answer IS NULL, is_backfill, ts, row
"""


class _Kind(NamedTuple):
    """Rows that differ only in their scores and what they are about."""

    key: MeasurementKey
    requested_model: str | None
    host: str | None
    shares_a_call: bool
    said: RawRow


class _Side(NamedTuple):
    """One model and wording of one oracle, with a row for each consult that it was asked about."""

    key: MeasurementKey
    its_kinds: list[_Kind]
    #: What the column `kind` indexes.
    kinds: list[_Kind]
    rows: _Columns


def read_pairs(log: JoinedLog, oracles: Oracles, read_options: ReadOptions) -> Iterator[Pairs]:
    """Of every question, among `chosen_rows`."""
    database, names = log.database, {"cheap": oracles.cheap, "dear": oracles.dear}
    query = "SELECT DISTINCT decision, question, oracle FROM consults WHERE fingerprint IS NOT NULL ORDER BY ALL"
    asked = database.execute(query).fetchall()
    known = sorted({oracle for *_, oracle in asked})
    if absent := [name for name in names.values() if name not in known]:
        raise BadInput(
            f"the log has no answer from oracle {printable(absent[0])}, only from: {printable(', '.join(known), 400)}. "
            'List both in a decision\'s `oracles`, with mode = "shadow"'
        )
    database.execute(_TRAFFIC, {"dear": oracles.dear})
    for decision, question, _ in (each for each in asked if each[2] == oracles.cheap):
        of_question = {"decision": decision, "question": question}
        consults = log.columns(_CONSULTS, of_question | names)
        cheap, dear = (list(_sides(log, of_question | {"oracle": name})) for name in names.values())
        for sides in product(cheap, dear):
            if pairs := _paired(consults, *sides, dear, oracles, read_options):
                yield pairs


def _at(columns: _Columns, rows: Ints | Flags) -> _Columns:
    return {name: column[rows] for name, column in columns.items()}


def _sides(log: JoinedLog, asked: dict[str, Any]) -> Iterator[_Side]:
    rows, found, kinds = log.columns(_ROWS, asked), log.database.execute(_KINDS, asked).fetchall(), []
    for _, model, fingerprint, endpoint, requested_model, host, shares_a_call, answer, options in found:
        key = MeasurementKey(**asked, model=model, fingerprint=fingerprint, endpoint=endpoint)
        kinds.append(_Kind(key, requested_model, host, shares_a_call, raw_row([None, answer, options, *[None] * 3])))
    rows["kind"] = np.searchsorted(np.array([each[0] for each in found], dtype=np.uint64), rows["kind"])
    answered = {place: kind for place, kind in enumerate(kinds) if kind.said.oracle_answer is not None}
    pooled, by_key = pooled_keys(kind.key for kind in answered.values()), defaultdict(list)
    for place, kind in answered.items():
        by_key[pooled[kind.key]].append(place)
    for key in sorted(by_key, key=str):
        its_kinds = [kinds[place] for place in by_key[key]]
        aliases = {kind.requested_model for kind in its_kinds if kind.requested_model}
        failed = [
            place
            for place, kind in enumerate(kinds)
            if place not in answered and key.was_asked(kind.key, kind.requested_model, aliases)
        ]
        its = np.flatnonzero(np.isin(rows["kind"], by_key[key] + failed))
        yield _Side(key, its_kinds, kinds, _at(rows, its[np.unique(rows["consult"][its], return_index=True)[1]]))


def _paired(
    consults: _Columns, cheap: _Side, dear: _Side, every_dear: Sequence[_Side], oracles: Oracles, options: ReadOptions
) -> Pairs | None:
    # A case that was drawn for the mirror and has no answer is a dear failure: without it, only escalations are left.
    is_lost = np.append(consults["is_owed"], False)[cheap.rows["place"]]
    is_lost &= ~np.isin(cheap.rows["consult"], np.concatenate([each.rows["consult"] for each in every_dear]))
    chosen = np.flatnonzero(cheap.rows["is_chosen"] & (is_lost | np.isin(cheap.rows["consult"], dear.rows["consult"])))
    if not len(chosen):
        return None
    chosen = chosen[np.lexsort((cheap.rows["ts"][chosen], cheap.rows["place"][chosen]))]
    ours, is_lost = _at(cheap.rows, chosen), is_lost[chosen]
    theirs = _at(dear.rows, np.where(is_lost, 0, np.searchsorted(dear.rows["consult"], ours["consult"])))
    is_backfill = ours["is_backfill"] | (theirs["is_backfill"] & ~is_lost)
    is_from_elsewhere = ours["is_whole_backfill"] & theirs["is_whole_backfill"] & (ours["place"] == NONE)
    counted, notes = _counted(consults, ours["place"], is_backfill, is_from_elsewhere)

    truths, width = [*(kind.said.oracle_answer for kind in dear.kinds), None], len(dear.kinds) + 1
    codes, which = np.unique(ours["kind"] * width + np.where(is_lost, width - 1, theirs["kind"]), return_inverse=True)
    distinct = [cheap.kinds[code // width].said._replace(truth=truths[code % width]) for code in codes.tolist()]
    # Two models that were never in use together can still share failures.
    if all(None in (each.oracle_answer, each.truth) for each in distinct):
        return None
    loaded = LoadedRows(
        id=cheap.key,
        distinct=distinct,
        which=which,
        has_own_answers=False,
        applied=np.zeros(len(which), dtype=bool),
        scores={scalar: ours[scalar] for scalar in SCALARS},
        keys=ours["keys"],
        inputs=ours["inputs"],
        loss=ours["loss"],
        times=np.append(consults["ts"], NONE)[ours["place"]],
        grader=np.zeros(len(which), dtype=np.int64),
        graders=[oracles.dear],
        examples=lambda _: [],
        oracle_names=frozenset(kind.requested_model for kind in cheap.its_kinds if kind.requested_model),
        host=max((kind.host for kind in cheap.its_kinds if kind.host), default=None),
    )
    pairs = Pairs.of(
        loaded,
        options,
        reference=Reference(oracles.dear, dear.key.model, dear.key.fingerprint),
        cheap_cost=_costs(ours, oracles.prices.get(oracles.cheap)),
        dear_cost=np.where(is_lost, np.nan, _costs(theirs, oracles.prices.get(oracles.dear))),
        cheap_ms=ours["turn_ms"],
        dear_ms=np.where(is_lost, np.nan, theirs["answer_ms"]),
        shared_calls=ours["consult"] if any(kind.shares_a_call for kind in dear.its_kinds) else None,
        is_censored=not counted.any(),
        notes=notes,
    )
    return pairs if pairs.is_censored else pairs.take(np.flatnonzero(counted))


def _counted(consults: _Columns, places: Ints, is_backfill: Flags, is_from_elsewhere: Flags) -> tuple[Flags, list[str]]:
    """The pairs that stand for all the traffic, and notes on the rest.

    The log does not say how a backfill's rows were chosen. So they count only up to the first consult that it left out,
    of all consults or of a sample that was drawn by hash. Rows from elsewhere are as good as a user's file.
    """
    is_drawn = np.append(consults["is_drawn"], False)[places]
    counted: Flags = np.where(is_backfill, is_from_elsewhere, is_drawn)
    for among in (consults["is_chosen"], consults["is_chosen"] & consults["is_sample"]):
        order = np.flatnonzero(among)
        order = order[np.logical_or.accumulate(np.isin(order, places[is_backfill]))]
        counted |= np.isin(places, order[np.logical_and.accumulate(np.isin(order, places))])
    notes = []
    if live := int((~counted & ~is_backfill).sum()):
        notes.append(f"{live:,} consults were left out, since one oracle's answer decided whether the other was asked.")
    if behind := int((~counted & is_backfill).sum()):
        notes.append(
            f"{behind:,} backfilled consults were left out, since a consult before them was not put to both oracles. "
            "Backfill all of them, or start after it with --since."
        )
    return counted, notes


def _costs(rows: _Columns, price: Price | None) -> Floats:
    """The questions of one call share its cost equally."""

    @cache
    def cost(calls: int, *tokens: int) -> float:
        assert price
        is_unknown = calls and price.counts_tokens and not any(tokens)
        return math.nan if is_unknown else price.of(calls, Usage(*tokens))

    of_legs = list(map(cost, *(rows[name].tolist() for name in ("calls", *_TOKENS)))) if price else rows["cost"]
    costs: Floats = of_legs / rows["questions"]
    return costs
