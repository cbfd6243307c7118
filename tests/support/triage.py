"""A decision with several questions, as changes to the harness's configuration."""

from tests.support.harness import GATE

QUESTIONS = {
    "queue": {"type": "choice", "instructions": "Which queue?", "criteria": {"billing": "Money", "other": "The rest"}},
    "urgent": {"type": "yes_no", "instructions": "Is this urgent for a $plan customer?", "variables": ["plan"]},
    "severity": {"type": "score", "instructions": "How bad?", "criteria": ["none", "low", "high"], "first_level": 1},
    "page": {"type": "yes_no", "instructions": "Page someone?", "when": {"urgent": True, "severity": [1, 2]}},
}


def triage(questions=QUESTIONS, **more):
    """The decision `triage`, in enforce mode, with gates on `queue` and `page` unless it is told otherwise."""
    gates = {"jev": {name: GATE for name in ("queue", "page") if name in questions}}
    decision = {"oracles": ["jev"], "mode": "enforce", "precondition": "`true`", "questions": questions, "gates": gates}
    return {"decisions": {"triage": decision | more}}


async def decide_all(sidecar, input="I was charged twice", **fields):
    body = {"input": input, "own_answers": {"queue": "other"}, "variables": {"plan": "gold"}, **fields}
    return await sidecar.request("POST", "/v1/decide/triage", body)
