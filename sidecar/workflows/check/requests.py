"""Is the oracle still sent the request that a fixture's answers were recorded for?"""

import hashlib
from collections.abc import Sequence

from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.evaluation.evidence.fixture import About, Row
from sidecar.protocols.base import without_template_text
from sidecar.workflows.check.results import CheckResult, judged
from sidecar.workflows.replay.recorded import asked_in, request_of
from sidecar.workflows.replay.rows import Replayed

NAME = "request"

_CURE = (
    "The recorded answers are for another request, though the configuration asks the same question. "
    "Go back to the oracle-sidecar that recorded this fixture; or, if the change is meant, "
    "ask the oracle again with `sidecar backfill`, and run `sidecar record --force` on that log"
)


def request_hash(about: About, row: Row, settings: Settings) -> str:
    """Of the request's body for each question that is sent, taken by itself.

    The input is as the row holds it, masked or not. The address, the headers and a template's own text are left out,
    since they may hold keys. The model is the recorded one, since a pin may name it in two ways. The fingerprint and
    the model are compared separately.
    """
    protocol = without_template_text(settings.oracles[about.oracle].protocol)
    input, digest = jsontext.compact(bytes(row.input)), hashlib.sha256()
    for asked in sorted(asked_in(request_of(about, row, settings), about.oracle), key=lambda asked: asked.id):
        digest.update(protocol.build(asked.id, asked.question.as_sent, input, about.requested_model))
    return f"sha256:{digest.hexdigest()}"


def check_requests(about: About, settings: Settings, replayed: Sequence[Replayed]) -> CheckResult | None:
    """None if no row has a hash."""
    if not (hashed := [each for each in replayed if each.row.request_hash]):
        return None
    faults = [f"row {each.row.id} {fault}" for each in hashed if (fault := _difference(about, settings, each))]
    return judged(NAME, faults, f"the request is as it was recorded for each of {len(hashed)} rows", _CURE)


def _difference(about: About, settings: Settings, replayed: Replayed) -> str | None:
    row, oracle = replayed.row, settings.oracles[about.oracle]
    calls = oracle.protocol.in_calls(asked_in(request_of(about, row, settings), about.oracle))
    try:
        if request_hash(about, row, settings) != row.request_hash:
            return f"now makes another {oracle.protocol.name} request"
        built = {oracle.protocol.request_for(asked, bytes(row.input), oracle.model) for asked in calls}
    except Exception as error:
        return f"makes no request ({type(error).__name__})"
    # The hash speaks for what is sent only if that is what the protocol builds.
    return None if built.issuperset(replayed.sent) else "had its request changed on the way to the oracle"
