"""`make image`: the Dockerfile, built by buildah and run as it is configured to run.

PYTHON_IMAGE names a base to pull. Without it no registry is asked, and the base is a stand-in of the same Python.
"""

import asyncio
import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.buildah import Buildah
from tests.support.harness import KEY, caller, read_log, write_config
from tests.support.monitoring import DEPLOY
from tests.support.shared import ROOT

TAG, USER = "localhost/oracle-sidecar", 10001


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    buildah = Buildah(tmp_path_factory.mktemp("buildah"))
    version = re.search(r"PYTHON_IMAGE=python:(\d+\.\d+)", (ROOT / "Dockerfile").read_text())[1]
    base = os.environ.get("PYTHON_IMAGE") or buildah.stand_in_for_python_image(version)
    buildah.build(ROOT, TAG, f"--build-arg=PYTHON_IMAGE={base}")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all")


class Container:
    """The image's own entry point and command, with a configuration and an empty volume mounted."""

    def __init__(self, buildah, processes, oracle_url):
        self.name, self._processes = buildah.container_of(TAG), processes
        self.settings = json.loads(buildah("inspect", "--type=image", TAG))["Docker"]["config"]
        self.root, (place,) = Path(buildah("mount", self.name)), self.settings["Volumes"]
        (config := processes.directory / "config").mkdir()
        write_config(config, oracle_url)
        # An engine gives a new volume the owner and mode of the image's directory.
        self.volume, inside = processes.directory / "volume", (self.root / place.lstrip("/")).stat()
        self.volume.mkdir(inside.st_mode)
        os.chown(self.volume, inside.st_uid, inside.st_gid)
        mounts = [f"--volume={config}:/etc/oracle-sidecar:ro", f"--volume={self.volume}:{place}"]
        self._running = lambda *options: buildah.running(self.name, *mounts, *options)

    def start(self):
        command = [*self._running(f"--env=JEV_KEY={KEY}"), *self.settings["Entrypoint"], *self.settings["Cmd"]]
        self.process = self._processes.spawn(*command)
        self.url = self.process.wait_for(r"listening on (\S+)\n")[1]
        # buildah starts it through helpers, each the only child of the last.
        self.pid = self.process.popen.pid
        while children := [
            pid for path in Path(f"/proc/{self.pid}/task").glob("*/children") for pid in path.read_text().split()
        ]:
            (self.pid,) = map(int, children)
        return self

    def stop(self):
        if self.process.popen.poll() is None:
            os.kill(self.pid, signal.SIGTERM)
        return self.process.popen.wait(60)

    def run(self, *command, options=()):
        return self._processes.run(*command, command=self._running(*options))

    def is_healthy(self):
        kind, *command = self.settings["Healthcheck"]["Test"]
        assert kind == "CMD"
        return self.run(*command, options=[f"--env=HEALTH_PORT={self.url.rpartition(':')[2]}"]).code == 0


@pytest.fixture
def container(buildah, processes, oracle):
    yield (container := Container(buildah, processes, oracle.url).start())
    container.stop()
    buildah("rm", container.name)


async def test_it_serves_a_consult_as_its_own_user_and_logs_it_on_its_volume(container, stack):
    reply = (await (await caller(stack, container.url)).decide()).json
    assert (reply["answer"], reply["reason"]) == ("billing", "applied")
    status = Path(f"/proc/{container.pid}/status").read_text()
    assert re.search(r"Uid:(.*)", status)[1].split() == [str(USER)] * 4
    assert await asyncio.to_thread(container.stop) == 0
    assert [record["id"] for record in read_log(container.volume / "consults")] == [reply["consult_id"]]
    # So the root file system can be read-only.
    written = [path for path in container.root.rglob("*") if path.lstat().st_uid == USER]
    assert written == [container.root / container.settings["WorkingDir"].lstrip("/")]


def test_health_check_passes_only_while_it_serves(container):
    assert container.is_healthy()
    container.stop()
    assert not container.is_healthy()


def test_it_holds_only_pinned_versions(container):
    def names(text):
        return set(re.sub(r"[_.]", "-", text.lower()).split())

    installed = names(container.run("pip", "freeze", "--exclude", "oracle-sidecar").out)
    assert {"boto3", "redis"} <= {name.partition("==")[0] for name in installed}
    assert installed - names((DEPLOY / "constraints.txt").read_text()) == set()
