"""`enforce_share`: a gate is enforced for a share of cases, and the rest are shadow consults."""

import shutil

import pytest

from sidecar.core.case import Case, draw
from tests.support.harness import eventually
from tests.support.shared import ROOT


async def enforced_cases(start, share, **asked):
    sidecar = await start(queue={"enforce_share": share})
    replies = [await sidecar.decide(**{name: form.format(n) for name, form in asked.items()}) for n in range(60)]
    return {number for number, reply in enumerate(replies) if reply.json["answer"] == "billing"}


@pytest.mark.parametrize("asked", [{"input": "ticket {}"}, {"key": "T-{}"}])
async def test_replicas_choose_alike_and_a_raised_share_only_adds_cases(asked, start):
    none, few, again, more = [await enforced_cases(start, share, **asked) for share in (0, 0.2, 0.2, 0.6)]
    assert none == set() < few == again < more < set(range(60))


async def test_key_decides_whatever_the_input(start):
    assert len(await enforced_cases(start, 0.5, key="T-1", input="ticket {}")) in (0, 60)


async def test_cases_outside_the_share_are_scored_in_shadow(start):
    sidecar = await start(queue={"enforce_share": 0})
    assert (await sidecar.decide()).reason == "shadow"
    (record,) = await eventually(sidecar.records)
    assert (record["mode"], record["legs"][0]["questions"][0]["top_probability"]) == ("shadow", 0.95)


def test_share_is_met_and_is_chosen_apart_for_each_decision_and_purpose():
    def chosen(purpose, decision):
        return {key for key in range(20_000) if draw(purpose, decision, Case(str(key), None)) < 0.1}

    assert len(first := chosen("enforce", "queue")) == pytest.approx(2000, abs=130)
    assert len(first & chosen("enforce", "spam")) == pytest.approx(200, abs=45)
    assert len(first & chosen("review", "queue")) == pytest.approx(200, abs=45)


def test_check_meets_the_gate_whatever_the_share(cli, tmp_path):
    config = shutil.copytree(ROOT / "fixtures" / "v1" / "fixture", tmp_path / "fixture") / "sidecar.toml"
    config.write_text(config.read_text().replace('mode = "enforce"', 'mode = "enforce"\nenforce_share = 0.1'))
    assert cli("check", "fixture").code == 0
