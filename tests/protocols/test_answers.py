import json
import math

import pytest

from sidecar.core.answer import Unusable
from sidecar.core.consult import Asked
from sidecar.core.question import Question
from sidecar.protocols import PROTOCOLS, notices
from sidecar.protocols.base import Options, Paths, Refused

YES_NO = Question.of("yes_no", "Spam?", None)


def choice(*options):
    return Question.of("choice", "Which?", dict.fromkeys(options))


def read(protocol, question, reply, **options):
    protocol = PROTOCOLS[protocol](Options(**options))
    return protocol.read_answer(protocol.unwrap(reply), Asked("q", question, ""))


def chat(*steps):
    """Each step maps tokens to probabilities, the generated one first."""
    tokens = [[{"token": token, "logprob": math.log(p)} for token, p in step.items()] for step in steps]
    content = [{**top[0], "top_logprobs": top} for top in tokens]
    return {
        "choices": [{"message": {"content": "".join(t["token"] for t in content)}, "logprobs": {"content": content}}]
    }


def test_chat_adds_up_the_spellings_of_one_option():
    answer = read(
        "openai-chat",
        choice("billing", "other"),
        chat({"Bill": 0.6, " billing": 0.2, "other": 0.1, "Hm": 0.1}, {"ing.": 1}),
    )
    assert (answer.value, answer.distribution, answer.margin) == ("billing", {"billing": 0.8, "other": 0.1}, 0.7)


def test_chat_follows_options_that_share_their_first_token():
    reply = chat({"card": 0.9, "cash": 0.1}, {"_lost": 0.6, "_late": 0.4})
    answer = read("openai-chat", choice("card_lost", "card_late", "cash"), reply)
    assert answer.distribution == {"card_lost": 0.54, "card_late": 0.36, "cash": 0.1}


def test_chat_does_not_inflate_a_yes_by_what_went_to_neither_word():
    assert read("openai-chat", YES_NO, chat({"Yes": 0.6, "Maybe": 0.39, "No": 0.01})).top_probability == 0.6
    assert read("openai-chat", YES_NO, chat({"no": 0.8})).distribution == {"true": 0.2, "false": 0.8}


def test_chat_invents_no_score_and_no_option():
    for reply in ({"choices": [{"message": {"content": "a"}, "logprobs": None}]}, chat({"c": 0.9, "a": 0.1})):
        with pytest.raises(Unusable):
            read("openai-chat", choice("a", "b"), reply)
    with pytest.raises(Refused):
        read("openai-chat", YES_NO, {"choices": [{"message": {"content": None, "refusal": "No."}}]})


@pytest.mark.parametrize(
    "reply",
    [
        [{"label": "NEGATIVE", "score": 0.8}, {"label": "POSITIVE", "score": 0.2}],
        [[{"label": "negative", "score": 0.8}]],
        {"labels": ["NEGATIVE", "POSITIVE"], "scores": [0.8, 0.2]},
    ],
)
def test_classifier_shapes_and_labels_by_description(reply):
    answer = read("classifier", Question.of("yes_no", "Happy?", {"true": "POSITIVE", "false": "NEGATIVE"}), reply)
    assert (answer.value, answer.top_probability) == (False, 0.8)


def test_classifier_whose_best_label_was_not_offered_has_not_answered():
    with pytest.raises(Unusable):
        read("classifier", choice("a", "b"), [{"label": "c", "score": 0.9}, {"label": "a", "score": 0.1}])


def test_systemone_reply_may_be_wrapped():
    assert (
        read("systemone", YES_NO, {"success": True, "result": {"answers": {"q": {"type": "noul", "noul": 0.9}}}}).value
        is True
    )


def test_json_template_is_filled_once_so_that_the_input_stays_text():
    options = {"template": {"raw": "$input", "prompt": "$instructions: $input"}, "read": Paths(score="results[0].spam")}
    body = PROTOCOLS["json"](Options(**options)).build("q", YES_NO, b'"\\"}, $model"', "m-1")
    assert json.loads(body) == {"raw": '"}, $model', "prompt": 'Spam?: "}, $model'}
    assert read("json", YES_NO, {"results": [{"spam": 0.1}]}, **options).value is False


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"retires_at": "2027-03-01T00:00:00Z", "lifecycle": "deprecated"}, 1803859200),
        ({"expiration_date": "2027-03-01"}, 1803859200),
        ({"deprecation": "2027-03-01T00:00:00Z"}, 1803859200),
        ({"retires_at": "2020-01-01T00:00:00Z", "lifecycle": "active"}, None),
        ({"shutdown_date": None}, None),
    ],
)
def test_retirement_dates_in_model_lists(entry, expected):
    assert notices.in_listing({"data": [{"id": "m", **entry}]}, ("m",), now=1.7e9) == expected


def test_retirement_date_in_a_reply():
    assert notices.in_reply({}, {"modelStatus": {"retirementTime": "2027-03-01T00:00:00Z"}}) == 1803859200
