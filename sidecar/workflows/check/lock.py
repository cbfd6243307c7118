"""The lock, format version 1: what fixture, targets and gate were, in enough detail to name any edit.

It holds what the files mean and not their bytes, so that line endings and comments do not matter.
"""

import hashlib
import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from sidecar.config.files import read_gate_file
from sidecar.config.settings import Settings
from sidecar.core import jsontext
from sidecar.core.encodings import decode_versioned
from sidecar.core.errors import BadInput
from sidecar.core.text import decode_text
from sidecar.evaluation.evidence.fixture import LOCK, About, Fixture, Row
from sidecar.workflows.check.targets import TIERS, Targets

VERSION = 1

# The parts of a row that are hashed apart, in this order.
_PARTS = {
    "truth": ("truth", "ruled_out"),
    "input": ("input", "input_hash", "key", "criteria", "tags", "variables", "question_input_hash"),
    "own answer": ("own_answer", "other_own_answers"),
    "oracle's answer": ("oracle_answer", "top_probability", "margin", "confidence", "distribution", "needs"),
    "right_under_gate": ("right_under_gate",),
}
# Older locks were written before there were such fields, so they are hashed only where a row has them.
_LATER_FIELDS = ("ruled_out", "tags", "variables", "question_input_hash", "other_own_answers", "needs")
#: In place of the hash of an erased row that did not match it.
_EDITED = "edited"


class Lock(msgspec.Struct, frozen=True, kw_only=True):
    v: int = VERSION
    fixture: dict[str, Any]
    targets: dict[str, Any]
    gate: dict[str, Any]
    #: By id, in the fixture's order.
    rows: dict[str, str]
    #: Of the rows' request hashes, if they have any. It is apart from `rows`, so that an older release still passes.
    requests: str | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of(cls, fixture: Fixture, targets: Targets, settings: Settings) -> Self:
        flat = {
            f"{name}.{key}": value
            for name, target in targets.named().items()
            for key, value in msgspec.structs.asdict(target).items()
            if value is not None
        }
        rows = {row.id: " ".join(_hashes(row)) for row in fixture.rows}
        about, gate = _plain(fixture.about), _gate(fixture, settings)
        return cls(fixture=about, targets=flat, gate=gate, rows=rows, requests=_requests(fixture.rows))

    def after_erasure(self, before: Sequence[Row], after: Sequence[Row]) -> Self:
        """What did not match before does not match afterwards."""

        def renewed(locked: str, old: object, new: str) -> str:
            return locked if old == new else new if locked in (old, new) else _EDITED

        rows, requests = dict(self.rows), self.requests
        for old, new in zip(before, after, strict=True):
            if old != new and old.id in rows:
                rows[old.id] = " ".join(map(renewed, rows[old.id].split(), _hashes(old), _hashes(new)))
        if requests is not msgspec.UNSET:
            requests = renewed(requests, _requests(before) or "", _requests(after) or "") or msgspec.UNSET
        return msgspec.structs.replace(self, rows=rows, requests=requests)

    def changes_since(self, old: "Lock", *, allow_stricter: bool = False) -> list[str]:
        changes = [*_changed("fixture", old.fixture, self.fixture), *_changed("gate", old.gate, self.gate)]
        for key in dict.fromkeys([*old.targets, *self.targets]):
            was, now = old.targets.get(key), self.targets.get(key)
            is_level = key.endswith((*TIERS, "min_gain")) and None not in (was, now)
            stricter = was is None or now == "lower_bound" or (is_level and now > was)
            if was != now and not (allow_stricter and stricter):
                verb = "changed" if not is_level else "raised" if stricter else "lowered"
                changes.append(f"target {key} was {verb} from {json.dumps(was)} to {json.dumps(now)}")
        for id, hashes in old.rows.items():
            if id not in self.rows:
                changes.append(f"row {id} was removed")
            elif hashes != self.rows[id]:
                pairs = zip(_PARTS, hashes.split(), self.rows[id].split(), strict=False)
                edited = " and ".join(part for part, was, now in pairs if was != now) or "content"
                changes.append(f"the {edited} of row {id} was edited")
        # New rows can be easy ones, so they never count as stricter.
        changes += [f"row {id} was added" for id in self.rows if id not in old.rows]
        if self.rows.keys() == old.rows.keys() and list(self.rows) != list(old.rows):
            changes.append("the rows were reordered")
        if self.rows.keys() == old.rows.keys() and old.requests not in (msgspec.UNSET, self.requests):
            changes.append("the request_hash of a row was edited")
        return changes


def lock_at(reference: str, directory: Path, about: About) -> Lock | None:
    """The fixture's lock in that commit, even if the fixture has moved since; None if it is new."""
    commit = _git(directory, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}").decode().strip()
    top = Path(_git(directory, "rev-parse", "--show-toplevel").decode().strip())
    here = (directory.resolve() / LOCK).relative_to(top.resolve()).as_posix()
    listed = _git(top, "ls-tree", "-r", "-z", "--name-only", commit).decode(errors="surrogateescape").split("\0")
    if here in listed:
        return _decode(top, commit, here)
    for path in listed:
        if Path(path).name == LOCK and not (top / path).exists():
            try:
                was = (moved := _decode(top, commit, path)).fixture
                if (was.get("decision"), was.get("question_name")) == (about.decision, about.question_name or None):
                    return moved
            except BadInput:
                continue
    return None


def _decode(top: Path, commit: str, path: str) -> Lock:
    text = decode_text(_git(top, "cat-file", "blob", f"{commit}:{path}"))
    return decode_versioned(text, Lock, VERSION, f"{path} in {commit[:12]}")


def _git(directory: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, check=False)
    except OSError as error:
        raise BadInput(f"--base needs git: {error.strerror}") from None
    if done.returncode:
        raise BadInput(f"--base: git {' '.join(arguments)} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _changed(what: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if bool(old) != bool(new):
        yield f"the {what} was {'added' if new else 'removed'}"
        return
    for key, was in old.items():
        if json.dumps(was) != json.dumps(now := new.get(key)):
            values = "" if len(f"{was}{now}") > 80 else f" from {json.dumps(was)} to {json.dumps(now)}"
            yield f"the {what}'s {key} was changed{values}"


def _gate(fixture: Fixture, settings: Settings) -> dict[str, Any]:
    oracle, question = fixture.about.oracle, fixture.about.configured(settings)
    if question is None or (gate := question.gates.get(oracle)) is None:
        return {}
    rule = gate.rule | {"measured": gate.measured}
    return rule | _plain(read_gate_file(question.gate_files[oracle])) if gate.measured else rule


def _requests(rows: Sequence[Row]) -> str | msgspec.UnsetType:
    hashes = {row.id: row.request_hash for row in rows if row.request_hash}
    return _short_hash(json.dumps(hashes, sort_keys=True)) if hashes else msgspec.UNSET


def _hashes(row: Row) -> list[str]:
    return [_hash(row, names) for names in _PARTS.values()]


def _hash(row: Row, names: tuple[str, ...]) -> str:
    absent = [name for name in _LATER_FIELDS if getattr(row, name) is None or getattr(row, name) is msgspec.UNSET]
    values = [getattr(row, name) for name in names if name not in absent]
    return _short_hash("\n".join(map(_text, values)))


def _text(value: object) -> str:
    if isinstance(value, msgspec.Raw):
        return jsontext.digest(bytes(value))
    return json.dumps(value, sort_keys=True, default=msgspec.to_builtins)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _plain(value: msgspec.Struct) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, Any])
