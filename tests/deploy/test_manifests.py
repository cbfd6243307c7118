import json
import runpy
import subprocess

import kubernetes_validate
import pytest
import yaml

from sidecar.config.loader import Loader
from sidecar.store.log import LAST_UPLOAD_S, LAST_WRITE_S
from tests.support.monitoring import DEPLOY
from tests.support.shared import ROOT, program

#: What stopping may take beyond the longest deadline: consults, leases, the log, the last upload, spans.
STOPPING_S = 6 + 2 + LAST_WRITE_S + LAST_UPLOAD_S + 5


def longest_stop_s(config):
    return max(oracle.deadline_s for oracle in Loader(config, {}).load().oracles.values()) + STOPPING_S


@pytest.fixture(scope="module")
def objects():
    built = subprocess.run([program("kustomize"), "build", DEPLOY / "kubernetes"], capture_output=True, check=True)
    return {found["kind"]: found for found in yaml.safe_load_all(built.stdout)}


def test_generated_files_are_up_to_date():
    for path, content in runpy.run_path(str(DEPLOY / "generate.py"))["generated"]().items():
        assert path.read_text("utf-8") == content, f"{path.name} is stale: run `make generate`"


def test_every_shipped_configuration_loads():
    paths = [path for top in ("deploy", "fixtures") for path in (ROOT / top).rglob("sidecar.toml")]
    assert len(paths) >= 3
    for path in paths:
        assert Loader(path, {}).load().oracles


def test_dashboard_has_its_variables_and_no_overlapping_panels():
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "oracle-sidecar.json").read_text())
    assert [variable["name"] for variable in dashboard["templating"]["list"]] == ["datasource", "oracle", "decision"]
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [(x, y) for b in boxes for x in range(b["x"], b["x"] + b["w"]) for y in range(b["y"], b["y"] + b["h"])]
    assert (len(cells), max(x for x, _ in cells)) == (len(set(cells)), 23)


def test_manifests_meet_the_kubernetes_schema_and_carry_the_one_rules_file(objects):
    for kind in ("Deployment", "ConfigMap"):
        kubernetes_validate.validate(objects[kind], "1.32", strict=True)
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())


def test_pod_and_configuration_agree(objects):
    template = objects["Deployment"]["spec"]["template"]
    (container,), settings = (
        template["spec"]["initContainers"],
        Loader(DEPLOY / "kubernetes" / "sidecar.toml", {}).load(),
    )
    (endpoint,), (port,) = objects["PodMonitor"]["spec"]["podMetricsEndpoints"], container["ports"]
    assert (container["restartPolicy"], settings.listen.host) == ("Always", "127.0.0.1")
    assert settings.admin_listen.host == "::", "the kubelet probes the pod's address, which may be of either family"
    assert (port["name"], port["containerPort"]) == (endpoint["port"], settings.admin_listen.port)
    assert objects["PodMonitor"]["spec"]["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert settings.log.directory.is_relative_to(mounts["sidecar-log"])
    assert settings.oracles["jev"].key_fault.startswith(mounts["sidecar-key"])


def test_the_pod_has_time_to_stop(objects):
    grace_s = objects["Deployment"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
    assert grace_s > longest_stop_s(DEPLOY / "kubernetes" / "sidecar.toml")


def test_the_compose_service_has_time_to_stop():
    grace = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["sidecar"]["stop_grace_period"]
    assert int(grace.removesuffix("s")) > longest_stop_s(DEPLOY / "compose" / "sidecar.toml")


def test_the_log_stays_inside_its_volume_with_one_segment_open_and_one_being_sealed(objects):
    log = Loader(DEPLOY / "kubernetes" / "sidecar.toml", {}).load().log
    volumes = {volume["name"]: volume for volume in objects["Deployment"]["spec"]["template"]["spec"]["volumes"]}
    limit = int(volumes["sidecar-log"]["emptyDir"]["sizeLimit"].removesuffix("Gi")) * 2**30
    assert log.max_bytes + 2 * log.segment_bytes <= limit


@pytest.mark.parametrize("kind", ["PodMonitor", "PrometheusRule"])
def test_kube_prometheus_stack_selects_it(objects, kind):
    assert objects[kind]["metadata"]["labels"]["release"] == "kube-prometheus-stack"


def test_renaming_the_release_changes_no_selector(objects):
    """A Deployment's selector cannot be changed once it is applied."""
    assert "release" not in objects["Deployment"]["spec"]["selector"]["matchLabels"]


def test_compose_file_is_valid_and_publishes_only_on_loopback():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"]
    assert services.keys() == {"sidecar", "watcher", "oracle", "prometheus", "alertmanager", "grafana"}
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all((ROOT / v["source"]).is_dir() for v in service.get("volumes", ()) if v["type"] == "bind")
