"""The configurations, the traffic and the oracles' replies. What came of them in the release is in `released/`."""

import gzip
import json
import math
from dataclasses import dataclass, field

VARIABLES = {"KEY": "held-key-0123456789", "TOKEN": "token-0123456789"}
VENDOR_HEADERS = {"Content-Type": "application/json", "X-Request-Id": "req-1", "Set-Cookie": "visitor=1"}
PRIVATE = "ann@example.com"
OWN_BYTES = '{"b": 1.10, "a": [1e2, "\\u00e9"]}'
TRACE = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "tracestate": "a=1"}
CASES = []


@dataclass
class Case:
    name: str
    line: str
    body: object = None
    headers: dict = field(default_factory=dict)
    #: A body, a status with a body, or a function from the oracle's name to either.
    says: object = None
    on: str = "main"

    @property
    def sent(self):
        return self.body if self.body is None or isinstance(self.body, bytes) else _text(self.body).encode()

    def reply_of(self, oracle):
        said = (self.says(oracle) if callable(self.says) else self.says) or jev()
        status, body = said if isinstance(said, tuple) else (200, said)
        return status, _text(body)


def _text(body):
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


def case(*arguments, **options):
    CASES.append(Case(*arguments, **options))


def decide(name, decision, headers=None, says=None, on="main", **fields):
    body = {"input": "Charged twice", "own_answer": "other", **fields}
    case(f"decide: {name}", f"POST /v1/decide/{decision}", body, headers or {}, says, on)


def drop_in(name, path, body, headers=None, **options):
    case(f"drop-in: {name}", f"POST /proxy/{path}", body, headers or {}, **options)


# What vendors say


def jev(choice="billing", p=0.95, model="m-1", id="queue", **answer):
    shares = {"billing": p, "other": round(1 - p, 6)}
    if answer.get("type", "choice") == "choice":
        answer = {"type": "choice", "choice": choice, "confidence": 0.9, "probabilities": shares, **answer}
    return {"model": model, "answers": {id: answer}, "usage": {"input_tokens": 12, "output_tokens": 1}}


def probe_reply(request):
    return json.dumps(jev(id=next(iter(json.loads(request)["questions"])), type="noul", noul=0.9))


def error(status, message="No.", code=None):
    return status, {"error": {"message": message, "code": code}}


def tokens(*texts, rival=None):
    rivals = [{"token": rival, "logprob": math.log(0.04)}] if rival else []
    listed = [{"token": text, "logprob": math.log(0.95) if len(texts) == 1 else -0.01} for text in texts]
    return [{**token, "top_logprobs": [token, *rivals]} for token in listed]


def chat(*texts, rival=None):
    message, logprobs = {"role": "assistant", "content": "".join(texts)}, {"content": tokens(*texts, rival=rival)}
    choice = {"index": 0, "finish_reason": "stop", "message": message, "logprobs": logprobs}
    return {"model": "m-1", "choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 2}}


def responses(*texts, rival=None):
    part = {"type": "output_text", "text": "".join(texts), "logprobs": tokens(*texts, rival=rival)}
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": 30, "output_tokens": 2}
    return {"model": "m-1", "status": "completed", "output": [message], "usage": usage}


def anthropic(answer, as_text=False):
    used = {"type": "tool_use", "id": "t", "name": "answer", "input": {"answer": answer, "confidence": 0.9}}
    block, stop = ({"type": "text", "text": answer}, "end_turn") if as_text else (used, "tool_use")
    return {"model": "m-1", "content": [block], "stop_reason": stop, "usage": {"input_tokens": 30, "output_tokens": 9}}


def decisions(type, shares=None, **answer):
    listed = {"probabilities": [{"value": v, "probability": p} for v, p in shares.items()]} if shares else {}
    return {"model": "m-1", "answers": [{"type": type, **answer, **listed}]}


def labels(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


def api(answer, **shares):
    return {"answer": answer, "shares": shares, "model": "m-1"}


# Configurations

QUESTIONS = {
    "choice": '{ type = "choice", instructions = "Which queue?", criteria = { billing = "Money", other = "Else" } }',
    "yes_no": '{ type = "yes_no", instructions = "Urgent?", criteria = { true = "Today", false = "Later" } }',
    "score": '{ type = "score", instructions = "How angry?", criteria = ["calm", "cross", "livid"] }',
    "bare": '{ type = "yes_no", instructions = "Urgent?" }',
    "request": '{ type = "choice", instructions = "Which queue?", criteria = "request" }',
}
GATE = '{ threshold = 0.8, reason = "By hand." }'
CONFIDENT = '{ scalar = "confidence", threshold = 0.8, reason = "By hand." }'


def _table(name, keys):
    return f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items() if value is not None)


def oracle(name, protocol="systemone", **keys):
    """Values are TOML, and None leaves a key out."""
    usual = {"protocol": f'"{protocol}"', "url": f'"${{ORACLE}}/{name}"', "pin": '"m-1"', "api_key_env": '"KEY"'}
    usual |= {"probe": "false", "deadline_ms": 60000, "breaker": "{ failures = 100, cooldown_s = 1 }"}
    return _table(f"oracles.{name}", usual | keys)


def decision(name, *oracles, type="choice", gate=GATE, **keys):
    usual = {"oracles": json.dumps(oracles), "question": QUESTIONS[type], "mode": '"enforce"'}
    gates = {f"gates.{each}": gate for each in oracles}
    return _table(f"decisions.{name}", {**usual, "precondition": '"`true`"', **gates, **keys})


LISTEN = 'listen = "127.0.0.1:0"\n'
SMALL = oracle("jev") + decision("queue", "jev")
MAIN = [LISTEN, SMALL, oracle("probed", probe="true")]
MEASURED = {
    "v": 1, "oracle": "jev", "decision": "measured", "question": "measured", "model": "m-1", "own_version": "v1",
    "fingerprint": "v1:eb32842b7057bb5cdac41bc98c9de664c80bb87a33e5c64755dfb5b5470aa788",
    "scalar": "top_probability", "operator": ">=", "threshold": 0.8,
    "rule": "free_interval", "counts": {"rows": 100, "fixed": 20, "broken": 0},
    "grader": "support", "date": "2025-01-01", "rows_hash": "0123abcd", "reason": "Measured.",
}  # fmt: skip
FILES = {
    "gate.json": json.dumps(MEASURED),
    "judge": f"""#!/bin/sh
{{ echo "judge $*"; cat; }} > judged
echo '{json.dumps(labels(billing=0.9, other=0.1))}'
""",
}


def gated(name, decision_name, says=None, headers=None, **fields):
    """A consult of `jev`, whose answers are filed under the decision's name."""
    decide(name, decision_name, headers, jev(id=decision_name, **(says or {})), **fields)


# The decide route: gates and modes

MAIN += [
    decision("shadow", "jev", mode=None),
    decision("ungated", "jev", gate=None),
    decision("off", "jev", mode='"off"'),
    decision("acme", "jev", precondition="\"tags.tenant == 'acme'\""),
    decision("measured", "jev", gate='"gate.json"'),
    decision("strict", "jev", gate='{ scalar = "margin", operator = ">", threshold = 0.5, reason = "By hand." }'),
    decision("by_answer", "jev", gate='{ threshold = 0.8, by_answer = { billing = "never" }, reason = "By hand." }'),
    decision("offered", "jev", type="request"),
    decision("rollout", "jev", enforce_share=0.5, review_share=0.5),
]
decide("applied", "queue", TRACE, key="T-1", own_version="v1", tags={"tenant": "acme", "paid": True}, unknown=1)
decide("agreed", "queue", own_answer="billing")
decide("abstained", "queue", own_answer=None)
decide("at the threshold", "queue", says=jev(p=0.8))
case(
    "decide: below_threshold",
    "POST /v1/decide/queue",
    f'{{"input": {OWN_BYTES}, "own_answer": {OWN_BYTES}}}',
    says=jev(p=0.6),
)
case(
    "decide: gzip",
    "POST /v1/decide/queue",
    gzip.compress(b'{"input": "Charged twice", "own_answer": "other"}'),
    {"Content-Encoding": "gzip"},
)
gated("shadow", "shadow")
gated("unmeasured", "ungated")
gated("disabled", "off")
gated("precondition", "acme", tags={"tenant": "else"})
gated("tags by header", "acme", headers={"Sidecar-Tags": '{"tenant": "acme"}', "Sidecar-Key": "T-2"})
gated("measured gate", "measured", own_version="v1")
gated("measured gate, another own_version", "measured", own_version="v2")
gated("margin at a strict threshold", "strict", {"p": 0.75})
gated("an answer that never applies", "by_answer")
gated("criteria by request", "offered", criteria={"other": None, "billing": "Geld €"})
gated("one option", "offered", {"probabilities": {"billing": 1}}, criteria={"billing": "Money"})
for key in "abcdef":
    gated(f"enforce_share, key {key}", "rollout", key=key)
for text in "xyz":
    gated(f"enforce_share, input {text}", "rollout", input=text)

# Failures, on both routes

ASKED = {"type": "choice", "instructions": "Which queue?", "criteria": {"billing": "Money", "other": "Else"}}
JEV = {"state": "Charged twice", "questions": {"queue": ASKED}}
FAILURES = {
    "unconfigured": (None, {"api_key_env": '"UNSET_KEY"'}),
    "timeout": (None, {"url": '"${HUNG}"', "deadline_ms": 1000}),
    "unreachable": (None, {"url": '"${DOWN}"'}),
    "upstream_error": (error(500), {}),
    "overloaded": (error(529), {}),
    "rate_limited": (error(429), {}),
    "auth": (error(401, f"Incorrect API key: {VARIABLES['KEY']}"), {}),
    "quota": (error(429, code="insufficient_quota"), {}),
    "pin_retired": (error(404, code="model_not_found"), {}),
    "malformed": ("not JSON", {}),
    "bad_request": (error(422, "A field is missing."), {}),
    "refused": (error(400, code="content_filter"), {}),
}
for reason, (says, keys) in FAILURES.items():
    MAIN += [oracle(reason, **keys), decision(reason, reason)]
    decide(reason, reason, says=says)
    drop_in(reason, f"{reason}/v1/systemone", JEV, says=says)

MAIN += [oracle("drift"), decision("drift", "drift")]
MAIN += [oracle("brittle", breaker="{ failures = 1, cooldown_s = 600 }"), decision("brittle", "brittle")]
MAIN += [oracle("slow", url='"${HUNG}"'), decision("slow", "slow")]
gated("another model answers", "drift", {"model": "m-2"})
gated("an answer that was not offered", "queue", {"choice": "sales"})
gated("the question is declined", "queue", {"type": "refusal"})
decide("the caller shortens the deadline", "slow", {"Sidecar-Deadline-Ms": "1000"})
decide("the breaker opens", "brittle", says=error(500))
decide("circuit_open", "brittle")
drop_in("circuit_open", "brittle/v1/systemone", JEV)

# Cascades

MAIN += [oracle("first"), oracle("second", "openai-chat", api_key_env=None), decision("cascade", "first", "second")]
MAIN += [decision("both", "first", "second", mode='"shadow"')]
CALLER = {"Authorization": "Bearer callers-key-0123456789"}
for name, first, second in [
    ("the first answers", jev(id="cascade", p=0.6), None),
    ("fallback", error(503), chat("billing", rival="other")),
    ("all fail", error(503), error(500)),
    ("bad_request stops it", error(422), None),
]:
    decide(f"cascade, {name}", "cascade", CALLER, {"first": first, "second": second}.get)
decide("shadow asks all", "both", CALLER, {"first": jev(id="both"), "second": chat("other", rival="billing")}.get)

# Each protocol, with each type of question

WORDS = {"choice": ("billing", "other"), "yes_no": ("yes", "no"), "score": ("2", "1")}
API = {
    "template": '{ model = "$model", text = "$input", ask = "$instructions", of = "$criteria", among = "$options" }',
    "read": '{ answer = "answer", probabilities = "shares", model = "model" }',
}
PROTOCOLS = {
    "systemone": [
        jev(id="systemone_choice"),
        jev(id="systemone_yes_no", type="noul", noul=0.9),
        jev(id="systemone_score", type="score", confidence=0.7, probabilities={"0": 0.05, "1": 0.05, "2": 0.9}),
    ],
    "openai-decisions": [
        decisions("choice", {"billing": 0.9, "other": 0.1}, choice="billing", confidence=0.7),
        decisions("predicate", probability=0.1),
        decisions("score", {0: 0.05, 1: 0.05, 2: 0.9}, confidence=0.7),
    ],
    "openai-chat": [chat(word, rival=rival) for word, rival in WORDS.values()],
    "openai-responses": [responses(word, rival=rival) for word, rival in WORDS.values()],
    "anthropic": [anthropic(word) for word, _ in WORDS.values()],
    "classifier": [labels(billing=0.9, other=0.1), labels(Today=0.9, Later=0.1), labels(livid=0.9, cross=0.1, calm=0)],
    "json": [api("billing", billing=0.9, other=0.1), api(True, true=0.9, false=0.1), api(2, **{"1": 0.1, "2": 0.9})],
}
INPUTS = {"choice": 'Débité "twice"\n', "yes_no": {"z": 1.5, "a": [None]}, "score": "Charged twice"}
for protocol, replies in PROTOCOLS.items():
    MAIN += [oracle(protocol, protocol, sentinel_status=200, **(API if protocol == "json" else {}))]
    for (type, input), says in zip(INPUTS.items(), replies, strict=True):
        name = f"{protocol}_{type}"
        MAIN += [decision(name, protocol, type=type, gate=CONFIDENT if protocol == "anthropic" else GATE)]
        decide(f"{protocol}, {type}", name, says=says, input=input, own_answer=1)

SCHEMA = {"constrain": '"json_schema"'}
IN_JSON = ('{"', "answer", '":"', "billing", '"}')
AZURE = {"url": '"${ORACLE}/azure/openai/deployments/judge?api-version=2024-10-21"', "api_key_header": '"api-key"'}
WORDED = {"prompt": '"Judge. $instructions $options"', "omit": '["max_completion_tokens"]'}
WORDED |= {"template": "{ max_tokens = 80 }", "headers": '{ X-Team = "support" }', "path": '"/ask"'}
REPORTED = {"read": '{ confidence = "confidence" }', "omit": '["logprobs", "top_logprobs", "temperature"]'}
MODERATION = {"url": '"${ORACLE}/moderation/v1/moderations"', "template": '{ model = "$model", input = "$input" }'}
MODERATION |= {"read": '{ score = "results[0].score", model = "model" }', "replaces": '["latest"]'}
MODERATED = {"model": "m-1", "results": [{"score": 0.9}]}
COMMAND = {"url": None, "api_key_env": None, "command": '["./judge", "--quiet"]'}
for name, protocol, keys, type, says in [
    ("azure", "openai-chat", AZURE | SCHEMA, "choice", chat(*IN_JSON)),
    ("worded", "openai-chat", WORDED, "bare", chat("no", rival="yes")),
    ("reported", "openai-chat", SCHEMA | REPORTED, "choice", chat('{"answer": "billing", "confidence": 0.9}')),
    ("responses_schema", "openai-responses", SCHEMA, "choice", responses(*IN_JSON)),
    ("anthropic_schema", "anthropic", SCHEMA, "choice", anthropic("billing")),
    ("hypothesis", "classifier", {"hypothesis_template": '"$instructions {}."'}, "choice", labels(billing=1, other=0)),
    ("fixed", "classifier", {"zero_shot": "false", "template": "{ truncate = true }"}, "yes_no", [labels(Later=0.9)]),
    ("moderation", "json", MODERATION, "bare", MODERATED),
    ("command", "classifier", COMMAND, "choice", None),
]:
    gate = CONFIDENT if name in ("reported", "anthropic_schema") else GATE
    MAIN += [oracle(name, protocol, **keys), decision(name, name, type=type, gate=gate)]
    decide(f"{protocol}, {name}", name, says=says)

# The drop-in route

USER = [{"role": "user", "content": "Charged twice"}]
CHAT = {"messages": [{"role": "system", "content": "Which queue?"}, *USER], "logprobs": True}
ZERO_SHOT = {"inputs": "Charged twice", "parameters": {"candidate_labels": ["billing", "other"]}}
CHOICES = {"type": "choice", "instructions": "Which queue?", "choices": [{"value": "billing"}, {"value": "other"}]}
for protocol, path, body, id, says in [
    ("systemone", "/v1/systemone", JEV, "queue", jev()),
    ("openai-decisions", "/v1/decisions", {"input": "Charged twice", "questions": [CHOICES]}, "0", None),
    ("openai-chat", "/v1/chat/completions", CHAT, "answer", None),
    ("openai-responses", "/v1/responses", {"instructions": "Which queue?", "input": "Charged twice"}, "answer", None),
    ("anthropic", "/v1/messages", {"system": "Which queue?", "messages": USER}, "answer", anthropic("billing", True)),
    ("classifier", "", ZERO_SHOT, "answer", None),
    ("json", "", {"text": "Charged twice", "ask": "Which queue?", "among": ["billing", "other"]}, "answer", None),
]:
    own = {"Sidecar-Own-Answer": json.dumps({id: "other"})}
    drop_in(f"{protocol}, answered", protocol + path, body, own, says=says or PROTOCOLS[protocol][0])
    drop_in(f"{protocol}, sentinel 200", protocol + path, body, own, says=error(500))

NAMED = {"Sidecar-Key": "T-3", "Sidecar-Own-Version": "v1", "Sidecar-Tags": '{"n": 1}', "Sidecar-Question-Version": "7"}
OTHERS = {"X-Custom": "kept", "Cookie": "a=1", "X-Forwarded-For": "127.0.0.1", "User-Agent": "sdk/1"}
SPACED = f'{{ "state": {OWN_BYTES}, "model": "MODEL", "questions": {json.dumps(JEV["questions"])} }}'
TWO = {"state": "Hi", "questions": {"queue": ASKED, "urgent": {"type": "noul", "instructions": "Urgent?"}}}
drop_in("headers and query", "jev/v1/systemone?a=b%20c", JEV, NAMED | OTHERS | TRACE | CALLER)
drop_in("the caller's key", "second/v1/chat/completions", CHAT, CALLER, says=chat("billing"))
drop_in("a floating model", "jev/v1/systemone", SPACED.replace("MODEL", "jev-latest"))
drop_in("the pinned model", "jev/v1/systemone", SPACED.replace("MODEL", "m-1"))
drop_in("another model", "jev/v1/systemone", SPACED.replace("MODEL", "m-0"), says=jev(model="m-0"))
drop_in("an unknown model", "jev/v1/systemone", {**JEV, "model": "m-9"}, says=error(404, code="model_not_found"))
drop_in("one of two answered", "jev/v1/systemone", TWO)
drop_in(
    "azure",
    "azure/openai/deployments/judge/chat/completions?api-version=old&a=1",
    {"model": "judge", **CHAT},
    says=chat("billing"),
)
drop_in("moderation", "moderation/v1/moderations", {"input": "Hi", "model": "latest"}, says=MODERATED)
drop_in("command", "command", ZERO_SHOT)
drop_in("text classification, sentinel 200", "classifier", {"inputs": "Hi", "parameters": {}}, says=error(500))
case("drop-in: models", "GET /proxy/jev/v1/models", says={"data": [{"id": "m-1"}]})
case("drop-in: one model", "GET /proxy/openai-chat/v1/models/m-1", says={"id": "m-1"})

# A token, masks, hashed inputs and the kill switch

TOKEN = {"Sidecar-Token": VARIABLES["TOKEN"]}
PERSON = {"email": PRIVATE, "to": [PRIVATE, "kept"], "text": "Charged twice"}
for on, headers in [("masked", TOKEN), ("hashed", {})]:
    decide(on, "queue", headers, on=on, input=PERSON, tags={"tenant": "acme"})
    decide(f"{on}, an error quotes the input", "queue", headers, error(422, f"Bad: {PRIVATE}"), on, input=PERSON)
    drop_in(on, "jev/v1/systemone", {**JEV, "state": PERSON}, headers, on=on)
drop_in(
    "the token as the SDK's key",
    "jev/v1/systemone",
    JEV,
    {"Authorization": f"Bearer {VARIABLES['TOKEN']}"},
    on="masked",
)
drop_in("sentinel 200 for every oracle", "jev/v1/systemone", JEV, on="hashed", says=error(500))
decide("kill switch", "queue", on="killed")
drop_in("kill switch", "jev/v1/systemone", JEV, on="killed")

# Outcomes, each of whose graders is its case's name

for name, outcomes in {
    "by id": [{"consult_id": "0123456789abcdef0123456789abcdef", "truth": "billing"}],
    "by key": [
        {"key": "T-1", "decision": "queue", "correct": False},
        {"key": "T-3", "oracle": "jev", "question": "queue", "truth": True},
    ],
    "all or nothing": [{"key": "T-1", "decision": "queue", "truth": "other"}, {"truth": "other"}],
    "unknown decision": [{"key": "T-1", "decision": "absent", "truth": "other"}],
}.items():
    graded = [{**outcome, "grader": f"outcomes: {name}"} for outcome in outcomes]
    case(f"outcomes: {name}", "POST /v1/outcomes", graded if len(graded) > 1 else graded[0])
case("outcomes: no grader", "POST /v1/outcomes", {"key": "T-1", "decision": "queue", "truth": "other"})

# Requests that are no consult

QUEUE, FINE = "POST /v1/decide/queue", {"input": "Hi", "own_answer": None}
for name, *request in [
    ("not JSON", QUEUE, "{"),
    ("NaN", QUEUE, '{"input": NaN, "own_answer": null}'),
    ("half a surrogate pair", QUEUE, '{"input": "\\ud800", "own_answer": null}'),
    ("too deep", QUEUE, f'{{"input": {"[" * 300}{"]" * 300}, "own_answer": null}}'),
    ("no own answer", QUEUE, {"input": "Hi"}),
    ("no input", QUEUE, {"own_answer": None}),
    ("criteria that are not taken", QUEUE, {**FINE, "criteria": {"a": "A"}}),
    ("no criteria", "POST /v1/decide/offered", FINE),
    ("a nested tag", QUEUE, {**FINE, "tags": {"a": []}}),
    ("a deadline of 0", QUEUE, FINE, {"Sidecar-Deadline-Ms": "0"}),
    ("broken gzip", QUEUE, FINE, {"Content-Encoding": "gzip"}),
    ("an unknown encoding", QUEUE, FINE, {"Content-Encoding": "rot13"}),
    ("another origin", QUEUE, FINE, {"Origin": "https://example.com"}),
    ("another host", QUEUE, FINE, {"Host": "example.com"}),
    ("an unknown decision", "POST /v1/decide/absent", FINE),
    ("an unknown oracle", "POST /proxy/absent/v1/systemone", JEV),
    ("an unknown route", "GET /absent"),
    ("a route of the vendor's", "POST /proxy/jev/v1/files", JEV),
    ("another deployment", "POST /proxy/azure/openai/deployments/else/chat/completions", CHAT),
    ("the wrong method", "GET /v1/decide/queue"),
    ("the wrong method on the drop-in route", "GET /proxy/jev/v1/systemone"),
    ("streaming", "POST /proxy/openai-chat/v1/chat/completions", {**CHAT, "stream": True}),
    ("own answers that are no object", "POST /proxy/jev/v1/systemone", JEV, {"Sidecar-Own-Answer": "[]"}),
]:
    case(f"rejected: {name}", *request)
case("rejected: no token", QUEUE, FINE, on="masked")
case("rejected: the wrong token", "POST /v1/outcomes", {}, {"Sidecar-Token": "wrong"}, on="masked")
case("rejected: too large", QUEUE, gzip.compress(b" " * 2**21), {"Content-Encoding": "gzip", **TOKEN}, on="masked")
for path in ("healthz", "readyz"):
    case(f"health: {path} needs no token", f"GET /{path}", on="masked")

MASKED = 'token_env = "TOKEN"\nmax_body_mb = 1\nlog.mask = ["/email", "/to/0", "/absent"]\n'
SIDECARS = {
    "main": ("".join(MAIN), {}),
    "masked": (LISTEN + MASKED + oracle("jev", api_key_env=None) + decision("queue", "jev"), {}),
    "hashed": (LISTEN + 'sentinel_status = 200\nlog.inputs = "hash"\n' + SMALL, {}),
    "killed": (LISTEN + SMALL, {"SIDECAR_DISABLED": "1"}),
}
