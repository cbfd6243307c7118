"""Consults of three questions, whose replies leave answers out and put the rest in any order.

The questions have the same options, so an answer that is given to the wrong one would be usable. Only its score tells.
"""

import random
import re
from collections import Counter

import orjson

from tests.soak.verdicts import OPTIONS, verdict
from tests.support.harness import GATE
from tests.support.oracle import PIN
from tests.support.wire import http_reply

IDS = ("a", "b", "c")
#: Answers come in an object, in an array, or each from a call of its own.
ORACLES = {
    "keyed": {"protocol": "systemone"},
    "listed": {"protocol": "openai-decisions"},
    "single": {
        "protocol": "json",
        "template": {"model": "$model", "state": "$input", "instructions": "$instructions"},
        "read": {"answer": "choice", "score": "score", "model": "model"},
    },
}
_ASKED = r"Question (\w) of case (\d+)"


def decision(oracle, mode):
    question = {"type": "choice", "criteria": dict.fromkeys(OPTIONS, ""), "variables": ["case"]}
    questions = {id: {**question, "instructions": f"Question {id} of case $case"} for id in IDS}
    gates = {oracle: dict.fromkeys(IDS, GATE)}
    return {"oracles": [oracle], "mode": mode, "precondition": "`true`", "questions": questions, "gates": gates}


def request(input):
    own = {id: own for id in IDS if (own := _own_answer(input["number"], id))}
    return {"input": input, "own_answers": own, "variables": {"case": input["number"]}}


def _own_answer(number, id):
    return None if number % 7 == IDS.index(id) else f"own {number} {id}"


def _verdict(number, id):
    """None for the quarter that the oracle leaves out. A consult's number is 10 from the next one that asks several."""
    return None if random.Random(f"{number} {id}").random() < 0.25 else verdict(number + IDS.index(id))


def _has_no_names(number):
    return number % 7 == 0


def are_in(body):
    return b" of case " in body


def reply_to(sent, model=PIN):
    """It goes by each question's wording, so another consult's variable would show too."""
    found = re.findall(_ASKED, str(sent.get("questions") or sent["instructions"]))
    number = int(found[0][1])
    said = [(id, *given) for id, case in found if (given := _verdict(int(case), id))]
    shuffled = random.Random(number).sample(said, len(said))
    if "questions" not in sent:
        reply = {"choice": said[0][1], "score": said[0][2]} if said else {}
    elif isinstance(sent["questions"], dict):
        reply = {"answers": {id: {"choice": choice, "probabilities": {choice: p}} for id, choice, p in shuffled}}
    else:
        # With no names, only the order tells which is which.
        named = [(None, *each[1:]) for each in said] if _has_no_names(number) else shuffled
        answers = [
            {"type": "choice", "name": id, "choice": choice, "probabilities": [{"value": choice, "probability": p}]}
            for id, choice, p in named
        ]
        reply = {"answers": answers}
    return http_reply(200, orjson.dumps({"model": model, **reply}))


class Checker:
    def __init__(self):
        #: By oracle and by how many of the questions had an answer.
        self._consults = Counter()
        #: What callers were told, by the consult's number.
        self._emitted = {}

    def check_reply(self, number, oracle, reply, possible_reasons):
        assert tuple(reply["answers"]) == IDS, reply
        for id, answer in reply["answers"].items():
            right, said = _verdict(number, id), answer.get("suggestion")
            assert answer["reason"] in possible_reasons, reply
            assert not said or (said["answer"], said["top_probability"]) == right, (number, id, right, reply)
            if said and said["model"] == PIN:
                assert (answer["reason"] == "applied") == (right[1] >= GATE["threshold"]), reply
            else:
                assert answer["reason"] != "applied", reply
            assert answer["answer"] == (right[0] if answer["reason"] == "applied" else _own_answer(number, id)), reply
            if oracle != "single" and reply["reason"] == "answered":
                assert bool(said) == bool(right), f"a missing answer cost another: {reply}"
        if reply["reason"] != "shadow":
            self._emitted[number] = [(each["answer"], each["reason"]) for each in reply["answers"].values()]

    def check_record(self, record):
        number, emitted = record["input"]["number"], record["emitted"]["answers"]
        logged = [question for leg in record["legs"] for question in leg["questions"]]
        assert (tuple(each["id"] for each in logged), record["variables"]) == (IDS, {"case": str(number)}), record
        for question in logged:
            said = question["oracle_answer"], question["top_probability"]
            assert said in ((None, None), _verdict(number, question["id"])), record
            assert question["own_answer"] == _own_answer(number, question["id"]), record
        if told := self._emitted.pop(number, None):
            assert told == [(emitted[id]["answer"], emitted[id]["reason"]) for id in IDS], record
        self._consults[record["oracle"], sum(each["oracle_answer"] is not None for each in logged)] += 1

    def report(self):
        partly = {oracle: self._consults[oracle, 1] + self._consults[oracle, 2] for oracle in ORACLES}
        print(
            f"{self._consults.total():,} logged consults asked three questions, and no answer went to the wrong one.",
            end=" ",
        )
        print(f"Partly answered, by oracle: {partly}.")
        assert all(partly.values()) and all(self._consults[oracle, len(IDS)] for oracle in ORACLES), self._consults
