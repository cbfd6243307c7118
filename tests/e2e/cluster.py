"""`make cluster`: the kustomization against a real kube-apiserver that knows the Prometheus Operator's resources.

There is no kubelet, so no pod starts. `make image` runs what the pods would.
"""

import json
import secrets
import shutil
import subprocess

import pytest
import yaml

from tests.support.harness import free_port
from tests.support.monitoring import DEPLOY
from tests.support.processes import Processes, wait_until
from tests.support.shared import ROOT, data_file
from tests.support.wire import certified

PROGRAMS = ROOT / "build" / "kubernetes" / "bin"
SIDECARS = {
    "configmap/oracle-sidecar",
    "deployment.apps/your-application",
    "podmonitor.monitoring.coreos.com/oracle-sidecar",
    "prometheusrule.monitoring.coreos.com/oracle-sidecar",
}
WATCHER = {
    f"{kind}/oracle-sidecar-watch"
    for kind in ("serviceaccount", "persistentvolumeclaim", "deployment.apps", "podmonitor.monitoring.coreos.com")
}
BUDGET_STORE = {f"{kind}/oracle-sidecar-budgets" for kind in ("service", "persistentvolumeclaim", "deployment.apps")}


class Cluster:
    def __init__(self, processes):
        self._directory, self._token, self._port = processes.directory, secrets.token_hex(16), free_port()
        certified(self._directory)
        (self._directory / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        (self._directory / "kubeconfig").touch()
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        processes.spawn(
            PROGRAMS / "etcd",
            *(f"--{name}-client-urls={store}" for name in ("listen", "advertise")),
            *(f"--{name}-peer-urls={peers}" for name in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peers}",
        )
        server = processes.spawn(
            PROGRAMS / "kube-apiserver",
            *(f"--{name}-address=127.0.0.1" for name in ("bind", "advertise")),
            *(f"--{name}-file=server.pem" for name in ("tls-cert", "tls-private-key")),
            *(f"--service-account-{name}-file=server.pem" for name in ("key", "signing-key")),
            f"--service-account-issuer=https://127.0.0.1:{self._port}",
            f"--secure-port={self._port}",
            f"--etcd-servers={store}",
            "--token-auth-file=tokens.csv",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.0/24",
        )

        def is_ready():
            assert server.popen.poll() is None, server.output
            return self.attempt("get", "--raw", "/readyz").returncode == 0

        wait_until(is_ready, 180, "kube-apiserver")

    def attempt(self, *arguments, input=None):
        reaching = [f"--server=https://127.0.0.1:{self._port}", f"--token={self._token}"]
        files = ["--certificate-authority=ca.pem", "--kubeconfig=kubeconfig", "--cache-dir=cache"]
        command = [PROGRAMS / "kubectl", *reaching, *files, "--warnings-as-errors", *map(str, arguments)]
        return subprocess.run(command, input=input, cwd=self._directory, capture_output=True, text=True, timeout=120)

    def kubectl(self, *arguments, input=None):
        done = self.attempt(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    kinds = ("podmonitors", "prometheusrules")
    definitions = [f"--filename={data_file(f'{kind}.crd.yaml')}" for kind in kinds]
    with Processes(tmp_path_factory.mktemp("cluster")) as processes:
        cluster = Cluster(processes)
        cluster.kubectl("create", *definitions)
        wait_until(lambda: cluster.attempt("get", ",".join(kinds)).returncode == 0, what="the operator's kinds")
        yield cluster


@pytest.fixture
def namespace(cluster):
    cluster.kubectl("create", "namespace", name := f"test-{secrets.token_hex(4)}")
    return f"--namespace={name}"


@pytest.fixture
def manifests(tmp_path):
    return shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")


@pytest.fixture
def applying(namespace, manifests):
    return "apply", namespace, "--validate=strict", "--kustomize", manifests, "--output=name"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_kustomization_applies_strictly_and_without_a_warning(cluster, applying):
    assert set(cluster.kubectl(*applying).split()) == SIDECARS


def test_components_can_be_added_later(cluster, applying, manifests):
    cluster.kubectl(*applying)
    edit(manifests / "kustomization.yaml", "# components:", "components:")
    assert set(cluster.kubectl(*applying).split()) == SIDECARS | WATCHER | BUDGET_STORE


def test_release_label_can_be_set_later(cluster, applying, namespace, manifests):
    cluster.kubectl(*applying)
    edit(manifests / "kustomization.yaml", "release: kube-prometheus-stack", "release: monitoring")
    cluster.kubectl(*applying)
    selected = cluster.kubectl("get", namespace, "podmonitor,prometheusrule", "-l", "release=monitoring", "-o", "name")
    assert set(selected.split()) == {name for name in SIDECARS if "monitoring" in name}


def test_alert_rules_are_stored_whole(cluster, applying, namespace):
    cluster.kubectl(*applying)
    stored = json.loads(cluster.kubectl("get", namespace, "prometheusrule/oracle-sidecar", "--output=json"))
    assert stored["spec"] == yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())


@pytest.mark.parametrize("deployment", ["your-application", "oracle-sidecar-watch", "oracle-sidecar-budgets"])
def test_our_containers_are_admitted_under_the_restricted_pod_security_standard(
    deployment, cluster, applying, namespace, manifests
):
    edit(manifests / "kustomization.yaml", "# components:", "components:")
    cluster.kubectl(*applying)
    spec = json.loads(cluster.kubectl("get", namespace, "deployment", deployment, "-o=json"))["spec"]["template"][
        "spec"
    ]
    # The application's container is the user's to harden.
    (ours,) = (each for each in spec["containers"] + spec.get("initContainers", []) if each["name"] != "application")
    for container in spec["containers"]:
        container["securityContext"] = ours["securityContext"]
    cluster.kubectl("create", namespace, "serviceaccount", "default")
    cluster.kubectl("label", "namespace", namespace.partition("=")[2], "pod-security.kubernetes.io/enforce=restricted")
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": spec})
    assert cluster.kubectl("create", namespace, "--filename=-", "--output=name", input=pod).split() == ["pod/one"]


@pytest.mark.parametrize(
    ("file", "field"),
    [
        ("deployment.yaml", "startupProbe"),
        ("podmonitor.yaml", "podMetricsEndpoints"),
        ("prometheusrule.yaml", "labels"),
    ],
)
def test_a_misspelt_field_would_be_refused(file, field, cluster, applying, manifests):
    edit(manifests / file, f" {field}:", f" {field}x:")
    refused = cluster.attempt(*applying)
    assert refused.returncode == 1
    assert f'.{field}x"' in refused.stderr
