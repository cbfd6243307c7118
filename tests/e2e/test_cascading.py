"""A cascade that is earned with no labels, through a real sidecar."""

import shlex

import pytest

from tests.e2e.test_guide import assert_in_order, counters, run_as_written
from tests.support.harness import write_config
from tests.support.pairs import AGREE
from tests.support.replayed import Replayed, decide_each


def test_how_to_runs_from_shadow_to_a_watched_cascade(processes):
    output = run_as_written("cascading.md", processes)
    steps = ["Ship at", "agreement, not accuracy", 'escalate = "unsure"', "holding", "Nothing needs attention"]
    assert_in_order(steps, output)
    shadow, enforced = counters(output)
    assert shadow == {"own": 400}
    assert enforced["cheap"] > enforced["dear"] > 0


class Pair:
    def __init__(self, file, cheap, dear, prices):
        self.replayed, self.prices, self._urls = Replayed(file), prices, (cheap.url, dear.url)
        cheap.behave, dear.behave = map(self.replayed.verdicts_of, ("cheap", "dear"))

    def configuration(self, **queue):
        oracles = {
            name: {"url": url, "pin": f"{name}-2020", "price": {"call": price}, "probe": False, "deadline_ms": 20_000}
            for name, url, price in zip(("cheap", "dear"), self._urls, self.prices, strict=True)
        }
        oracles["cheap"]["mirror"] = {"oracle": "dear", "share": 0.02}
        shadow = {"oracles": ["cheap", "dear"], "mode": "shadow", "question": self.replayed.question, "gates": None}
        return {"oracles": oracles, "queue": shadow | queue}

    def enforced(self):
        return self.configuration(mode="enforce", escalate="unsure", gates={"cheap": "gate.json"})


GRADE = ("grade", *AGREE, "--scalar", "confidence", "--json")


async def test_amazon_answers_for_google_and_keeps_its_promise_on_rows_kept_back(start, oracle, backup, cli_beside):
    pair = Pair("yelp_amazon_google.csv", oracle, backup, (0.000075, 0.00025))
    rows, shadow = pair.replayed.rows, await start(**pair.configuration())
    await decide_each(shadow, rows[:7000])
    promised = (await cli_beside(*GRADE, "--write-gate", "gate.json")).group["gate"]
    await decide_each(shadow, rows[7000:], logged_before=7000)
    whole = (await cli_beside(*GRADE)).group["gate"]
    assert (whole["operator"], whole["threshold"], whole["disagreements"]) == (">", 0.967342, 157)
    assert (round(whole["coverage"], 3), round(whole["saving"], 3)) == (0.62, 0.307)

    kept_back, enforcing = rows[7000:], await start(**pair.enforced(), log={"dir": "enforced"})
    replies = await decide_each(enforcing, kept_back)
    await enforcing.service.pipeline.drain()
    assert {reply["reason"] for reply in replies} == {"applied"}
    differing = sum(reply["answer"] != row["dear_answer"] for reply, row in zip(replies, kept_back, strict=True))
    assert 0 < differing <= 0.02 * len(kept_back)
    saved = 1 - await enforcing.metric("spend_total") / (len(kept_back) * pair.prices[1])
    assert saved == pytest.approx(promised["saving"], abs=0.03)

    # Of that log only the mirror's share counts, though over a third of it has both answers.
    drawn = sum(record["legs"][0]["gate"]["sampled"] for record in enforcing.records())
    assert 0 < (await cli_beside(*GRADE, "enforced")).group["counts"]["cases"] == drawn < 100


async def test_faceplusplus_does_not_answer_for_microsoft(start, oracle, backup, cli_beside):
    pair = Pair("rafdb_facepp_microsoft.csv", oracle, backup, (0.0005, 0.001))
    await decide_each(await start(**pair.configuration()), pair.replayed.rows)
    ran = await cli_beside(*GRADE)
    assert (ran.code, ran.group["verdict"], round(ran.group["best"]["saving"], 2)) == (1, "does_not_help", -0.32)


@pytest.mark.parametrize("old", ["cheap", "dear"])
async def test_migrate_names_the_commands_that_earn_the_gate_again(old, start, oracle, backup, cli_beside, tmp_path):
    pair = Pair("yelp_amazon_google.csv", oracle, backup, (0.00001, 0.001))
    await decide_each(await start(**pair.configuration()), pair.replayed.rows[:400])
    await cli_beside(*GRADE, "--write-gate", "gate.json")
    write_config(tmp_path, **pair.enforced())

    refused = await cli_beside("migrate", "queue", "--oracle", old, "--to", "next-1", "--yes")
    backfill, grade = (shlex.split(line)[1:] for line in refused.err.splitlines()[1:])
    assert (refused.code, (await cli_beside(*backfill, "--rate", 2000)).code) == (2, 0)
    graded = await cli_beside(*grade)
    assert (graded.code, f'[oracles.{old}]\n  pin = "next-1"' in graded.err) == (0, True)
