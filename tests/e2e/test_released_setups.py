"""Each release's documented set-ups load, serve and apply their gates. Only addresses and paths differ from theirs."""

import re
import tomllib
from contextlib import AsyncExitStack

import pytest
import tomli_w

from sidecar.config.loader import Loader
from sidecar.server.lifecycle import running
from tests.support.harness import KEY, caller, read_log
from tests.support.oracle import FakeOracle, replies
from tests.support.s3 import aws_settings
from tests.support.shared import ROOT

SETUPS = {
    f"{path.stem}: {source}": files
    for path in sorted((ROOT / "fixtures" / "setups").glob("*.toml"))
    for source, files in tomllib.loads(path.read_text("utf-8")).items()
}
#: Between them they pass every precondition.
INPUTS = ["I was charged twice", {"language": "en", "text": "I was charged twice"}]


def load(files, directory, url, **log):
    for name, text in files.items():
        (directory / name).write_text(text, "utf-8")
    (key_file := directory / "key").write_text(KEY)
    config = tomllib.loads(re.sub(r"https?://[\w.:-]+", url, files["sidecar.toml"]))
    config |= {key: "127.0.0.1:0" for key in ("listen", "admin_listen") if key == "listen" or key in config}
    config["log"] = {**config.get("log", {}), "dir": "consults", **log}
    for oracle in config["oracles"].values():
        if "api_key_file" in oracle:
            oracle["api_key_file"] = str(key_file)
    (path := directory / "sidecar.toml").write_text(tomli_w.dumps(config), "utf-8")
    return Loader(
        path, {each["api_key_env"]: KEY for each in config["oracles"].values() if "api_key_env" in each}
    ).load()


async def assert_works(settings, stack):
    sidecar = await caller(stack, (await stack.enter_async_context(running(settings))).url)
    assert (await sidecar.request("GET", "/readyz")).status == 200
    for name, oracle in settings.oracles.items():
        if oracle.protocol.name == "systemone":
            assert (await sidecar.proxy(path=f"/{name}/v1/systemone")).reason == "answered"
    for name, decision in settings.decisions.items():
        keys = range(2 if decision.enforce_share == 1 else 200)
        reasons = {(await sidecar.decide(INPUTS[n % 2], None, name=name, key=str(n))).reason for n in keys}
        if decision.question().gates:
            assert "applied" in reasons
        assert reasons <= {"applied", "shadow", "precondition"}


@pytest.mark.parametrize("name", SETUPS)
async def test_it_works_as_it_was_written(name, oracle, tmp_path):
    if name == "v2: fixtures/v2/sidecar.toml":
        # Its gate never applies the first option, which is what the oracle would say.
        shares = {"billing": 0, "access": 1, "bug": 0, "other": 0}
        said = {"type": "choice", "choice": "access", "confidence": 1, "probabilities": shares}
        says_access = replies(200, {"model": "synthetic-1.0", "answers": {"queue": said}})
        oracle.behave = lambda request: (says_access if b"access" in oracle.seen[-1].body else oracle.answers)(request)
    settings = load(SETUPS[name], tmp_path, oracle.url)
    async with AsyncExitStack() as stack:
        await assert_works(settings, stack)
    # A shadow's answer comes after its reply, so only the log shows it.
    legs = [leg for record in read_log(settings.log.directory, "consult") for leg in record["legs"]]
    assert legs
    assert {leg["reason"] for leg in legs} <= {"answered", "applied", "shadow"}


@pytest.mark.parametrize("name", [name for name in SETUPS if name.startswith("v1")])
async def test_one_of_the_first_release_works_with_an_archive_that_only_takes_uploads(
    name, oracle, tmp_path, monkeypatch
):
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(FakeOracle())
        store.behave, store.behave_on_get = replies(200, b""), replies(403, b"<Error><Code>AccessDenied</Code></Error>")
        for variable, value in {**aws_settings(tmp_path), "AWS_ENDPOINT_URL": store.url}.items():
            monkeypatch.setenv(variable, value)
        await assert_works(load(SETUPS[name], tmp_path, oracle.url, archive="s3://logs/consults"), stack)
    assert [request.method for request in store.seen] == ["PUT"]
