"""What `questions`, `when`, `variables` and `first_level` accept, and what they do to fingerprints and gate ids."""

import pytest

from sidecar.config.findings import examine
from sidecar.core.errors import BadInput
from tests.support.harness import GATE, QUESTION, load
from tests.support.triage import QUESTIONS, triage


def changed(name, **keys):
    return QUESTIONS | {name: QUESTIONS.get(name, {"type": "yes_no", "instructions": "Well?"}) | keys}


def questions_of(directory, *arguments, **more):
    return load(directory, **triage(*arguments, **more)).decisions["triage"].questions


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        (triage(changed("page", when={"urgnet": True})), "questions.page.when.urgnet: there is no such question"),
        (triage(changed("page", when={"severity": [0]})), r"when.severity: 0 is no answer .* are \[1,2,3\]"),
        (triage(changed("page", when={"severity": True})), "when.severity: true is no answer"),
        (triage(changed("page", when={"urgent": "true"})), 'when.urgent: "true" is no answer'),
        (triage(changed("page", when={"severity": []})), "when.severity: must name at least one"),
        (triage(changed("page", when={"page": True})), "questions.page.when: names itself"),
        (triage(changed("page", when={"x": True}) | {"x": QUESTIONS["page"] | {"when": {"page": True}}}), "itself"),
        (triage(changed("page", when={})), "questions.page.when: must be a table"),
        (triage(changed("page", when=[{"urgent": True}] * 9)), "questions.page.when: .* up to 8"),
        (triage(changed("queue", when={"urgent": True})), 'questions.queue.when: .* needs type = "yes_no"'),
        (triage(changed("urgent", variables=[])), r"questions.urgent.variables: the instructions use \$plan"),
        (triage(changed("queue", variables=["plan"])), r"questions.queue.variables: .* do not use \$plan"),
        (triage(changed("queue", first_level=1)), "questions.queue.first_level: only a score"),
        (triage(changed("2")), "questions.2: a question's name is a letter"),
        (triage(question=QUESTION), "triage.question: cannot stand beside `questions`"),
        ({"decisions": {"triage": 5}}, "decisions.triage: must be a table, not 5"),
        (triage({}), "triage.questions: must have from 1 to 32, not 0"),
        (triage({f"q{number}": QUESTION for number in range(33)}), "not 33"),
        (triage(gates={"jev": {"pager": GATE}}), "gates.jev.pager: there is no such question"),
        (triage(gates={"jev": "one.gate.json"}), "gates.jev: must be a table"),
        (triage(gates={"jev": {"page": GATE | {"scalar": "confidence"}}}), "gates.jev.page: .* has no confidence"),
        ({"queue": {"question": QUESTIONS["page"]}}, "queue.question.when: needs other questions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_configuration_names_the_key(changes, fault, tmp_path):
    with pytest.raises(BadInput, match=fault):
        load(tmp_path, **changes)


def test_a_dollar_is_plain_text_under_question_and_is_doubled_under_questions(tmp_path):
    text = "Over $5, in $$USD or ${HOME}?"
    alone = load(tmp_path, queue={"question": QUESTION | {"instructions": text}}).decisions["queue"].question()
    named = questions_of(tmp_path, {"queue": QUESTION | {"instructions": "Over $5, in $$USD?"}})["queue"]
    assert (alone.wording.instructions, named.wording.instructions) == (text, "Over $5, in $USD?")


@pytest.mark.parametrize(
    ("questions", "differing"),
    [
        (changed("urgent", instructions="Urgent, for $plan?"), {"urgent", "page"}),
        (changed("severity", first_level=0), {"severity", "page"}),
        (changed("queue", instructions="Whose?"), {"queue"}),
        (changed("page", when={"urgent": True, "severity": [2]}), {"page"}),
        (changed("page", when=[{"severity": [2, 1], "urgent": [True]}]), set()),
        (changed("another"), set()),
    ],
)
def test_a_fingerprint_covers_its_question_and_those_that_it_is_worked_out_from(questions, differing, tmp_path):
    before, after = questions_of(tmp_path), questions_of(tmp_path, questions)
    assert {name for name in before if before[name].fingerprints != after[name].fingerprints} == differing


def test_one_rule_has_another_id_for_each_question_and_a_question_keeps_its_fingerprint(tmp_path):
    decisions = load(tmp_path, **triage(QUESTIONS | {"queue": QUESTION})).decisions
    alone, named = decisions["queue"].question(), decisions["triage"].questions
    assert len({each.gates["jev"].id for each in (alone, named["queue"], named["page"])}) == 3
    assert alone.fingerprints == named["queue"].fingerprints


@pytest.mark.parametrize(
    ("levels", "first_level", "warnings"),
    [(["1", "2 - fair", "3"], 0, ["set first_level = 1"]), (["1", "2", "3"], 1, []), (["none", "2", "3"], 0, [])],
)
def test_doctor_warns_of_levels_that_are_named_otherwise_than_they_count(levels, first_level, warnings, tmp_path):
    settings = load(tmp_path, **triage(changed("severity", criteria=levels, first_level=first_level)))
    assert [each.text.split("; ")[1] for each in examine(settings) if "its levels" in each.text] == warnings


def test_question_with_no_gate_is_no_cause_for_a_warning(tmp_path):
    assert not [each for each in examine(load(tmp_path, **triage())) if "no gate" in each.text]
