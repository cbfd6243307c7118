"""A gate that was measured on agreement is earned again by `backfill` and `grade`, whichever of its oracles changes."""

import shlex
from collections.abc import Iterator, Sequence

from sidecar.config.settings import QuestionSettings
from sidecar.core.errors import BadInput
from sidecar.evaluation.evidence.selection import selection_for
from sidecar.workflows.cures import backfill_words
from sidecar.workflows.migrate.succession import Succession


def refuse_agreement(succession: Succession, question: str | None, flags: Sequence[str]) -> None:
    """`flags` go on each command."""
    decision, old, new = succession.configured, succession.old.name, succession.new.name
    questions = [decision.question(question)] if question else decision.questions.values()
    gradings = [words for each in questions for words in _gradings(succession, each)]
    if not gradings:
        return
    backfill = backfill_words(succession.settings, decision, new, succession.new.pin if succession.is_new_pin else None)
    first = f"Add {new} at the end of the decision's `oracles`. " * (new not in decision.oracles + decision.mirrors)
    raise BadInput(
        f"{old} is part of a cascade that was measured on agreement, and with a successor the cheap oracle's gate must "
        f"be earned again. That needs no labels, and no `migrate`. {first}Ask the successor, and grade the pair:"
        + "".join(f"\n  {shlex.join(['sidecar', *words, *flags])}" for words in (backfill, *gradings))
    )


def _gradings(succession: Succession, question: QuestionSettings) -> Iterator[list[str]]:
    old, new = succession.old.name, succession.new
    for name, gate in question.gates.items():
        if not gate.agree_with or old not in (name, gate.agree_with.oracle):
            continue
        cheap, dear = (new.name if each == old else each for each in (name, gate.agree_with.oracle))
        models = (new.model, gate.agree_with.model) if name == old else (gate.models[0], new.model)
        where = [f"{part}={model}" for part, model in zip(("model", "reference_model"), models, strict=True) if model]
        where += map(str, selection_for(gate.terms.precondition))
        yield [
            *("grade", *question.flags, "--oracle", cheap, "--agree-with", dear),
            *("--max-disagreement", f"{gate.harm_limit:g}", "--scalar", gate.scalar),
            *(word for each in where for word in ("--where", each)),
            *("--write-gate", f"{question.id}.next.gate.json"),
        ]
