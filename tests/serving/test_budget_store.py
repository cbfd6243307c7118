"""`budget_store` as a user meets it: its address, its password, its extra, and when it is left alone."""

import asyncio
import shutil
import socket
import sys

import pytest

from sidecar.core.errors import BadInput
from tests.support.budget_store import PASSWORD, BudgetStore
from tests.support.harness import DEAD_URL, caller, read_log, write_config
from tests.support.shared import ROOT

CAPPED = {"budget": {"calls_per_day": 1000}}
DEAD = DEAD_URL.removeprefix("http://")


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["kill", "hang"])
async def test_sidecar_starts_and_stops_with_the_store_down(failure, processes, stack, oracle, tmp_path):
    getattr(store := BudgetStore(processes), failure)()
    config = write_config(tmp_path, oracle.url, jev=CAPPED, budget_store=store.url)
    process = await asyncio.to_thread(processes.serve, "--config", config)
    sidecar = await caller(stack, process.url)
    assert ((await sidecar.decide()).reason, oracle.seen) == ("over_budget", [])
    assert [await sidecar.metric(name) for name in ("budget_store_failing", "budget_exhausted")] == [1, 1]
    assert process.stop(patience_s=10) == 0
    assert (f"127.0.0.1:{store.port}" in process.output, "Traceback" in process.output) == (True, False)
    store.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("password", "written"),
    [
        ("12/a+b=", ":12/a+b=@{}"),
        ("a?b#c[d]:e@f", "default:a?b#c[d]:e@f@{}/3"),
        ("50%/é", ":50%25%2F%C3%A9@{}"),
        ("a@b", "{}/0?password=a@b"),
    ],
)
async def test_password_may_hold_any_character(password, written, processes, start):
    store = BudgetStore(processes, password)
    sidecar = await start(jev=CAPPED, budget_store="redis://" + written.format(f"127.0.0.1:{store.port}"))
    assert (await sidecar.decide()).reason == "applied"


@pytest.mark.slow
@pytest.mark.parametrize("written", [":{password}@{host}", "{host}?password={password}"])
async def test_wrong_password_is_named_as_the_cause_and_shown_nowhere(written, processes, stack, oracle, tmp_path):
    host = f"127.0.0.1:{BudgetStore(processes, 'another').port}"
    url = "redis://" + written.format(password=f"{PASSWORD}/@{PASSWORD}", host=host)
    config, env = write_config(tmp_path, oracle.url, jev=CAPPED, budget_store="${STORE}"), {"STORE": url}
    process = await asyncio.to_thread(processes.serve, "--config", config, env=env)
    sidecar = await caller(stack, process.url)
    replies = [await sidecar.decide(), await sidecar.proxy()]
    replies += [await sidecar.request("GET", path) for path in ("/status", "/metrics")]
    ran = [await processes.run_beside(*each, env=env) for each in (("doctor", "--live"), ("status", "--json"))]
    write_config(tmp_path, oracle.url, jev=CAPPED, budget_store="${STORE}0")
    await asyncio.to_thread(process.wait_for, "takes a restart")
    replies.append(await sidecar.request("GET", "/status"))
    process.stop()
    for said in (process.output, str(read_log(tmp_path / "consults")), ran[0].out):
        assert "invalid username-password pair" in " ".join(said.split())
    assert PASSWORD not in f"{replies} {ran} {read_log(tmp_path / 'consults')} {process.output}"


async def test_server_that_quotes_the_password_is_not_repeated(start, stack):
    async def complain(reader, writer):
        writer.write(b"-ERR unknown command, with args: %s\r\n" % b" ".join((await reader.read(999)).split()))
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(complain, "127.0.0.1", 0))
    sidecar = await start(
        jev=CAPPED, budget_store=f"redis://:{PASSWORD}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    )
    await sidecar.decide()
    detail = sidecar.records()[0]["legs"][0]["detail"]
    assert ("unknown command" in detail, PASSWORD in detail) == (True, False)


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:{PASSWORD}@127.0.0.1:port",
        f"redis://:{PASSWORD}@{DEAD}?no_such_option=1",
        f"redis://:{PASSWORD}@{{{{ host }}}}",
        f"http://:{PASSWORD}@{DEAD}",
        f"redis://{DEAD}?password=a&{PASSWORD}=b",
    ],
    ids=["no port", "unknown option", "placeholder", "not redis", "password in the query"],
)
async def test_bad_address_stops_the_start_without_showing_its_password(url, start):
    with pytest.raises(BadInput, match="budget_store") as raised:
        await start(jev=CAPPED, budget_store=url)
    assert PASSWORD not in str(raised.value)


async def test_only_a_store_needs_the_extra(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    assert (await (await start(jev=CAPPED)).decide()).reason == "applied"
    with pytest.raises(BadInput, match=r"budget_store needs the 'redis' extra"):
        await start(jev=CAPPED, budget_store=f"redis://{DEAD}")


@pytest.mark.slow
async def test_replay_check_and_the_pytest_plugin_never_touch_the_store(processes, stack, tmp_path):
    store = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"redis://127.0.0.1:{store.getsockname()[1]}"
    example = shutil.copytree(ROOT / "fixtures" / "example", tmp_path, dirs_exist_ok=True) / "sidecar.toml"
    text = example.read_text().replace("[oracles.judge]", "[oracles.judge]\nbudget.calls_per_day = 0")
    example.write_text(f'listen = "127.0.0.1:0"\nbudget_store = "{url}"\n{text}')
    ticket = {"text": "It says my account is locked", "language": "en"}
    for flags, reason in ((("--replay", "."), "applied"), (("--fail", "timeout"), "timeout")):
        sidecar = await caller(stack, processes.serve(*flags).url)
        assert (await sidecar.decide(ticket)).reason == reason
    assert processes.run("check", ".").code == 0
    (tmp_path / "test_app.py").write_text(
        "import pytest\n@pytest.mark.sidecar(replay='.')\ndef test_it(sidecar_replay):\n"
        f"    assert sidecar_replay.client.decide('queue', {ticket}, own_answer='other').answer == 'access'"
    )
    plugin = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "sidecar.testing"]
    assert (ran := processes.run("test_app.py", command=plugin)).code == 0, ran.out
    store.setblocking(False)
    with pytest.raises(BlockingIOError):
        store.accept()
