"""The offline check: the lock, the contracts and the targets of one fixture, under the current settings."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from sidecar.config.cascade import behind_a_gate_out_of_force
from sidecar.config.files import read_text
from sidecar.config.settings import Settings
from sidecar.core.encodings import decode_versioned
from sidecar.core.state import State, gate_state
from sidecar.evaluation.evidence.fixture import LOCK, TARGETS, About, Fixture, described
from sidecar.store.withdrawals import WithdrawalStore
from sidecar.workflows.check import contracts, lock, requests, vendor_replies
from sidecar.workflows.check.lock import Lock
from sidecar.workflows.check.results import CheckResult, Status, judged, worst
from sidecar.workflows.check.targets import Tier, assess, read_targets
from sidecar.workflows.cures import cure
from sidecar.workflows.replay.rows import replay

_RECORD_AGAIN = "If that is meant, ask again with `sidecar backfill`, and run `sidecar record --force` on that log"


class Check(msgspec.Struct, frozen=True):
    status: Status
    #: The highest tier that the targets reach, and the one that was required.
    tier: Tier | None
    required: Tier
    rows: int
    fixture: About
    results: list[CheckResult]
    #: What this fixture or its protocol gives no way to check. It does not change the status.
    not_checked: list[str]
    #: Of the gate, as far as the configuration and the log directory's withdrawals tell.
    state: State | None


def current_lock(directory: Path, settings: Settings) -> Lock:
    fixture = Fixture.read(directory)
    return Lock.of(fixture, read_targets(directory / TARGETS, fixture.about), settings)


def check(directory: Path, settings: Settings, required: Tier = "must_pass", base: str | None = None) -> Check:
    fixture = Fixture.read(directory)
    about, targets = fixture.about, read_targets(directory / TARGETS, fixture.about)
    now = Lock.of(fixture, targets, settings)
    decision, question = settings.decisions.get(about.decision), about.configured(settings)
    # With the oracle or the question gone there is no gate to compare, and that is a deferral and not an edit.
    comparable = question is not None and decision is not None and about.oracle in decision.oracles

    def changes(old: Lock, *, allow_stricter: bool = False) -> list[str]:
        new = now if comparable else msgspec.structs.replace(now, gate=old.gate)
        return new.changes_since(old, allow_stricter=allow_stricter)

    faults = [f"{LOCK} is missing"]
    if (directory / LOCK).exists():
        faults = changes(decode_versioned(read_text(directory / LOCK), Lock, lock.VERSION, directory / LOCK))
    results = [judged("lock", faults, "fixture, targets and gate are as they were locked")]
    if base is not None:
        old = lock.lock_at(base, directory, about)
        unchanged = f"nothing was weakened since {base}" if old else f"the fixture is new since {base}"
        results.append(judged("base", changes(old, allow_stricter=True) if old else [], unchanged))

    state = None
    if question and about.oracle in question.gates:
        # Only the directory: this check opens no connection.
        withdrawals = WithdrawalStore.read_from([str(settings.log.directory)]).known
        withdrawal = withdrawals.status(question.gate_name(about.oracle), settings.former_id).withdrawal
        misfit = question.foreseen_misfit(settings.oracles[about.oracle])
        for name, _ in () if misfit else question.gates[about.oracle].after or ():
            if withdrawals.status(question.gate_name(name), settings.former_id).withdrawal:
                misfit = behind_a_gate_out_of_force(name, "is withdrawn")
                results.append(CheckResult("earlier gates", "fail", misfit))
        state = gate_state(is_withdrawn=bool(withdrawal), misfit=misfit)
        if withdrawal:
            next = cure(state, settings, question.gate_name(about.oracle))
            results.append(CheckResult("not withdrawn", "fail", f"{withdrawal}. Next: {next}"))

    if redefined := list(_redefinitions(about, settings)):
        results.append(judged("question", redefined, "", _RECORD_AGAIN))

    tier, not_checked = None, list[str]()
    if cause := about.mismatch(settings) or (None if fixture.rows else "the fixture has no rows"):
        results += _deferred(fixture, settings, cause)
    else:
        replayed = replay(fixture, settings)
        tier, assessed = assess(targets, replayed, required)
        results += [*contracts.contracts(fixture, settings, replayed), *assessed]
        if (about.after or {}) != about.question_in(settings).gates_before(about.oracle):
            cause = (
                f"the gates before {about.oracle} have changed since these rows were recorded, so other cases reach it"
            )
            results.append(CheckResult("cases", "deferred", f"{cause}; run `sidecar record --force`"))
        not_checked += filter(None, [contracts.passed_on(fixture, replayed)])
        protocol = settings.oracles[about.oracle].protocol.name
        if same_requests := requests.check_requests(about, settings, replayed):
            results.append(same_requests)
        if unhashed := sum(row.request_hash is None and not row.is_erased for row in fixture.rows):
            not_checked.append(
                f"whether the request has changed, for {unhashed:,} rows that were recorded with no request_hash; "
                "`sidecar record --force` adds it"
            )
        if parser := vendor_replies.check_parser(protocol):
            results.append(parser)
        else:
            not_checked.append(f"a reply in the oracle's own shape, since the {protocol} protocol has no fixed one")
    status = worst(result.status for result in results)
    return Check(status, tier, required, len(fixture.rows), about, results, not_checked, state)


def _redefinitions(about: About, settings: Settings) -> Iterator[str]:
    """These change what the rows' answers and truths mean, where a new wording only leaves the rows unanswered."""
    if (question := about.configured(settings)) is None:
        return
    now, encode = described(question), msgspec.json.encode
    for key in ("when", "variables", "first_level"):
        if encode(about.question.get(key)) != encode(now.get(key)):
            yield f"the question's `{key}` was changed since the fixture was recorded"
    for name, was in (about.needs or {}).items():
        if (needed := settings.decisions[about.decision].questions.get(name)) and encode(was) != encode(
            described(needed)
        ):
            yield f"question {name}, which the rule needs, was changed since the fixture was recorded"


def _deferred(fixture: Fixture, settings: Settings, cause: str) -> list[CheckResult]:
    names = (*contracts.NAMES, "targets", requests.NAME, vendor_replies.NAME)
    results = {name: CheckResult(name, "deferred", cause) for name in names}
    # A gate names its own endpoint, so whether it fits another is known without any answer.
    if fixture.rows and not msgspec.structs.replace(fixture.about, endpoint=None).mismatch(settings):
        fit = contracts.gate_fits(fixture, settings)
        results[fit.name] = fit
    return list(results.values())
