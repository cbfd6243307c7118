"""Rows from the log, group by group."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.core.measurement import MeasurementKey
from sidecar.core.records import latest_credible_time
from sidecar.core.tags import tag_in
from sidecar.core.text import printable
from sidecar.evaluation.evidence import cells
from sidecar.evaluation.evidence.cases import NONE, Example, Failures, Hashes, Ints, JoinKeys, Loss, Period
from sidecar.evaluation.evidence.extras import ID, INPUT, SEGMENT, TAGS, Calls, Spending, Values, Wanted, tag_of, values
from sidecar.evaluation.evidence.loading import LoadedRows, partition
from sidecar.evaluation.evidence.log_join import RAW_ROW, JoinedLog, raw_row
from sidecar.evaluation.evidence.meaning import ReadOptions
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.shape import Condition

_GROUP = ", ".join(MeasurementKey._fields)
INPUT_HASH = "coalesce(try_cast('0x' || substring(input_hash, 8, 16) AS UBIGINT), 0)"


def sql_key_hash(text: str) -> str:
    """The same as md5_number_upper, which goes by way of text and takes four times as long."""
    return f"coalesce((md5_number({text}) & {2**64 - 1}::UHUGEINT)::UBIGINT, 0)"


KEY_HASH = sql_key_hash("coalesce(key, if(input_hash IS NULL, id, NULL))")

# Texts cross to Python as their hashes, and each distinct one is looked up once.
_ROWS = f"""
SELECT row, epoch_us(ts) AS ts, backfill_of IS NOT NULL AS is_backfill, hash({_GROUP}, has_own_answer) AS group_hash,
       hash({RAW_ROW}) AS raw_row, hash(grader) AS grader, reason = 'applied' AND type = 'consult' AS applied,
       {KEY_HASH} AS keys,
       {INPUT_HASH} AS inputs, loss,
       {", ".join(f"coalesce({scalar}, 'NaN') AS {scalar}" for scalar in SCALARS)}
FROM chosen_rows WHERE oracle_answer IS NOT NULL
"""
_KINDS = f"""
SELECT hash({_GROUP}, has_own_answer), hash({RAW_ROW}), hash(grader), grader, has_own_answer, reason, labelled,
       requested_model, model_assumed, host, count(*), coalesce(sum(attempts), 0), count(input_tokens),
       coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0), count(cost), coalesce(sum(cost), 0),
       {_GROUP}, {RAW_ROW}
FROM chosen_rows GROUP BY ALL ORDER BY ALL
"""
_ASKED = f"{_GROUP}, requested_model"
_FAILURES = f"SELECT DISTINCT hash({_ASKED}), {_ASKED} FROM chosen_rows WHERE oracle_answer IS NULL"
_FAILED = f"""
SELECT {KEY_HASH} AS keys, {INPUT_HASH} AS inputs, if(backfill_of IS NULL, epoch_us(ts), {NONE}) AS times
FROM chosen_rows WHERE oracle_answer IS NULL AND hash({_ASKED}) IN (SELECT unnest(?::UBIGINT[])) ORDER BY row
"""
_NAMES = f"""
SELECT row, if(oracle_answer IS NULL, hash({_ASKED}), 0) AS failure,
       {sql_key_hash("key")} AS key, {INPUT_HASH} AS input, {sql_key_hash("id")} AS id
FROM chosen_rows ORDER BY row
"""
_PLACES = f"SELECT DISTINCT {KEY_HASH}, {INPUT_HASH}, places::VARCHAR FROM consults WHERE places IS NOT NULL"
_MIRRORS = """
SELECT row, coalesce(list_contains(overrides, question), false) AS of_override
FROM chosen_rows LEFT JOIN mirrored USING (id) WHERE type = 'mirror'
"""
_MIRRORED = """
SELECT oracle, decision, question, if(oracle_answer IS NULL, reason, NULL), count(*)
FROM chosen_rows WHERE type = 'mirror' GROUP BY ALL ORDER BY ALL
"""


class Mirrored(NamedTuple):
    """How many rows of a mirror were answered, or failed for one reason."""

    oracle: str
    decision: str | None
    question: str | None
    failure: str | None
    rows: int


class _RowClass(NamedTuple):
    """Rows that are alike in all but their scores and what they are about, counted."""

    group_hash: int
    raw_row_hash: int
    grader_hash: int
    grader: str | None
    has_own_answer: bool
    reason: str
    labelled: bool
    requested_model: str | None
    model_assumed: bool
    host: str | None
    rows: int
    attempts: int
    metered: int
    tokens: int
    priced: int
    cost: float
    id: MeasurementKey
    texts: tuple[str | None, ...]

    @property
    def calls(self) -> Calls:
        return Calls(self.rows, self.attempts, self.metered, self.tokens, self.priced, self.cost)


def read_log(
    log: JoinedLog,
    period: Period,
    question: str | None,
    selection: Sequence[Condition],
    wanted: Wanted,
    read_options: ReadOptions,
    summary: ReadSummary,
) -> list[LoadedRows]:
    database = log.database
    bounds = choose_rows(log, period, question, selection)
    summary.counts.update(
        torn=log.torn, duplicate=log.duplicates, unmatched=log.unmatched_outcomes(), outcomes=log.count("outcomes")
    )
    if bounds:
        outside = log.count(f"consults WHERE NOT ({' AND '.join(bounds)})")
        summary.counts.update(rows=outside, filtered=outside)
    if summary.counts["unmatched"]:
        summary.notes.append(
            "An outcome is unmatched if its consult is not in these logs, if it needs `question` to say which "
            "one it means, or if it gives `correct` for a drop-in consult."
        )
    summary.notes += _dated_ahead(log)

    kinds, failed, named = [], [], len(_RowClass._fields) - 2
    for row in database.execute(_KINDS).fetchall():
        id, texts = (
            MeasurementKey(*row[named : named + len(MeasurementKey._fields)]),
            row[named + len(MeasurementKey._fields) :],
        )
        kind = _RowClass(*row[:named], id, texts)  # type: ignore[call-arg]
        summary.counts["rows"] += kind.rows
        summary.cover(kind.reason, kind.rows, kind.rows * kind.labelled)
        if raw_row(texts).oracle_answer is None:
            summary.counts["failed"] += kind.rows
            failed.append(kind)
        else:
            kinds.append(kind)

    grouped = partition([kind.id for kind in kinds], [kind.has_own_answer for kind in kinds], read_options)
    ordered = sorted(grouped.items(), key=lambda entry: [name or "" for name in entry[0][0]])
    # Storing the rows pays only if they are read for several groups.
    stored_as = "TABLE" if len(ordered) > 1 else "VIEW"
    database.execute(f"CREATE {stored_as} answered AS {_ROWS}")
    extras, mirrors = _extras(log, wanted), database.execute(_MIRRORS).fetchnumpy()
    loaded = [
        _load(log, id, has_own, [kinds[place] for place in places], failed, extras, mirrors, read_options)
        for (id, has_own), places in ordered
    ]
    database.execute(f"DROP {stored_as} answered")
    return loaded


def choose_rows(log: JoinedLog, period: Period, question: str | None, selection: Sequence[Condition]) -> list[str]:
    """Makes the view `chosen_rows`, and gives its conditions as SQL."""
    bounds = [f"epoch(ts) {sign} {at.timestamp()}" for sign, at in zip((">=", "<"), period, strict=True) if at]
    bounds += [_selecting(log, condition, f"selected_{number}") for number, condition in enumerate(selection)]
    bounds += [_asking(log, question)] if question else []
    log.database.execute(f"CREATE VIEW chosen_rows AS SELECT * FROM joined WHERE {' AND '.join(bounds) or 'true'}")
    if selection and not log.count("chosen_rows"):
        raise BadInput(f"--where {' and '.join(map(str, selection))} leaves no row of the log")
    return bounds


def mirrored_in(log: JoinedLog) -> list[Mirrored]:
    """Among the rows that `read_log` chose. A mirror that always failed has no group, and shows only here."""
    return [Mirrored(*row) for row in log.database.execute(_MIRRORED).fetchall()]


def _dated_ahead(log: JoinedLog) -> list[str]:
    query = """SELECT count(DISTINCT id), arg_max(id, ts), strftime(max(ts), '%Y-%m-%d %H:%M') FROM flat
               WHERE ts > make_timestamp(?::BIGINT)"""
    [(count, id, latest)] = log.database.execute(query, [int(latest_credible_time(time.time()) * 1e6)]).fetchall()
    if not count:
        return []
    return [
        f"{count:,} records are dated in the future, up to {latest} UTC ({printable(id, 60)}), so a replica's clock is "
        "ahead, or this machine's is behind. None of them counts as traffic from after a withdrawal."
    ]


def _asking(log: JoinedLog, question: str) -> str:
    """SQL for one question's rows, so that what is counted beside the groups is about that question too."""
    names = [name for (name,) in log.database.execute("SELECT DISTINCT question FROM consults").fetchall() if name]
    if names and question not in names:
        listed = printable(", ".join(sorted(names)), 400)
        raise BadInput(f"--question {printable(question)}: no consult in the log asks that; they ask: {listed}")
    log.database.execute("CREATE TABLE asked AS SELECT ?::VARCHAR", [question])
    return "coalesce(question = (FROM asked), false)"


def _selecting(log: JoinedLog, condition: Condition, table: str) -> str:
    """SQL for the rows that it keeps. Each distinct value is put to the condition itself, as a file's cells are."""
    found = "oracle_answer"
    if tag := tag_in(condition.column):
        pointer = "/" + tag.replace("~", "~0").replace("/", "~1").replace("'", "''")
        found = f"json_extract(tags, '{pointer}')::VARCHAR"
    found = f"coalesce({found}, 'null')"
    texts = [text for (text,) in log.database.execute(f"SELECT DISTINCT {found} FROM consults").fetchall()]
    if tag and texts == ["null"]:
        raise BadInput(f"--where {condition}: no consult in the log has that tag")
    # Few values are equal to the one named, however many there are.
    equal = [text for text in texts if condition.holds(json.loads(text)) != condition.negated]
    log.database.execute(f"CREATE TABLE {table} AS SELECT unnest(?::VARCHAR[]) AS text", [equal])
    holds = f"{found} {'NOT ' * condition.negated}IN (FROM {table})"
    # One whose tags were erased may be in the segment. See `with_erased_at_worst`.
    return f"({holds} OR loss = {Loss.TAGS:d})" if tag else holds


class _Extras(NamedTuple):
    #: In order.
    rows: Ints
    columns: dict[str, Values]

    def of(self, rows: Ints) -> dict[str, Values]:
        return {name: column[np.searchsorted(self.rows, rows)] for name, column in self.columns.items()}


def _extras(log: JoinedLog, wanted: Wanted) -> _Extras:
    if not (wanted.tag or wanted.listing):
        return _Extras(np.empty(0, dtype=np.int64), {})
    listed = f", id AS {ID}, coalesce(input, '') AS {INPUT}" * wanted.listing
    query = f"SELECT row, coalesce(tags, 'null') AS tags {listed} FROM consults SEMI JOIN answered USING (row)"
    columns: dict[str, Any] = log.database.execute(f"{query} ORDER BY row").fetchnumpy()
    columns[TAGS] = values(cells.read_each(columns[TAGS].tolist(), json.loads))
    if wanted.tag:
        columns[SEGMENT] = values([tag_of(tags, wanted.tag) for tags in columns[TAGS]])
    return _Extras(columns.pop("row"), columns)


def _load(
    log: JoinedLog,
    id: MeasurementKey,
    has_own_answers: bool,
    kinds: list[_RowClass],
    failed: list[_RowClass],
    extras: _Extras,
    mirrors: dict[str, Any],
    read_options: ReadOptions,
) -> LoadedRows:
    query = "FROM answered WHERE group_hash IN (SELECT unnest(?::UBIGINT[])) ORDER BY ts, keys, inputs, raw_row"
    fetched = log.database.execute(f"SELECT * EXCLUDE group_hash {query}", [list({kind.group_hash for kind in kinds})])
    columns = {name: np.asarray(column) for name, column in fetched.fetchnumpy().items()}

    by_hash = {kind.raw_row_hash: kind for kind in kinds}
    hashes, which = _encoded(columns.pop("raw_row"), by_hash)
    distinct = [
        raw_row(kind.texts)._replace(own_answer=read_options.own_answer[0])
        if read_options.own_answer and not kind.has_own_answer
        else raw_row(kind.texts)
        for kind in map(by_hash.__getitem__, hashes.tolist())
    ]
    graders = {kind.grader_hash: kind.grader for kind in kinds}
    hashes, grader = _encoded(columns.pop("grader"), graders)
    rows, oracle_names = columns["row"], frozenset(kind.requested_model for kind in kinds if kind.requested_model)
    is_mirror = len(mirrors["row"]) and np.isin(rows, mirrors["row"]).any()

    its_failed = [kind for kind in failed if id.was_asked(kind.id, kind.requested_model, oracle_names)]

    def examples(positions: Sequence[int]) -> list[Example]:
        wanted = rows[list(positions)].tolist()
        query = (
            "SELECT row, id, coalesce(input, '') FROM flat SEMI JOIN (SELECT unnest(?::BIGINT[]) AS row) USING (row)"
        )
        found = {row: Example(*rest) for row, *rest in log.database.execute(query, [wanted]).fetchall()}
        return [found[row] for row in wanted]

    return LoadedRows(
        id=id,
        distinct=distinct,
        which=which,
        has_own_answers=has_own_answers,
        applied=columns["applied"],
        mirrors_an_override=np.isin(rows, mirrors["row"][mirrors["of_override"]]) if is_mirror else None,
        scores={scalar: columns[scalar] for scalar in SCALARS},
        keys=columns["keys"],
        inputs=columns["inputs"],
        loss=columns["loss"],
        places=_places(log) if (columns["loss"] >= Loss.IDENTITY).any() else {},
        times=columns["ts"],
        is_backfill=columns["is_backfill"],
        grader=grader,
        graders=[graders[hashed] for hashed in hashes.tolist()],
        examples=examples,
        candidates=lambda positions: log.candidates_of(rows[list(positions)].tolist()),
        join_keys=lambda: _join_keys(log, id, rows, oracle_names),
        oracle_names=oracle_names,
        host=max((kind.host for kind in kinds if kind.host), default=None),
        assumed_models=sum(kind.rows for kind in kinds if kind.model_assumed),
        extras=extras.of(rows),
        spending=Spending.of((kind.calls for kind in kinds), (kind.calls for kind in its_failed)),
        failures=_failures(log, id, oracle_names) if its_failed else Failures(),
    )


def _places(log: JoinedLog) -> dict[tuple[int, int], dict[str, str]]:
    places: dict[tuple[int, int], dict[str, str]] = {}
    for key, input, by_seed in log.database.execute(_PLACES).fetchall():
        places.setdefault((key, input), {}).update(json.loads(by_seed))
    return places


def _encoded(column: Hashes, distinct: Iterable[int]) -> tuple[Hashes, Ints]:
    """As np.unique with its inverse, but with no need to sort the column."""
    hashes = np.array(sorted(distinct), dtype=np.uint64)
    return hashes, np.searchsorted(hashes, column)


def _kinds_of_failure(log: JoinedLog, id: MeasurementKey, oracle_names: frozenset[str]) -> list[int]:
    return [
        hashed
        for hashed, *failed, requested_model in log.database.execute(_FAILURES).fetchall()
        if id.was_asked(MeasurementKey(*failed), requested_model, oracle_names)
    ]


def _failures(log: JoinedLog, id: MeasurementKey, oracle_names: frozenset[str]) -> Failures:
    """In the order of the join keys."""
    return Failures(**log.columns(_FAILED, [_kinds_of_failure(log, id, oracle_names)]))


def _join_keys(log: JoinedLog, id: MeasurementKey, rows: Ints, oracle_names: frozenset[str]) -> JoinKeys:
    failures = _kinds_of_failure(log, id, oracle_names)
    names = log.columns(_NAMES)
    chosen = np.searchsorted(names.pop("row"), rows), np.isin(names.pop("failure"), np.array(failures, np.uint64))
    of_answered, of_failed = ({kind: each[among] for kind, each in names.items()} for among in chosen)
    return JoinKeys(of_answered, of_failed)
