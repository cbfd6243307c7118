"""The manual's recipes, read from the pages themselves."""

import re
import tomllib

import tomli_w

from sidecar.config.loader import Loader
from sidecar.server.lifecycle import running
from tests.support.harness import KEY, caller
from tests.support.shared import ROOT


def code_blocks(page, language):
    """Each with the heading that it stands under."""
    _, *parts = re.split(r"^## (.*)", (ROOT / "docs" / page).read_text("utf-8"), flags=re.MULTILINE)
    return [
        (heading, block)
        for heading, text in zip(parts[::2], parts[1::2], strict=True)
        for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def recipes(page="recipes.md"):
    return [(heading, tomllib.loads(block)) for heading, block in code_blocks(page, "toml")]


def pointed_at(recipe, url):
    """Only the addresses differ from what a reader runs: `url` replaces each oracle's scheme, host and port."""
    oracles = {
        name: {**oracle, "url": re.sub(r"^\w+://[^/?]+", url, oracle["url"])}
        for name, oracle in recipe["oracles"].items()
    }
    return {**recipe, "listen": "127.0.0.1:0", "oracles": oracles}


async def start_recipe(stack, directory, recipe, url):
    path = directory / "sidecar.toml"
    path.write_text(tomli_w.dumps(pointed_at(recipe, url)), "utf-8")
    keys = {oracle["api_key_env"]: KEY for oracle in recipe["oracles"].values() if "api_key_env" in oracle}
    settings = Loader(path, keys).load()
    sidecar = await stack.enter_async_context(running(settings))
    return await caller(stack, sidecar.url, settings.log.directory)
