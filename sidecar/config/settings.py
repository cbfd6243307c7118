"""Validated settings: what the rest of the program reads. Nothing here can still be wrong.

They have the keys of `schema`. A key that is declared again here has had its default worked out, and is never None.
"""

import hashlib
import ipaddress
import json
import re
import ssl
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, time
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self
from urllib.parse import urlsplit

from jmespath.parser import ParsedResult
from msgspec import Struct
from msgspec.structs import replace

from sidecar.config import schema
from sidecar.core import jsontext
from sidecar.core.answer import Scalar
from sidecar.core.budget import Unit, in_billionths
from sidecar.core.case import Case, draw
from sidecar.core.errors import BadInput
from sidecar.core.gate import Gate
from sidecar.core.measurement import MeasurementKey
from sidecar.core.privacy import Privacy
from sidecar.core.question import Question, subject
from sidecar.core.reasons import KEY_FAULTS, Reason
from sidecar.core.variables import filled
from sidecar.core.when import When
from sidecar.core.withdrawal import GateName
from sidecar.protocols.base import Protocol
from sidecar.protocols.errors import ErrorPattern

MB = 2**20
SEGMENT_AGE_S = 3600


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
        if not found or int(found[3]) > 65535:
            raise ValueError(f"must be host:port, such as 127.0.0.1:8787, not {text!r}")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _origin(url: str | None) -> tuple[object, ...]:
    parts = urlsplit(url or "")
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class OracleSettings(schema.OracleKeys, frozen=True, kw_only=True, dict=True):
    path: str
    replaces: tuple[str, ...]
    api_key_header: str
    max_in_flight: int
    probe: bool
    sentinel_status: schema.SentinelStatus

    name: str
    protocol: Protocol
    errors: tuple[ErrorPattern, ...]
    #: A command's working directory and environment.
    directory: Path
    environment: Mapping[str, str]
    #: The path below `url` that lists models.
    models_path: str | None
    url_is_versioned: bool
    #: Azure's name for the model that the address leads to.
    deployment: str | None
    key: str | None
    #: Why a key that should be held is not.
    key_fault: str | None
    #: The values of the variables in `template` and `command`, which may well be keys.
    variable_values: tuple[str, ...]
    tls: ssl.SSLContext | None
    proxy: str | None
    max_reply_bytes: int
    #: False for a batch job, whose pace bounds its calls.
    rations_retries: bool = True

    def __repr__(self) -> str:
        """Several fields may hold a secret."""
        return f"OracleSettings(name={self.name!r})"

    @cached_property
    def deadline_s(self) -> float:
        return self.deadline_ms / 1000

    @cached_property
    def hedge_s(self) -> float | Literal["auto"] | None:
        if isinstance(self.hedge_ms, str):
            return None if self.hedge_ms == "off" else self.hedge_ms
        return self.hedge_ms / 1000

    @cached_property
    def holds_key(self) -> bool:
        return bool(self.api_key_env or self.api_key_file)

    @cached_property
    def pinned_models(self) -> tuple[str, ...]:
        """The names under which the pin may answer."""
        return (self.pin, *self.resolves_to) if self.pin else ()

    def is_pin(self, requested_model: str | None) -> bool:
        """Does a call for this model bear on the pin's gauges? With no pin, every call does."""
        return self.pin is None or requested_model == self.pin

    @property
    def pin_floats(self) -> bool:
        """There is no pin, or it is an alias, so the settings do not say which model will answer."""
        return not self.pin or (self.pin in self.protocol.aliases and not self.resolves_to)

    @property
    def model(self) -> str | None:
        """The model that the sidecar's own requests ask for."""
        return self.pin or next(iter(self.protocol.aliases), None)

    @cached_property
    def host(self) -> str | None:
        return urlsplit(self.url).netloc.lower() if self.url else None

    @cached_property
    def retires_at(self) -> float | None:
        """The start of that day, in Unix seconds."""
        return datetime.combine(self.retires, time(), UTC).timestamp() if self.retires else None

    @property
    def mirror_name(self) -> str | None:
        return self.mirror.oracle if self.mirror else None

    @property
    def caps(self) -> dict[Unit, int]:
        budget = self.budget or schema.Budget()
        money = None if budget.per_day is None else in_billionths(budget.per_day)
        caps: dict[Unit, int | None] = {"calls": budget.calls_per_day, "money": money}
        return {unit: cap for unit, cap in caps.items() if cap is not None}

    def may_be(self, model: str | None) -> bool:
        """Its pin does not rule out a model that was measured. None is one that is not known."""
        return self.pin_floats or model in (None, *self.pinned_models)

    def is_mirrored(self, case: Case) -> bool:
        return self.mirror is not None and draw("mirror", self.name, case) < self.mirror.share

    def shares_origin(self, other: "OracleSettings") -> bool:
        """Only then may a caller's key that was meant for one go to the other."""
        return bool(self.url and other.url) and _origin(self.url) == _origin(other.url)

    def refused_callers_key(self, reason: Reason) -> bool:
        """Such a caller gets nothing from another oracle, whose key it could otherwise spend."""
        return reason in KEY_FAULTS and not self.holds_key

    def endpoint(self, path: str | None = None) -> str:
        """What a question is sent to. A query or a command's arguments may hold a key, so neither shows."""
        if self.command:
            digest = hashlib.sha256(json.dumps(self.command).encode()).hexdigest()[:12]
            return f"command {Path(self.command[0]).name} {digest}"
        base, below = urlsplit(self.url or "").path, self.path if path is None else path
        return (base.rstrip("/") + below if below else base) or "/"


class QuestionSettings(Struct, frozen=True, kw_only=True):
    """One question of a decision. Each is settled, graded, guarded and withdrawn on its own."""

    decision: str
    #: None where the decision has `question`, and not `questions`.
    name: str | None
    #: With `criteria_by_request`, it has none yet.
    wording: Question
    #: If it is worked out from others, and never sent.
    when: When | None
    #: By oracle.
    fingerprints: Mapping[str, str]
    gates: Mapping[str, Gate]
    gate_files: Mapping[str, Path]
    #: Under `escalate = "unsure"`, by oracle: the earlier ones whose gates decide which cases reach it.
    gated_before: Mapping[str, tuple[str, ...]] = {}
    #: By oracle: why its gate does not fit its place in the cascade.
    misplaced: Mapping[str, str] = {}
    #: Those with no gate that answer whatever reaches them, since an earlier gate was measured on agreement with them.
    references: frozenset[str] = frozenset()

    @property
    def id(self) -> str:
        """In the log and in requests."""
        return self.name or self.decision

    @property
    def criteria_by_request(self) -> bool:
        return not self.wording.options

    def __str__(self) -> str:
        return f"decision {subject(self.decision, self.name)}"

    @property
    def flags(self) -> list[str]:
        """What names it to a command."""
        return ["--decision", self.decision, *self.question_flag]

    @property
    def question_flag(self) -> list[str]:
        return ["--question", self.name] if self.name else []

    def worded(self, criteria: bytes | None, variables: Mapping[str, str]) -> Question:
        """As one request puts it, with its raw criteria if this question takes any. Raises ValueError."""
        wording = self.wording
        if wording.variables:
            wording = replace(wording, instructions=filled(wording.instructions, variables), variables=())
        if wording.options:
            return wording
        try:
            return wording.with_criteria(jsontext.parse(criteria or b"null"))
        except ValueError as error:
            raise ValueError(f"question {self.name}: {error}") if self.name else error from None

    def scalars(self, oracle: OracleSettings) -> tuple[Scalar, ...]:
        """Those that this oracle's answer to it can have."""
        return When.SCALARS if self.when else oracle.protocol.scalars(self.wording)

    def gate_name(self, oracle: str) -> GateName:
        return GateName(self.decision, oracle, self.gates[oracle].id)

    def gates_before(self, oracle: str) -> dict[str, str]:
        """The `after` of a gate file that fits this oracle's place."""
        return {each: self.gates[each].cascade_id for each in self.gated_before.get(oracle, ())}

    def misfit(self, oracle: str, key: MeasurementKey) -> str | None:
        """Why this oracle's gate does not fit a reply."""
        return self.gates[oracle].misfit(key) or self.misplaced.get(oracle)

    def measurement_key(self, oracle: OracleSettings) -> MeasurementKey:
        """What asking this oracle would measure now. The own version comes with each request."""
        fingerprint = self.fingerprints[oracle.name]
        return MeasurementKey(oracle.name, self.decision, self.id, oracle.model, fingerprint, None, oracle.endpoint())

    def foreseen_misfit(self, oracle: OracleSettings) -> str | None:
        """Why this oracle's gate will not fit, as far as that is known before any reply."""
        if (gate := self.gates.get(oracle.name)) is None:
            return None
        if not gate.models:
            return "a hand-written gate fits only the pin, and this oracle has none"
        expected = oracle.pin_floats or not set(gate.models).isdisjoint(oracle.pinned_models)
        model = gate.models[0] if expected else oracle.pin
        key = self.measurement_key(oracle)._replace(model=model, own_version=gate.own_version)
        return self.misfit(oracle.name, key)

    def change_of_host(self, oracle: OracleSettings) -> str | None:
        """A warning and no misfit, since the same model may well move."""
        gate = self.gates.get(oracle.name)
        if not (gate and gate.host and oracle.host) or gate.host == oracle.host:
            return None
        measured = f"replies name no model, and the gate was measured on host {gate.host}, not {oracle.host}"
        return f"{measured}; it holds only if both serve the same model"


class DecisionSettings(schema.DecisionKeys, frozen=True, kw_only=True, dict=True):
    deadline_ms: float

    name: str
    precondition: ParsedResult | None
    #: By id. One that is worked out comes after those that it needs.
    questions: Mapping[str, QuestionSettings]
    #: The oracles that are asked only as mirrors of its own.
    mirrors: tuple[str, ...]
    #: The most calls that one of its oracles gets at once, each with a copy of the input.
    most_calls: int

    @property
    def deadline_s(self) -> float:
        return self.deadline_ms / 1000

    @cached_property
    def names_questions(self) -> bool:
        """It has `questions`, if only one."""
        return any(each.name for each in self.questions.values())

    @cached_property
    def has_references(self) -> bool:
        """One of its gates was measured on agreement with another oracle."""
        return any(gate.agree_with for each in self.questions.values() for gate in each.gates.values())

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(sorted({name for each in self.questions.values() for name in each.wording.variables}))

    @cached_property
    def variables_of(self) -> Mapping[str, Sequence[str]]:
        """By question: those that it uses, itself or through the questions that it is worked out from."""
        return {
            id: sorted({name for each in self.with_needs([id]) for name in self.questions[each].wording.variables})
            for id in self.questions
        }

    def question(self, name: str | None = None) -> QuestionSettings:
        """The named one, or the only one."""
        if name is None and len(self.questions) == 1:
            return next(iter(self.questions.values()))
        if name is None or name not in self.questions:
            fault = "several questions, so name one with --question" if name is None else f"no question {name!r}"
            raise BadInput(f"decision {self.name} has {fault}; it has: {', '.join(self.questions)}")
        return self.questions[name]

    def former_id(self, gate: GateName, name: str | None) -> str | None:
        """A `FormerId`. A name that is still in use is another question's, though its gate may have the same rule."""
        if any(each.name == name for each in self.questions.values()):
            return None
        gates = (each.gates.get(gate.oracle) for each in self.questions.values())
        return next((each.id_under(name) for each in gates if each and each.id == gate.id), None)

    def with_needs(self, ids: Iterable[str]) -> list[str]:
        """These questions and all that they are worked out from, in order."""
        wanted = set(ids)
        for id, question in reversed(list(self.questions.items())):
            if question.when and id in wanted:
                wanted.update(question.when.needs)
        return [id for id in self.questions if id in wanted]


class LogSettings(schema.LogKeys, frozen=True, kw_only=True, dict=True):
    segment_age_s: float = SEGMENT_AGE_S

    directory: Path
    #: What in the configuration rules out a set-up of the first release, which never had to read withdrawals.
    why_withdrawals_required: str | None = None

    @cached_property
    def privacy(self) -> Privacy:
        return Privacy(self.inputs, self.mask)

    @property
    def segment_bytes(self) -> float:
        return self.segment_mb * MB

    @property
    def max_bytes(self) -> float | None:
        return self.max_mb and self.max_mb * MB

    @property
    def keep_inputs_s(self) -> float:
        return (self.keep_inputs_days or float("inf")) * 86400


class Settings(schema.FileKeys, frozen=True, kw_only=True):
    max_buffered_mb: float

    listen: Address
    admin_listen: Address | None
    token: str | None
    disabled: bool
    log: LogSettings
    oracles: Mapping[str, OracleSettings]
    decisions: Mapping[str, DecisionSettings]

    def __repr__(self) -> str:
        """Without the token."""
        return f"Settings(oracles={list(self.oracles)}, decisions={list(self.decisions)})"

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * MB)

    @property
    def max_buffered_bytes(self) -> int:
        return int(self.max_buffered_mb * MB)

    def decision(self, name: str) -> DecisionSettings:
        if name not in self.decisions:
            raise BadInput(f"there is no decision {name!r}; there are: {', '.join(self.decisions) or 'none'}")
        return self.decisions[name]

    def oracle_of(self, decision: DecisionSettings, name: str | None) -> OracleSettings:
        """The named one of a decision's oracles or their mirrors, or its first."""
        if name not in (None, *(known := decision.oracles + decision.mirrors)):
            raise BadInput(f"decision {decision.name} has no oracle {name!r}; it has: {', '.join(known)}")
        return self.oracles[name or decision.oracles[0]]

    def with_fallbacks(self, oracle: OracleSettings) -> list[OracleSettings]:
        """Those that a drop-in call to this one may reach, in order."""
        return [oracle, *(self.with_fallbacks(self.oracles[oracle.fallback]) if oracle.fallback else ())]

    @property
    def questions(self) -> list[QuestionSettings]:
        return [question for decision in self.decisions.values() for question in decision.questions.values()]

    @property
    def gates_in_force(self) -> list[GateName]:
        enforced = (each for each in self.questions if self.decisions[each.decision].mode == "enforce")
        return [question.gate_name(oracle) for question in enforced for oracle in question.gates]

    def former_id(self, gate: GateName, name: str | None) -> str | None:
        return self.decisions[gate.decision].former_id(gate, name)

    def question_of(self, gate: GateName) -> QuestionSettings:
        """That of a configured gate."""
        gated = (each for each in self.decisions[gate.decision].questions.values() if gate.oracle in each.gates)
        return next(each for each in gated if each.gate_name(gate.oracle) == gate)

    def expected_models(self, oracle: OracleSettings) -> tuple[str, ...]:
        """A reply from any other model is drift: the pinned ones or, without a firm pin, the measured ones."""
        if not oracle.pin_floats:
            return oracle.pinned_models
        gates = (question.gates.get(oracle.name) for question in self.questions)
        return tuple(model for gate in gates if gate and gate.measured for model in gate.models) or oracle.pinned_models
