import re

import numpy as np
import pytest

from sidecar.core import guard
from sidecar.core.effect import Effect
from sidecar.workflows.recent import judged_until_withdrawn
from tests.support.cascade import DEAR, says
from tests.support.gate_files import ACTS_ALONE, agrees_with, write_gate
from tests.support.harness import GATE
from tests.support.oracle import PIN, replies


def test_run_to_a_withdrawal_is_the_guards_own():
    harm, fix = (guard.step(effect, 0.1) for effect in (Effect.HARMFUL, Effect.BENEFICIAL))
    runs = np.where(np.random.default_rng(0).random((300, 1500)) < 0.2, harm, fix).tolist()
    lengths = [next(n for n, (s, _) in enumerate(guard.levels(run), 1) if guard.is_alarming(s)) for run in runs]
    assert judged_until_withdrawn(0.1) == pytest.approx(np.mean(lengths), rel=0.1)


async def test_says_how_long_a_doubled_error_would_last(cascade):
    alone = {"gates": {"jev": write_gate(cascade.directory / "jev.json", **ACTS_ALONE)}, "escalate": "failure"}
    cascade.configure(**alone)
    assert says(await cascade.run("doctor"), "nothing would judge this gate")
    cascade.configure(**alone, mode="enforce", enforce_share=0.5, review_share=0.5)
    assert says(await cascade.run("doctor"), "439 judged cases to withdraw the gate. log.dir has no such case")
    # It fires on 12 of the 16 cases, and three in four of those are judged.
    await cascade.traffic([*range(16), 1, 1])
    ran = await cascade.run("doctor")
    assert (ran.code, says(ran, "That is 49 days, plus the wait for outcomes: 9.0 a day are judged")) == (0, True)


async def test_says_how_long_a_doubled_disagreement_would_last(cascade):
    gates = {"jev": write_gate(cascade.directory / "jev.json", **agrees_with("dear", DEAR))}
    cascade.configure(gates=gates, mode="enforce", jev={"mirror": {"oracle": "dear", "share": 0.5}})
    await cascade.traffic(range(16))
    ran = await cascade.run("doctor")
    assert says(ran, "about 1,184 judged cases to withdraw the gate. That is 148 days: 8.0 a day")
    assert not says(ran, "never overrides") and not says(ran, "never apply")


async def test_shows_prices_and_warns_of_tokens_that_are_not_reported(cascade):
    cascade.configure(jev={"price": {"input_mtok": 0.04}}, dear={"price": {"input_mtok": 2}})
    answer = {"type": "choice", "choice": "billing", "probabilities": {"billing": 0.9, "other": 0.1}}
    cascade.oracle.behave = replies(200, {"model": PIN, "answers": {"queue": answer}})
    await cascade.traffic(range(2))
    ran = await cascade.run("doctor")
    assert re.search(r"oracles.jev.price.input_mtok +file +0.04", ran.out)
    assert says(ran, "oracle jev: it has a price for tokens, but 2 of its 2 replies")
    assert not says(ran, "oracle dear: it has a price")


async def test_live_probe_shows_tokens_that_are_not_reported(cascade):
    async def without_usage(request):
        answers = {id: {"type": "noul", "noul": 0.9} for id in (await request.json())["questions"]}
        return await replies(200, {"model": PIN, "answers": answers})(request)

    cascade.configure(jev={"price": {"input_mtok": 0.04}}, dear={"price": {"input_mtok": 2}})
    cascade.oracle.behave, cascade.backup.behave = without_usage, None
    ran = await cascade.run("doctor", "--live")
    assert says(ran, "oracle jev: it has a price for tokens") and not says(ran, "oracle dear: it has a price")


@pytest.mark.parametrize(
    ("queue", "warning"),
    [
        ({"oracles": ["jev"]}, "there is no second oracle to ask"),
        ({"mode": "enforce"}, "go on to dear, whose answer can never apply"),
        ({"mode": "enforce", "gates": {"dear": GATE}}, "every case is escalated past it"),
    ],
)
async def test_warns_when_escalating_is_of_no_use(queue, warning, cascade):
    cascade.configure(**queue)
    assert says(await cascade.run("doctor"), warning)
    cascade.configure(mode="enforce", gates={"jev": GATE, "dear": GATE})
    assert not says(await cascade.run("doctor"), warning)
