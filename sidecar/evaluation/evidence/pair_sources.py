"""From what the command line names to pairs of two oracles' answers: logs, or users' files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sidecar.core.answer import SCALARS
from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence import pairs_from_files, pairs_from_log
from sidecar.evaluation.evidence import sources as single
from sidecar.evaluation.evidence.erased_tags import with_erased_at_worst
from sidecar.evaluation.evidence.from_log import choose_rows
from sidecar.evaluation.evidence.log_join import joined_log
from sidecar.evaluation.evidence.pairs import Oracles, Pairs
from sidecar.evaluation.evidence.selection import ORACLE_ANSWER, selection_in
from sidecar.evaluation.evidence.sources import Query
from sidecar.evaluation.tables.read_summary import ReadSummary
from sidecar.evaluation.tables.shape import Condition
from sidecar.store import segments
from sidecar.store.withdrawals import WithdrawalStore

_OF_THE_CHEAP = ("decision", "model", "fingerprint", "endpoint")
_OF_THE_DEAR = ("reference_model", "reference_fingerprint")


class PairSource(NamedTuple):
    #: Those that were asked for.
    groups: list[Pairs]
    #: With the other questions', which may share their calls.
    every: list[Pairs]
    scalar: str
    summary: ReadSummary


def open_pairs(sources: Sequence[str], query: Query, oracles: Oracles) -> PairSource:
    logs, summary, selection = list(filter(single.is_log, sources)), ReadSummary(), selection_in(query.shape)
    if any(map(single.is_fixture, sources)) or 0 < len(logs) < len(sources):
        raise BadInput("--agree-with reads either logs or files. A fixture holds only one oracle's answers")
    of_the_cheap = {ORACLE_ANSWER, *SCALARS, query.scalar}
    of_the_cheap |= {query.shape.mapping.get(role or "") for role in of_the_cheap}
    for condition in (each for each in query.shape.where if each.column in of_the_cheap and each.value):
        raise BadInput(f"--agree-with takes no --where {condition}, since the gate applies to every answer")
    if logs:
        every, scalar = _from_logs(logs, query, oracles, summary), query.scalar or SCALARS[0]
    else:
        every, scalar = pairs_from_files.read_pairs(list(map(Path, dict.fromkeys(sources))), query, oracles, summary)
        single.refuse_one_sided_scores(every, scalar)
        single.name_the_model(every, query.model, summary)
    log = query.configured_log
    places = [*segments.logs_below(logs), *([str(log.directory)] if log else [])]
    withdrawals = WithdrawalStore.read_from(places, log.why_withdrawals_required if log else None).known
    for group in every:
        group.id, group.selection = group.id._replace(model=group.id.model or query.model), selection
    every = [single.on_probation(group, withdrawals, query.with_withdrawn, summary) for group in every]

    named = {"model": query.model, "decision": query.decision, "question": query.question}
    wanted = [Condition(name, value) for name, value in named.items() if value]
    wanted += [each for each in query.shape.where if logs and each.column in _OF_THE_CHEAP]
    groups = single.choose_groups(every, wanted, summary)
    for each in (each for each in query.shape.where if logs and each.column in _OF_THE_DEAR):
        part = each.column.removeprefix("reference_")
        # Reports show only the start of a fingerprint.
        length = len(each.value) if part == "fingerprint" else None
        if not (groups := [group for group in groups if each.holds((getattr(group.reference, part) or "")[:length])]):
            raise BadInput(f"--where {each} leaves no group")
    summary.counts["failed"] += sum(int((~group.is_answered | group.dear_failed).sum()) for group in groups)
    return PairSource(groups, every, scalar, summary)


def _from_logs(logs: list[str], query: Query, oracles: Oracles, summary: ReadSummary) -> list[Pairs]:
    selection, known = selection_in(query.shape), (*_OF_THE_CHEAP, *_OF_THE_DEAR)
    if unknown := [each.column for each in query.shape.where if each not in selection and each.column not in known]:
        raise BadInput(f"--where {unknown[0]}: with --agree-with on a log it takes tags.NAME, {', '.join(known)}")
    if query.read_options.spelling.renamed:
        raise BadInput("--map-label is for files; in a log both oracles answer with the question's options")
    with segments.gathered(logs) as paths:
        single.check_for_logs(replace(query, shape=replace(query.shape, where=())), query.scalar, False, logs, paths)
        with joined_log(paths, query.read_options, detail=pairs_from_log.FOR_PAIRS) as log:
            choose_rows(log, (query.since, query.until), None, selection)
            rows, chosen = log.count("consults"), log.count("chosen_rows")
            summary.counts.update(rows=rows, torn=log.torn, duplicate=log.duplicates, filtered=rows - chosen)
            every = pairs_from_log.read_pairs(log, oracles, query.read_options)
            return list(filter(len, map(with_erased_at_worst, every)) if selection else every)
