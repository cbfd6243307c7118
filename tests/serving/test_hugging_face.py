"""Classifiers, with Hugging Face's own client as the drop-in caller."""

import pytest

from sidecar.config.findings import examine
from sidecar.core.errors import BadInput
from tests.support.harness import KEY, QUESTION, load
from tests.support.hugging_face import classify
from tests.support.oracle import replies

SPAM = {"type": "yes_no", "instructions": "Is this {spam}?"}
ASKS = {"hypothesis_template": "$instructions The answer is {}."}
SCORES = [{"label": "POSITIVE", "score": 0.9}, {"label": "NEGATIVE", "score": 0.1}]


@pytest.fixture
def classifier(start):
    async def connect(question=QUESTION, **keys):
        return await start(jev={"protocol": "classifier", **keys}, queue={"question": question})

    return connect


def logged(sidecar):
    return sidecar.records()[-1]["legs"][0]["questions"][0]


async def test_text_classification_is_passed_on_and_logged(classifier, oracle):
    oracle.behave = replies(200, [SCORES])
    sidecar = await classifier()
    assert await classify(sidecar.url, "good") == [("POSITIVE", 0.9), ("NEGATIVE", 0.1)]
    assert oracle.seen[0].headers.getall("Authorization") == [f"Bearer {KEY}"]
    assert logged(sidecar)["oracle_answer"] == "POSITIVE"


async def test_own_zero_shot_request_is_what_the_client_would_send(classifier, oracle):
    sidecar = await classifier(**ASKS, template={"parameters": {"multi_label": True}})
    assert (await sidecar.decide("hi")).reason == "applied"
    wording = {"hypothesis_template": "Which queue? The answer is {}.", "multi_label": True}
    assert (await classify(sidecar.url, "hi", ["billing", "other"], **wording))[0] == ("billing", 0.95)
    assert oracle.seen[0].json == oracle.seen[1].json
    assert logged(sidecar)["top_probability"] == 0.95


@pytest.mark.parametrize("labels", [None, ["a", "b"]], ids=["text classification", "zero-shot"])
async def test_client_reads_a_200_sentinel_as_no_labels(labels, classifier, oracle):
    oracle.behave = replies(503, {})
    assert await classify((await classifier(sentinel_status=200)).url, "hi", labels) == []


async def test_request_without_parameters_gets_a_flat_sentinel(classifier, oracle):
    oracle.behave = replies(503, {})
    sidecar = await classifier(sentinel_status=200, url=f"{oracle.url}/predict")
    assert (await sidecar.proxy({"inputs": "hi"}, path="/jev/predict")).json == []
    assert oracle.seen[0].path == "/predict"


async def test_braces_in_the_instructions_reach_the_model_as_text(classifier, oracle):
    await (await classifier(SPAM, **ASKS)).decide()
    assert oracle.seen[0].json["parameters"]["hypothesis_template"].format("no") == "Is this {spam}? The answer is no."


async def test_template_adds_request_fields(classifier, oracle):
    await (await classifier(zero_shot=False, template={"truncate": True})).decide("hi")
    assert oracle.seen[0].json == {"inputs": "hi", "truncate": True}


async def test_zero_shot_arrays_inside_a_list_of_one_are_read(classifier, oracle):
    oracle.behave = replies(200, [{"sequence": "hi", "labels": ["billing", "other"], "scores": [0.95, 0.05]}])
    assert (await (await classifier()).decide()).json["answer"] == "billing"


def test_another_hypothesis_is_another_question(tmp_path):
    wordings = [{}, ASKS, {"hypothesis_template": "About {}."}]
    loaded = [load(tmp_path, jev={"protocol": "classifier", **keys}) for keys in wordings]
    assert len({settings.decisions["queue"].question().fingerprints["jev"] for settings in loaded}) == len(wordings)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hypothesis_template": "$instructions"}, "must hold {} once"),
        ({"hypothesis_template": "{} or {}"}, "must hold {} once"),
        ({"hypothesis_template": "{label}"}, "must hold {} once"),
        ({**ASKS, "zero_shot": False}, "means nothing with zero_shot = false"),
        ({"template": {"inputs": "x"}}, "come from the input and the question"),
        ({"template": {"parameters": {"candidate_labels": ["a"]}}}, "come from the input and the question"),
        ({"template": {"parameters": 1}}, "must be a table"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        load(tmp_path, jev={"protocol": "classifier", **keys})


@pytest.mark.parametrize(
    ("keys", "warns"),
    [
        ({"protocol": "classifier"}, True),
        ({"protocol": "classifier", "zero_shot": False}, True),
        ({"protocol": "classifier", "hypothesis_template": "About {}."}, True),
        ({"protocol": "classifier", **ASKS}, False),
        ({"protocol": "json", "template": {"text": "$input"}, "read": {"score": "s"}}, True),
        ({"protocol": "json", "template": {"text": "$instructions $input"}, "read": {"score": "s"}}, False),
        ({"protocol": "openai-chat"}, False),
        ({"protocol": "systemone"}, False),
    ],
)
def test_question_that_is_not_sent_is_warned_of(keys, warns, tmp_path):
    found = examine(load(tmp_path, jev=keys, queue={"question": SPAM}))
    assert [each.level for each in found if "instructions are not sent" in each.text] == ["warning"] * warns
