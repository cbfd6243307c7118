"""Gate files as `grade` writes them, for tests that need a measured gate and no grading."""

import json

from sidecar.config.files import read_gate_file
from tests.support.oracle import PIN

_FILE = {"v": 1, "oracle": "jev", "decision": "queue", "question": "queue", "model": PIN, "fingerprint": None}
_FILE |= {"own_version": None, "scalar": "top_probability", "operator": ">=", "threshold": 0.9}
_FILE |= {"rule": "max_harm", "max_harm": 0.25, "counts": {"rows": 500, "fixed": 44, "broken": 4}}
_FILE |= {"grader": "support-team", "date": "2026-01-01", "rows_hash": "sha256:0", "reason": "a test"}

ACTS_ALONE = {"v": 4, "rule": "max_error", "max_harm": None, "max_error": 0.05}


def agrees_with(oracle, model=None, fingerprint=None):
    reference = {"oracle": oracle, "model": model, "fingerprint": fingerprint}
    return {"v": 4, "rule": "max_disagreement", "max_harm": None, "max_disagreement": 0.02, "agree_with": reference}


def write_gate(path, **fields):
    path.write_text(json.dumps(_FILE | fields))
    return path.name


def after(**paths):
    """The fields of a gate that was measured behind these."""
    return {"v": 4, "after": {oracle: read_gate_file(path).gate.cascade_id for oracle, path in paths.items()}}
