import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from sidecar.core import jsontext
from sidecar.core.answer import OracleAnswer
from sidecar.core.intervals import wilson
from sidecar.core.question import Question, same_answer
from tests.support.strategies import json_values


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [(1, 1.0, True), (1, True, False), (0, False, False), ("1", 1, False), ([1], [True], False), (None, False, False)],
)
def test_answers_are_compared_as_typed_json(a, b, same):
    assert same_answer(a, b) == same_answer(b, a) == same


def test_yes_no_is_yes_from_one_half_and_scores_the_likelier_side():
    assert [(a.value, a.top_probability, a.margin) for a in map(OracleAnswer.yes_no, (0.5, 0.07))] == [
        (True, 0.5, 0),
        (False, 0.93, 0.86),
    ]


def test_score_is_the_likeliest_level_and_the_lowest_on_a_tie():
    question = Question.of("score", "?", ["low", "middle", "high"])
    assert OracleAnswer.ranked(question, {"2": 0.4, "1": 0.4, "0": 0.2}).value == 1


@given(json_values)
def test_digest_ignores_spacing_and_escapes_and_compact_keeps_the_value(value):
    loose, tight = json.dumps(value, indent=2).encode(), json.dumps(value, ensure_ascii=False).encode()
    assert jsontext.digest(loose) == jsontext.digest(tight)
    assert b"\n" not in jsontext.compact(loose)
    assert json.loads(jsontext.compact(loose)) == value


@given(st.integers(190, 210), st.text('[]{}"\\', max_size=300))
def test_depth_is_measured_exactly_whatever_the_strings_hold(depth, noise):
    text = (f"[{json.dumps(noise)}, " * depth + "1" + "]" * depth).encode()
    if depth <= jsontext.MAX_DEPTH:
        assert jsontext.checked(text) == text
    else:
        with pytest.raises(jsontext.TooDeep):
            jsontext.checked(text)


@pytest.mark.parametrize(("successes", "trials"), [(0, 9), (391, 500), (7, 7)])
def test_wilson_interval_matches_scipy(successes, trials):
    assert wilson(successes, trials) == pytest.approx(binomtest(successes, trials).proportion_ci(method="wilson"))
