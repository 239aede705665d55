"""deploy/kubernetes on a real API server with the restricted profile. No pod runs, so its command runs here."""

import json
import re
import subprocess
import uuid

import pytest
import yaml

from tests.support import kubernetes
from tests.support.broker import free_port
from tests.support.kafka import wait_until
from tests.support.monitoring import DEPLOY

FOLDER = DEPLOY / "kubernetes"
BOTH = pytest.mark.parametrize("base", [FOLDER, FOLDER / "watch"], ids=["worker", "watch"])
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with kubernetes.api_server(tmp_path_factory.mktemp("kubernetes")) as kubectl:
        yield kubectl


@pytest.fixture
def kubectl(server):
    """In a new namespace. A failure raises what the server said."""

    def kubectl(*arguments, given=""):
        done = server(f"--namespace={namespace}", *arguments, given=given)
        assert done.returncode == 0, done.stderr
        return done.stdout

    namespace = uuid.uuid4().hex
    kubectl("create", "namespace", namespace)
    kubectl(
        "label", "namespace", namespace, *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn"))
    )
    return kubectl


def built(base):
    text = subprocess.check_output([kubernetes.program("kubectl"), "kustomize", base])
    return list(yaml.safe_load_all(text))


def only(kind, objects):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


@BOTH
def test_the_server_accepts_it_and_its_pod_and_would_refuse_a_laxer_pod(kubectl, base):
    kubectl("apply", "--validate=strict", "-k", base)
    template = json.loads(kubectl("get", "deployment", "femtowatch", "-o=json"))["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": template["spec"]}
    kubectl("create", "--dry-run=server", "-f-", given=json.dumps(pod))
    del pod["spec"]["securityContext"]["seccompProfile"]
    with pytest.raises(AssertionError, match='forbidden: violates PodSecurity "restricted'):
        kubectl("create", "--dry-run=server", "-f-", given=json.dumps(pod))


def test_the_operator_gets_the_shipped_rules(kubectl):
    """The operator's own definitions are not at hand, so these take any `spec`."""
    for kind in ("PodMonitor", "PrometheusRule"):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        plural = f"{kind.lower()}s"
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.monitoring.coreos.com"},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        kubectl("create", "-f-", given=json.dumps(definition))
    kubectl("wait", "--for=condition=established", "crd", "--all", "--timeout=120s")
    kubectl("apply", "-f-", given=subprocess.check_output([FOLDER / "alerts.sh"], text=True))
    stored = json.loads(kubectl("get", "prometheusrule", "femtowatch", "-o=json"))
    assert stored["spec"] == yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())


@BOTH
def test_every_selector_finds_the_pod_and_the_pod_suits_the_image(base):
    objects = [*built(base), *yaml.safe_load_all(subprocess.check_output([FOLDER / "alerts.sh"]))]
    template = only("Deployment", objects)["spec"]["template"]
    selectors = [each.get("spec", {}).get(key) for each in objects for key in ("selector", "podSelector")]
    assert {json.dumps(each["matchLabels"]) for each in selectors if each} == {
        json.dumps(template["metadata"]["labels"])
    }
    pod = template["spec"]
    [port] = pod["containers"][0]["ports"]
    assert f"EXPOSE {port['containerPort']}\n" in DOCKERFILE
    assert f"USER {pod['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert only("PodMonitor", objects)["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]
    assert pod["enableServiceLinks"] is False


@BOTH
def test_the_pods_command_passes_its_probes_and_stops_in_good_order(kafka, tmp_path, base):
    """Only the mounts' places and the addresses are changed."""
    objects = built(base)
    [container] = only("Deployment", objects)["spec"]["template"]["spec"]["containers"]
    for mount in container["volumeMounts"]:
        (tmp_path / mount["mountPath"].lstrip("/")).mkdir()
    for name, text in only("ConfigMap", objects)["data"].items():
        (tmp_path / "config" / name).write_text(text)

    def moved(text):
        return re.sub("^/", f"{tmp_path}/", text)

    port = free_port()
    env = {each["name"]: moved(each["value"]) for each in container["env"]} | {"FEMTOWATCH_METRICS_PORT": str(port)}
    process = kafka.start(*map(moved, container["args"]), env=env, port=port)
    for probe in ("livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        wait_until(lambda path=path: process.get(path), path)
    assert process.stop() == 0
