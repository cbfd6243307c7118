"""Is the oracle still sent the request that a fixture's answers were recorded for?"""

import hashlib
from collections.abc import Sequence

from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.evaluation.evidence.fixture import About, Row
from sidecar.protocols.base import without_template_text
from sidecar.workflows.check.results import CheckResult, judged
from sidecar.workflows.replay.recorded import question_for
from sidecar.workflows.replay.rows import Replayed

NAME = "request"

_CURE = (
    "The recorded answers are for another request, though the configuration asks the same question. "
    "Go back to the oracle-sidecar that recorded this fixture; or, if the change is meant, "
    "ask the oracle again with `sidecar backfill`, and run `sidecar record --force` on that log"
)


def request_hash(about: About, row: Row, settings: Settings) -> str:
    """Of the request's body, for the input as the row holds it, masked or not.

    The address, the headers and a template's own text are left out, since they may hold keys. The model is the
    recorded one, since a pin may name it in two ways. The fingerprint and the model are compared separately.
    """
    protocol = without_template_text(settings.oracles[about.oracle].protocol)
    question = question_for(row, settings.decisions[about.decision])
    body = protocol.build(about.decision, question, jsontext.compact(bytes(row.input)), about.requested_model)
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def check_requests(about: About, settings: Settings, replayed: Sequence[Replayed]) -> CheckResult | None:
    """None if no row has a hash."""
    if not (hashed := [each for each in replayed if each.row.request_hash]):
        return None
    faults = [f"row {each.row.id} {fault}" for each in hashed if (fault := _difference(about, settings, each))]
    return judged(NAME, faults, f"the request is as it was recorded for each of {len(hashed)} rows", _CURE)


def _difference(about: About, settings: Settings, replayed: Replayed) -> str | None:
    row, oracle = replayed.row, settings.oracles[about.oracle]
    question = question_for(row, settings.decisions[about.decision])
    try:
        if request_hash(about, row, settings) != row.request_hash:
            return f"now makes another {oracle.protocol.name} request"
        built = oracle.protocol.build(about.decision, question, bytes(row.input), oracle.model)
    except Exception as error:
        return f"makes no request ({type(error).__name__})"
    # The hash speaks for what is sent only if that is what the protocol builds.
    return None if replayed.sent in (None, built) else "had its request changed on the way to the oracle"
