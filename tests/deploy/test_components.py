"""The optional parts: the watcher in Compose and on Kubernetes, and the budgets' store."""

import re
import shutil
import subprocess
import tomllib
from datetime import date

import kubernetes_validate
import pytest
import yaml

from sidecar.config.loader import Loader
from sidecar.core.budget import Ledger
from sidecar.store.ledgers import open_ledgers
from tests.support.harness import free_port
from tests.support.monitoring import DEPLOY
from tests.support.shared import program

NAME, STORE = "oracle-sidecar-watch", "oracle-sidecar-budgets"


def built(directory):
    done = subprocess.run([program("kustomize"), "build", directory], capture_output=True, check=True)
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(done.stdout)}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    directory = shutil.copytree(DEPLOY / "kubernetes", tmp_path_factory.mktemp("watched") / "kubernetes")
    (path := directory / "kustomization.yaml").write_text(path.read_text().replace("# components:", "components:"))
    return built(directory)


@pytest.fixture
def pod(objects):
    return objects["Deployment", NAME]["spec"]["template"]


def options(arguments):
    return dict(argument.split("=") for argument in arguments if argument.startswith("--"))


def test_kubernetes_runs_neither_unless_asked():
    assert [kind for kind, name in built(DEPLOY / "kubernetes") if name in (NAME, STORE)] == []


@pytest.mark.parametrize("kind", ["Deployment", "PersistentVolumeClaim", "ServiceAccount"])
def test_it_meets_the_kubernetes_schema(objects, kind):
    kubernetes_validate.validate(objects[kind, NAME], "1.32", strict=True)


def test_it_is_one_replica_with_the_sidecars_image_and_limits_on_what_it_may_do(objects, pod):
    (sidecar,) = objects["Deployment", "your-application"]["spec"]["template"]["spec"]["initContainers"]
    (watcher,) = pod["spec"]["containers"]
    assert objects["Deployment", NAME]["spec"]["replicas"] == 1
    assert watcher["image"] == sidecar["image"]
    assert watcher["securityContext"] == sidecar["securityContext"]


def test_the_sidecars_beside_it_require_withdrawals(objects):
    for text in (
        objects["ConfigMap", "oracle-sidecar"]["data"]["sidecar.toml"],
        (DEPLOY / "compose/sidecar.toml").read_text(),
    ):
        assert tomllib.loads(text)["log"]["require_withdrawals"] is True


def test_it_can_write_its_index_and_its_downloads(pod):
    (watcher,) = pod["spec"]["containers"]
    writable = {mount["mountPath"] for mount in watcher["volumeMounts"] if not mount.get("readOnly")}
    assert writable == {options(watcher["args"])["--state"].rpartition("/")[0], "/tmp"}


def test_it_is_scraped_under_a_job_of_its_own(objects, pod):
    (watcher,), monitor = pod["spec"]["containers"], objects["PodMonitor", NAME]
    (endpoint,), (port,) = monitor["spec"]["podMetricsEndpoints"], watcher["ports"]
    labels = pod["metadata"]["labels"].items()
    assert monitor["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels
    assert not objects["PodMonitor", "oracle-sidecar"]["spec"]["selector"]["matchLabels"].items() <= labels
    assert endpoint["port"] == port["name"]
    assert options(watcher["args"])["--listen"] == f"[::]:{port['containerPort']}"
    assert [rule["replacement"] for rule in endpoint["relabelings"]] == [NAME]


def test_compose_scrapes_it_under_a_job_of_its_own():
    watcher = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["watcher"]
    jobs = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    target = options(watcher["command"])["--listen"].replace("[::]", "watcher")
    assert [job["job_name"] for job in jobs if target in job["static_configs"][0]["targets"]] == [NAME]


def test_the_compose_command_guards_the_sidecars_gate(cli, tmp_path):
    command = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["watcher"]["command"]
    shutil.copytree(DEPLOY / "compose", tmp_path / "etc" / "oracle-sidecar")
    (log := tmp_path / "var" / "lib" / "oracle-sidecar" / "consults").mkdir(parents=True)
    ran = cli(*(each.replace("/", f"{tmp_path}/", 1) for each in command), "--once", "--json")
    assert [(gate["decision"], gate["state"]) for gate in ran.json["gates"]] == [("language", "idle")]
    assert [path.name for path in log.iterdir()] == ["withdrawals"]


class TestBudgetStore:
    @pytest.fixture
    def containers(self, objects):
        (sidecar,) = objects["Deployment", "your-application"]["spec"]["template"]["spec"]["initContainers"]
        (store,) = objects["Deployment", STORE]["spec"]["template"]["spec"]["containers"]
        return sidecar, store

    def test_it_meets_the_schema_and_is_as_restricted_as_the_sidecar(self, objects, containers):
        kinds = ("Deployment", "PersistentVolumeClaim", "Service")
        for key in [("Deployment", "your-application"), *((kind, STORE) for kind in kinds)]:
            kubernetes_validate.validate(objects[key], "1.32", strict=True)
        sidecar, store = containers
        assert store["securityContext"] == sidecar["securityContext"]
        labels = objects["Deployment", STORE]["spec"]["template"]["metadata"]["labels"]
        assert objects["Service", STORE]["spec"]["selector"].items() <= labels.items()

    def test_its_arguments_keep_a_sidecars_count_over_kill_9(self, objects, containers, processes, tmp_path):
        sidecar, store = containers
        (given,), (asked,), (volume,) = sidecar["env"], store["env"], store["volumeMounts"]
        assert given["valueFrom"]["secretKeyRef"] == asked["valueFrom"]["secretKeyRef"] | {"optional": True}
        (served,), port, password = objects["Service", STORE]["spec"]["ports"], free_port(), "a/b+c="
        text = re.sub("(?m)^# budget", "budget", objects["ConfigMap", "oracle-sidecar"]["data"]["sidecar.toml"])
        (config := tmp_path / "sidecar.toml").write_text(text.replace(f"{STORE}:{served['port']}", f"127.0.0.1:{port}"))
        assert Loader(config, {}).load().oracles["jev"].caps, "the watcher reads it without the password"
        ledgers = open_ledgers(Loader(config, {given["name"]: password}).load())

        def start():
            filled = {f"$({asked['name']})": password, volume["mountPath"]: tmp_path}
            arguments = [*(filled.get(each, each) for each in store["args"]), "--bind", "127.0.0.1", "--port", port]
            (server := processes.spawn(program(*store["command"], "redis-server"), *arguments)).wait_for("Ready to")
            return server

        server, ledger = start(), Ledger(day=date(2030, 1, 1), leases={"a": 5})
        ledgers.update("jev.calls", lambda _: ledger)
        server.kill()
        start()
        assert ledgers.read("jev.calls") == ledger
