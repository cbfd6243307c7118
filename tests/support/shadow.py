"""A decision in shadow with a log and no outcomes, and a grader who knows the truths."""

import random
from dataclasses import replace

from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.review.opening import ReviewRequest
from tests.support.harness import QUESTION, load
from tests.support.logs import Log
from tests.support.oracle import PIN


class Shadow:
    def __init__(self, directory, options="abc"):
        self.directory, self.options, self.log, self.truths = directory, options, Log(directory / "consults"), {}
        self.configure()

    def configure(self, log=None, **queue):
        question = {**QUESTION, "criteria": {option: f"What {option} means" for option in self.options}}
        queue = {"mode": "shadow", "gates": None, "question": question, **queue}
        self.settings = load(self.directory, queue=queue, log=log or {})
        self.decision = self.settings.decisions["queue"]

    def consult(self, own, said, score, truth, **more):
        asked = {"model": PIN, "fingerprint": self.decision.question().fingerprints["jev"], "options": self.options}
        self.truths[id := self.log.consult(own, said, score, **asked, **more)] = truth
        return id

    def traffic(self, consults, harm=lambda score: 0.0, seed=0, **more):
        """Half are overrides, and `harm` gives the chance that one with a given score is harmful."""
        draw = random.Random(seed)
        for number in range(consults):
            (own, said), score = draw.sample(list(self.options), 2), round(draw.random(), 3)
            said = said if number % 2 else own
            self.consult(own, said, score, own if draw.random() < harm(score) else said, **more)

    def request(self, grader="support-team", max_harm=0.5, **changes):
        oracle = self.settings.oracles["jev"]
        request = ReviewRequest(settings=self.settings, decision=self.decision, oracle=oracle, grader=grader)
        return replace(request, **{"rule": Rule(max_harm=max_harm), **changes})

    def label(self, review, most=10_000, session="one", is_final=True, **options):
        """Until the review offers no more. Gives the consult ids."""
        labelled = []
        while len(labelled) < most and (task := review.view(session, **options).task):
            review.label(session, task.consult_id, self.truths[task.consult_id])
            if is_final:
                review.finish(session)
            labelled.append(task.consult_id)
        return labelled
