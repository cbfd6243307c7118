"""Freezing a log's graded consults as a fixture, with targets and a lock that it meets."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np

from sidecar.config.cascade import placed
from sidecar.config.settings import OracleSettings, QuestionSettings, Settings
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.evaluation.evidence import fixture
from sidecar.evaluation.evidence.cases import Group, Loss
from sidecar.evaluation.evidence.fixture import About, Fixture
from sidecar.evaluation.evidence.reach import Cascades
from sidecar.evaluation.evidence.sources import Query, Source, open_source, require_logs
from sidecar.evaluation.grading import by_answer
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.evaluation.grading.ruling import Cause
from sidecar.evaluation.grading.verdict import grading_of, rule_on
from sidecar.evaluation.report.headlines import headline
from sidecar.store.reading import consults_and_mirrors
from sidecar.workflows.check.contracts import gate_fits
from sidecar.workflows.check.requests import request_hash
from sidecar.workflows.replay.rows import Replayed, replay

logger = logging.getLogger(__name__)


class NotRecordable(Exception):
    """The log does not yet hold what a fixture needs."""


def with_mirror_promoted(settings: Settings, question: QuestionSettings, mirror: OracleSettings) -> Settings:
    """As they will be once the decision asks its mirror, which is what the mirror's fixture is for."""
    decision = settings.decisions[question.decision]
    place = Cascades(settings).place_of(question.measurement_key(mirror))
    oracles = [
        *map(settings.oracles.__getitem__, decision.oracles[: decision.oracles.index(place.holder)] if place else ()),
        mirror,
    ]
    questions = {id: placed(each, decision.escalate, oracles) for id, each in decision.questions.items()}
    promoted = msgspec.structs.replace(
        decision, oracles=tuple(each.name for each in oracles), mirrors=(), questions=questions
    )
    return msgspec.structs.replace(settings, decisions={**settings.decisions, decision.name: promoted})


def freeze(
    logs: Sequence[str],
    query: Query,
    settings: Settings,
    question: QuestionSettings,
    oracle: OracleSettings,
    *,
    synthetic: bool,
    missing_at_random: bool,
) -> tuple[Fixture, list[Replayed]]:
    require_logs(logs)
    decision = settings.decisions[question.decision]
    needs = [decision.questions[id] for id in decision.with_needs([question.id]) if id != question.id]
    if gate := question.gates.get(oracle.name):
        query = replace(query, read_options=replace(query.read_options, inherited=gate.terms.outcome_rules))
    with open_source(logs, query) as source:
        group = _current_group(source, question, oracle)
        rule = _rule(group, question, oracle, missing_at_random)
        ruling = rule_on(grading := grading_of(group, rule, names_scalar=oracle.name in question.gates))
        # A fixture takes undetermined rows at their worst, so it can be made whether or not they were harmful.
        if ruling.verdict.is_in_doubt and ruling.cause is not Cause.HARM_UNDETERMINED:
            raise NotRecordable(headline(grading, ruling))
        recorded, requested_model = _rows(
            source, group, _with_inputs(group, _to_keep(grading, gate)), question, needs, oracle
        )

    assert group.id.model and group.dates
    about = About(
        v=fixture.version_for(question, group.id.endpoint),
        synthetic=synthetic,
        decision=decision.name,
        question_name=question.name or msgspec.UNSET,
        oracle=oracle.name,
        behind=decision.oracles[: decision.oracles.index(oracle.name)],
        after=dict(group.after) or msgspec.UNSET,
        requested_model=requested_model,
        model=group.id.model,
        fingerprint=question.fingerprints[oracle.name],
        question=fixture.described(question),
        needs={each.id: fixture.described(each) for each in needs} or msgspec.UNSET,
        own_version=group.id.own_version,
        grader=", ".join(sorted(filter(None, grading.graders))),
        consulted=group.dates,
        date=datetime.now(UTC).date().isoformat(),
        renamed_labels=dict(query.read_options.spelling.renamed),
        outside_labels=tuple(query.read_options.spelling.outside),
        reviewed=group.is_reviewed,
        endpoint=group.id.endpoint,
    )
    if mismatch := about.mismatch(settings):
        raise NotRecordable(f"Cannot record: {mismatch}.")
    if (fit := gate_fits(Fixture(about, ()), settings)).status != "pass":
        raise BadInput(f"the configured gate does not fit these consults: {fit.detail}")
    rows = replay(Fixture(about, recorded), settings)
    frozen = (
        msgspec.structs.replace(r.row, right_under_gate=r.is_right, request_hash=request_hash(about, r.row, settings))
        for r in rows
    )
    return Fixture(about, tuple(frozen)), rows


def _rule(group: Group, question: QuestionSettings, oracle: OracleSettings, missing_at_random: bool) -> Rule:
    """Doubts about the evidence are judged on the gate's own scalar, and by the rule that any real oracle can pass."""
    gate = question.gates.get(oracle.name)
    scalar, acts_alone = gate.scalar if gate else group.default_scalar, bool(group.plan and group.plan.acts_alone)
    return Rule(scalar, max_harm=0.5, missing_at_random=missing_at_random, acts_alone=acts_alone)


def _current_group(source: Source, question: QuestionSettings, oracle: OracleSettings) -> Group:
    groups = [group for group in source.asked_now(question, oracle) if group.labelled_rows]
    if not groups:
        found = "".join(f"\n  {group.id} ({group.labelled_rows:,} with an outcome)" for group in source.groups)
        found += "".join(f"\n{each}" for each in source.unreached)
        wanted = f"of {question} with its present question, address and model {oracle.model}"
        raise NotRecordable(f"Cannot record: the log has no graded consult {wanted}.{found}")
    return replace(source, groups=groups).only_group("sidecar record")


def _to_keep(grading: Grading, gate: Gate | None) -> list[int]:
    """Of the rows that a gate fires on, a review's are a fair sample only up to the first that has no label."""
    kept = grading.group.labelled.copy()
    if grading.group.pool is not None:
        if gate is None:
            raise NotRecordable(
                "Cannot record: a review labels only overrides, so configure the gate that it earned first."
            )
        kept[grading.firing(gate)] = False
        by_its_strata = replace(grading.rule, costs={answer: 1.0 for answer, _ in gate.by_answer or ()})
        for stratum in by_answer.split(replace(grading, rule=by_its_strata)):
            kept[stratum.counted(gate)] = True
    if not kept.any():
        raise NotRecordable("Cannot record: none of the review's labels counts for this gate yet.")
    return list(np.flatnonzero(kept).tolist())


def _with_inputs(group: Group, rows: list[int]) -> list[int]:
    is_lost = group.has_lost(Loss.CONTENT)
    if not (kept := [row for row in rows if not is_lost[row]]):
        raise NotRecordable("Cannot record: the inputs of all graded consults were erased, or have aged out.")
    if lost := len(rows) - len(kept):
        logger.warning("%s graded consults were left out, since their inputs were erased or have aged out", f"{lost:,}")
    return kept


def _rows(
    source: Source,
    group: Group,
    labelled: list[int],
    question: QuestionSettings,
    needs: Sequence[QuestionSettings],
    oracle: OracleSettings,
) -> tuple[tuple[fixture.Row, ...], str | None]:
    rows = {example.id: row for row, example in zip(labelled, group.examples(labelled), strict=True)}
    recorded, requested = [], set()
    for consult in consults_and_mirrors(source.segments, question.decision):
        if consult.id not in rows or all(leg.oracle != oracle.name for leg in consult.legs):
            continue
        if not consult.input_stored:
            raise BadInput('these consults were logged with inputs = "hash", and a fixture needs their inputs')
        asked = {
            q.id or question.id: (leg, q) for leg in consult.legs if leg.oracle == oracle.name for q in leg.questions
        }
        (leg, said), row = asked[question.id], rows[consult.id]
        assert said.oracle_answer is not None
        requested.add(leg.requested_model)
        others = {id: own for id, own in consult.own_answers.items() if id != question.id}
        frozen = fixture.Row(
            id=consult.id,
            key=consult.key,
            tags=consult.tags,
            input=consult.input,
            input_hash=consult.input_hash,
            criteria=consult.criteria,
            variables=consult.variables,
            question_input_hash=said.input_hash,
            own_answer=consult.own_answers[question.id],
            other_own_answers=msgspec.Raw(msgspec.json.encode(others)) if others and question.name else msgspec.UNSET,
            oracle_answer=said.oracle_answer,
            truth=group.label(group.answers.truth[row]),
            ruled_out=group.label(group.answers.ruled_out[row]),
            right_under_gate=False,
            top_probability=said.top_probability,
            margin=said.margin,
            confidence=said.confidence,
            distribution=said.distribution,
            needs={
                each.id: msgspec.convert(asked[each.id][1], fixture.Needed, from_attributes=True)
                for each in needs
                if not each.when
            }
            or msgspec.UNSET,
        )
        recorded.append(frozen)
    return tuple(recorded), oracle.model if oracle.model in requested else requested.pop()
