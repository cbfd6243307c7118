"""Under `escalate = "unsure"`: the cases that reach a later oracle, on which alone its gate is measured.

They are worked out from the earlier oracles' logged answers and today's gates, so a shadow log will do.
"""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sidecar.config.settings import QuestionSettings, Settings
from sidecar.core import jsontext
from sidecar.core.gate import Gate, can_override
from sidecar.core.measurement import MeasurementKey
from sidecar.evaluation.evidence.cases import NONE, Flags, Group, Hashes
from sidecar.evaluation.evidence.from_log import sql_key_hash
from sidecar.evaluation.evidence.log_join import JoinedLog

_SOURCE = sql_key_hash("coalesce(backfill_of, id)")
_ASKED = "FROM consults WHERE decision = $decision AND question = $question AND fingerprint IS NOT NULL"
_RECORDS = f"""
SELECT {sql_key_hash("id")} AS id, any_value({_SOURCE}) AS source,
       bool_or(coalesce(NOT list_contains(string_split(backfill_after, ','), $after), false)) AS is_for_other_gates
{_ASKED} GROUP BY 1 ORDER BY 1
"""
# A consult with its mirrors and backfills. Outside shadow mode, its oracles were asked one after another.
_SOURCES = f"""
SELECT {_SOURCE} AS source, min(epoch_us(ts)) AS ts,
       bool_or(own_version IS NOT DISTINCT FROM $version) AS is_of_version,
       bool_or(backfill_of IS NULL AND mode IS DISTINCT FROM 'shadow') AS in_turn,
       bool_or(backfill_of IS NULL AND type = 'consult' AND oracle = $oracle) AS was_asked
{_ASKED} GROUP BY 1 ORDER BY 1
"""
_KIND = "model, fingerprint, own_version, endpoint, requested_model, oracle_answer, json_array_length(options)"
_KINDS = f"SELECT DISTINCT hash({_KIND}), {_KIND} {_ASKED} AND oracle = $oracle"
# What the oracle said at the time comes first, and then a backfill's answer.
_ANSWERS = f"""
SELECT {_SOURCE} AS source, hash({_KIND}) AS kind, coalesce({{scalar}}, 'NaN') AS score,
       coalesce(oracle_answer <> coalesce(own_answer, 'null'), false) AS overrides
{_ASKED} AND oracle = $oracle
ORDER BY backfill_of IS NOT NULL, oracle_answer IS NULL, ts, id
"""


class Place(NamedTuple):
    """Where an oracle stands in a cascade, for one question."""

    question: QuestionSettings
    #: The decision's oracle that stands there: this one, or the one that it mirrors or is to replace.
    holder: str
    #: The `after` of a gate that fits there.
    after: Mapping[str, str]
    #: The earlier oracles that have no gate yet.
    ungated: tuple[str, ...]

    @property
    def gated(self) -> str:
        return " and ".join(self.after)

    @property
    def name(self) -> str:
        """What a backfill's record says of the gates that chose its cases."""
        return " ".join(self.after.values())

    def backfill(self, oracle: str, rows: str = "LOG") -> str:
        return f"`sidecar backfill {shlex.join([rows, *self.question.flags, '--oracle', oracle])}`"


@dataclass(frozen=True)
class Cascades:
    settings: Settings
    #: By successor: the oracle whose place it is to take.
    successors: Mapping[str, str] = field(default_factory=dict)

    def place_of(self, key: MeasurementKey) -> Place | None:
        """None unless it is asked only when an earlier oracle is unsure."""
        decision = self.settings.decisions.get(key.decision or "")
        question = decision.questions.get(key.question or decision.name) if decision else None
        if not (decision and question and key.oracle and decision.escalate == "unsure"):
            return None
        mirrored = (name for name in decision.oracles if self.settings.oracles[name].mirror_name == key.oracle)
        holder = self.successors.get(key.oracle, key.oracle)
        holder = holder if holder in decision.oracles else next(mirrored, decision.oracles[0])
        if not (earlier := [name for name in decision.oracles[: decision.oracles.index(holder)] if name != key.oracle]):
            return None
        after = {name: id for name, id in question.gates_before(holder).items() if name in earlier}
        return Place(question, holder, after, tuple(name for name in earlier if name not in after))

    def cautions_for_a_file(self, key: MeasurementKey) -> Iterator[str]:
        """Its rows may be meant for any oracle that they do not rule out."""
        oracles = self.settings.oracles
        named = [key.oracle] if key.oracle else [name for name in oracles if key.model in oracles[name].pinned_models]
        for question in self.settings.questions:
            for oracle in named or self.settings.decisions[question.decision].oracles:
                wanted = MeasurementKey(oracle, question.decision, question.id)
                is_meant = key.decision in (None, question.decision) and key.question in (None, question.id)
                if is_meant and (place := self.place_of(wanted)) and place.after:
                    commands = " and ".join(place.backfill(each, "FILE") for each in (*place.after, oracle))
                    yield (
                        f"In {question}, {oracle} gets only the cases that {place.gated} passes on. These rows do not "
                        f"say which those are, so a gate from them will not fit there. Grade a log in which each has "
                        f"answered: run in shadow mode, or {commands}."
                    )


class Reach(NamedTuple):
    """What the earlier gates do with each logged consult. The arrays are in the order of `sources`."""

    place: Place
    sources: Mapping[str, Any]
    #: No gate is known to keep it, and the answer of one of their oracles is known; and that of all.
    may_reach: Flags
    reaches: Flags
    is_kept: Flags
    #: One of those oracles gave an override, which a review of its own may have chosen to label.
    overrides: Flags

    @property
    def ids(self) -> Hashes:
        ids: Hashes = self.sources["source"][self.reaches]
        return ids


def reach_in(log: JoinedLog, place: Place, own_version: str | None, settings: Settings) -> Reach:
    sources = _columns(log, place, _SOURCES, oracle=place.holder, version=own_version)
    by_oracle = [[np.isin(sources["source"], ids) for ids in _told(log, place, each, settings)] for each in place.after]
    (is_told, is_kept, overrides), (are_all_told, *_) = np.any(by_oracle, axis=0), np.all(by_oracle, axis=0)
    return Reach(place, sources, is_told & ~is_kept, are_all_told & ~is_kept, is_kept, overrides)


def _told(log: JoinedLog, place: Place, oracle: str, settings: Settings) -> tuple[Hashes, Hashes, Hashes]:
    """The consults that its gate fits, as no later gate fits any other; those that it keeps; and its overrides."""
    question, gate = place.question, place.question.gates[oracle]
    rows = _columns(log, place, _ANSWERS.format(scalar=gate.scalar), oracle=oracle)
    fits, clears = np.zeros((2, len(rows["source"])), dtype=bool)
    by_gate: dict[Gate | None, list[int]] = {}
    kinds = log.database.execute(_KINDS, _about(place, oracle=oracle)).fetchall()
    for kind, model, fingerprint, own_version, endpoint, requested, said, options in kinds:
        if said is None:
            # With no reply, it names no model.
            model = next(iter(gate.models), None) if requested == settings.oracles[oracle].model else requested
        key = MeasurementKey(oracle, question.decision, question.id, model, fingerprint, own_version, endpoint)
        # A gate by hand fits any wording, but only today's says which cases it passes on.
        if fingerprint == question.fingerprints[oracle] and not question.misfit(oracle, key):
            could_fire = said is not None and can_override(options)
            by_gate.setdefault(gate.for_answer(jsontext.parse_text(said)) if could_fire else None, []).append(kind)
    for its_gate, hashes in by_gate.items():
        fits |= (among := np.isin(rows["kind"], np.array(hashes, dtype=np.uint64)))
        if its_gate:
            clears |= among & its_gate.is_cleared_by(rows["score"])
    known, first = np.unique(rows["source"][fits], return_index=True)
    return known, known[clears[fits][first]], known[rows["overrides"][fits][first]]


def reaching(group: Group, log: JoinedLog, reach: Reach) -> tuple[Group, list[str]]:
    """With only the rows that count, perhaps none; and what to say of the others."""
    assert group.join_keys
    place, sources, names, oracle = reach.place, reach.sources, group.join_keys(), group.id.oracle or ""
    records = _columns(log, place, _RECORDS, after=place.name)
    answered, failed = (np.searchsorted(records["id"], each["id"]) for each in (names.answered, names.failed))
    of, of_failed = (np.searchsorted(sources["source"], records["source"][each]) for each in (answered, failed))
    has_row = np.zeros(len(reach.reaches), dtype=bool)
    has_row[of] = has_row[of_failed] = True
    lacking = reach.may_reach & sources["is_of_version"] & ~(has_row & reach.reaches)

    # Other gates chose which consults it was asked about, and left out some that today's pass on. The rest of that
    # period is then no sample of them.
    is_partial, times, in_turn = np.zeros(len(group), dtype=bool), sources["ts"][of], sources["in_turn"]
    escalated = (group.times != NONE) & (in_turn & sources["was_asked"])[of]
    for chosen, gaps, among in (
        (escalated, lacking & in_turn & ~sources["was_asked"], in_turn[of]),
        (records["is_for_other_gates"][answered], lacking, True),
    ):
        if chosen.any() and len(earlier := sources["ts"][gaps & (sources["ts"] <= times[chosen].max())]):
            is_partial |= among & (times >= times[chosen].min()) & (times <= earlier.max())

    counts, notes = reach.reaches[of] & ~is_partial, []
    notes.append(
        f"{oracle} gets only the cases that {place.gated} passes on, so {counts.sum():,} of its {len(group):,} rows "
        "count. Every share here is of those cases, and a gate fits only behind today's earlier gates."
    )
    if unknown := int((~reach.reaches & ~reach.is_kept)[of].sum()):
        settled = (place.question.misplaced.get(each) for each in place.after)
        cure = next(filter(None, settled), None)
        cure = f"Grade that first: {cure}" if cure else f"Ask with {' and '.join(map(place.backfill, place.after))}"
        notes.append(
            f"{unknown:,} rows of {oracle} were left out, since the log has no answer of {place.gated} to them that "
            f"its gate fits. {cure}."
        )
    if partial := int((reach.reaches[of] & is_partial).sum()):
        notes.append(
            f"{partial:,} rows of {oracle} were left out, since at that time it was not asked about all the cases that "
            f"reach it now. Wait for new consults, or ask with {place.backfill(oracle)}."
        )
    theirs = reach.overrides[of] if group.mirrors_an_override is None else group.mirrors_an_override
    failures = group.failures.among(reach.reaches[of_failed])
    placed = replace(group, after=place.after, mirrors_an_override=theirs, failures=failures)
    return placed.take(np.flatnonzero(counts)), notes


def grade_first(place: Place, oracle: str | None) -> str:
    first = " and ".join(place.ungated)
    return (
        f"{first} comes before {oracle} and has no gate yet, so it passes every case on. Grade {place.ungated[0]} "
        f"first: once it has a gate, one that {oracle} earns now will no longer fit."
    )


def _about(place: Place, **more: object) -> dict[str, object]:
    return {"decision": place.question.decision, "question": place.question.id, **more}


def _columns(log: JoinedLog, place: Place, query: str, **more: object) -> dict[str, Any]:
    return log.columns(query, _about(place, **more))
