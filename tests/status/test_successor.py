"""What `status` and `doctor --live` say of mirrors, fallbacks and a pin that is going."""

import asyncio
from contextlib import AsyncExitStack
from datetime import date, timedelta

import pytest

from tests.support.harness import DEAD_URL, KEY, start_sidecar, write_config
from tests.support.oracle import PIN, unknown_model
from tests.support.successor import FALLBACK, MIRROR, NEXT_KEY, NEXT_PIN, with_successor

SHADOW = {"mode": "shadow"}
SOON = str(date.today() + timedelta(days=9))


@pytest.fixture
def served(tmp_path, oracle):
    """Runs a real sidecar for four drop-in calls, and stops it."""

    async def served(changes):
        async with AsyncExitStack() as stack:
            sidecar = await start_sidecar(stack, tmp_path, oracle.url, queue=SHADOW, **changes)
            for _ in range(4):
                await sidecar.proxy()

    return served


def configure(directory, changes, **more):
    write_config(directory, **{key: value for key, value in changes.items() if key != "env"}, **more)


def figures(found, *names):
    return [tuple(oracle[name] for name in names) for oracle in found["oracles"]]


async def test_mirror_s_calls_count_for_its_oracle_and_are_no_consults(served, oracle, status):
    await served(with_successor(oracle.url, MIRROR))
    found = await asyncio.to_thread(status)
    assert figures(found, "consults", "mirrored", "calls") == [(4, 0, 4), (0, 4, 4)]
    assert found["attention"] == []


async def test_failing_mirror_needs_attention_and_fails_no_consult(served, status):
    await served(with_successor(DEAD_URL, MIRROR))
    found = await asyncio.to_thread(status)
    assert figures(found, "failures", "mirror_failures") == [({}, {}), ({}, {"unreachable": 4})]
    (item,) = found["attention"]
    assert "next gave no answer to 4 of 4 consults mirrored to it" in item["what"]


async def test_retired_pin_needs_attention_though_a_fallback_covers_for_it(served, oracle, status):
    async def retired(request):
        is_old = request.headers["Authorization"].endswith(KEY)
        return await (unknown_model() if is_old else oracle.answers)(request)

    oracle.behave = retired
    await served(with_successor(oracle.url, FALLBACK))
    found = await asyncio.to_thread(status)
    assert figures(found, "consults", "failures") == [(4, {"pin_retired": 4}), (4, {})]
    (item,) = found["attention"]
    assert item["next"].endswith("`sidecar migrate queue --to next --max-harm SHARE`.")


@pytest.mark.parametrize(
    ("keys", "oracles", "step"),
    [
        ({}, ["jev"], "`sidecar migrate queue --to NEW_MODEL --max-harm SHARE`"),
        (MIRROR, ["jev"], "`sidecar migrate queue --to next --max-harm SHARE`"),
        ({}, ["jev", "next"], "`sidecar migrate queue --to next --max-harm SHARE`"),
        ({}, ["next", "jev"], "`sidecar migrate queue --oracle jev --to NEW_MODEL --max-harm SHARE`"),
        ({}, ["next"], "give it a `mirror`"),
        (MIRROR, ["next"], f"--where-b oracle=next`, then make {NEXT_PIN} the pin of oracle jev."),
    ],
)
def test_date_from_the_configuration_gives_the_next_step_before_any_consult(keys, oracles, step, attention, tmp_path):
    changes = with_successor(DEAD_URL, keys | {"retires": SOON, "url": DEAD_URL})
    configure(tmp_path, changes, queue=SHADOW | {"oracles": oracles, "gates": None})
    (item,) = [each for each in attention() if f"retire the model {PIN} on {SOON}" in each]
    assert step in item


def test_gate_that_is_unfit_for_a_new_pin_points_to_migrate(enforced, cli):
    config = enforced.directory / "sidecar.toml"
    config.write_text(config.read_text().replace(f'pin = "{PIN}"', f'pin = "{NEXT_PIN}"'))
    assert f"`sidecar migrate queue --to {NEXT_PIN}`" in " ".join(cli("status").out.split())


def test_migrate_is_given_the_log_and_configuration_that_status_was(attention, tmp_path):
    write_config(tmp_path, queue=SHADOW, jev={"retires": SOON})
    (tmp_path / "a log").mkdir()
    command = "`sidecar migrate queue 'a log' --config sidecar.toml --to NEW_MODEL --max-harm SHARE`"
    assert command in attention("a log", "--config", "sidecar.toml")[-1]


async def test_doctor_lists_the_models_on_offer_when_the_pin_is_gone(oracle, cli, tmp_path, monkeypatch):
    async def retired(request):
        is_old = request.headers["Authorization"].endswith(KEY)
        return await (unknown_model() if is_old else oracle.answers)(request)

    oracle.behave = retired
    oracle.listing = {"data": [{"id": NEXT_PIN}, {"id": "jev-\x1b[2J"}, 7]}
    monkeypatch.setenv("JEV_KEY", KEY)
    monkeypatch.setenv("NEXT_KEY", NEXT_KEY)
    configure(tmp_path, with_successor(oracle.url, MIRROR | {"url": oracle.url}), queue=SHADOW)
    ran = await asyncio.to_thread(cli, "doctor", "--live")
    said = " ".join(ran.out.split())
    assert (ran.code, "\x1b" in said) == (1, False)
    assert NEXT_PIN in said.partition("the models on offer are")[2].partition("Next:")[0]
    assert "`sidecar migrate queue --to next --max-harm SHARE`" in said
    assert "decision queue, oracle next: answered" in said


async def test_mirror_is_no_override_to_the_watcher(enforced, oracle, status):
    async with AsyncExitStack() as stack:
        changes = enforced.changes | with_successor(oracle.url, MIRROR)
        sidecar = await start_sidecar(stack, enforced.directory, oracle.url, **changes)
        assert (await sidecar.decide(own_answer="a", key="case")).json["reason"] == "applied"
    found = await asyncio.to_thread(status)
    assert figures(found, "consults", "mirrored") == [(1, 0), (0, 1)]
    assert [gate["applied"] for gate in found["gates"]] == [1]
