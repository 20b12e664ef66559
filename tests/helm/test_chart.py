"""The Helm chart as it is rendered: what Kubernetes would accept, and what Helm must refuse."""

import re

import kubernetes_validate
import pytest
import yaml

from pubsub_cli.settings import load_settings
from pubsub_proxy.keys.folder import Folder
from support.cases import ROOT
from support.manual import manual
from support.pods import helm, render, variables_of

pytestmark = pytest.mark.processes

IMAGES = {"proxy": {"image": "proxy:1"}, "matcher": {"image": "matcher:1"}}
MANUAL = manual("kubernetes")
CLUSTER, SGX = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL))
SGX_ON_NATS = {**SGX, "nats": CLUSTER["nats"]}
THE_REST = {
    "proxy": {"image": "proxy:1", "nodeSelector": {"pool": "1"}, "drainSeconds": 0},
    "matcher": {"image": "matcher:1", "tolerations": [{"key": "spot", "operator": "Exists"}]},
    "enrolment": False,
    "settings": {"server_cert": "/etc/pubsub-sgx/files/server.pem"},
    "filesSecret": "123",
    "imagePullSecrets": ["registry"],
    "sqlite": {"size": "1.5Ti", "storageClass": "fast"},
    "service": {"annotations": {"example.com/internal": "true"}, "mqttPort": 443},
    "networkPolicy": {"clients": [{"podSelector": {}}], "proxyEgress": []},
}
LOGIN = {"nats-login": {"user": b"pubsub-sgx", "password": b"secret"}}


def pod_of(objects, role):
    return objects["StatefulSet" if role == "proxy" else "Deployment", role]["spec"]["template"]


def main_of(objects, role):
    return pod_of(objects, role)["spec"]["containers"][0]


def selected(objects, labels):
    pods = {role: pod_of(objects, role)["metadata"]["labels"] for role in ("proxy", "matcher")}
    pods["proxy"] = {**pods["proxy"], "statefulset.kubernetes.io/pod-name": "broker-proxy-0"}
    return [role for role, own in pods.items() if labels.items() <= own.items()]


@pytest.mark.parametrize(
    "values",
    [IMAGES, CLUSTER, SGX, SGX_ON_NATS, THE_REST],
    ids=["defaults", "cluster", "sgx", "sgx on nats", "the rest"],
)
def test_the_objects_fit_the_schemas_of_kubernetes_and_each_other(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    objects = render(values)
    for (kind, role), each in objects.items():
        for version in ("1.27", "1.35"):
            kubernetes_validate.validate(each, version, strict=True)
        if kind != "HorizontalPodAutoscaler":
            selector = each["spec"].get("selector") or each["spec"]["podSelector"]
            assert selected(objects, selector.get("matchLabels", selector)) == [role]
    for role in ("proxy", "matcher"):
        spec = pod_of(objects, role)["spec"]
        claims = ["data"] if role == "proxy" and "nats" not in values else []
        mounted = [each["name"] for each in main_of(objects, role)["volumeMounts"]]
        assert sorted(mounted) == sorted([each["name"] for each in spec["volumes"]] + claims)
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize("base", [IMAGES, SGX], ids=["defaults", "sgx"])
def test_pipelines_get_a_pod_that_is_no_enclave_and_reaches_only_proxies(base):
    given = {"image": "pipeline:1", "definitions": "stages", "secret": "kpi"}
    objects = render({**base, "pipeline": given})
    for kind in "Service", "StatefulSet", "NetworkPolicy":
        kubernetes_validate.validate(objects[kind, "pipeline"], "1.27", strict=True)
    pod = objects["StatefulSet", "pipeline"]["spec"]["template"]
    assert "sgx.intel.com" not in str(pod)
    assert ("sgx.intel.com" in str(pod_of(objects, "proxy"))) == (base is SGX)
    [source] = objects["NetworkPolicy", "proxy"]["spec"]["ingress"][1]["from"]
    assert source["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    [target] = objects["NetworkPolicy", "pipeline"]["spec"]["egress"][1]["to"]
    assert selected(objects, target["podSelector"]["matchLabels"]) == ["proxy"]
    refused = helm("template", "broker", values={**base, "pipeline": {"definitions": "stages"}})
    assert "give pipeline.image and pipeline.secret" in refused.stderr


def test_only_proxies_reach_matchers_which_reach_nothing():
    objects = render(CLUSTER)
    [port] = (each["containerPort"] for each in main_of(objects, "matcher")["ports"])
    proxies, matchers = (objects["NetworkPolicy", role]["spec"] for role in ("proxy", "matcher"))
    dns, link, *others = proxies["egress"]
    [admitted] = matchers["ingress"]
    assert link["ports"] == admitted["ports"] == [{"port": port}]
    for peers, role in ((link["to"], "matcher"), (admitted["from"], "proxy")):
        assert [selected(objects, each["podSelector"]["matchLabels"]) for each in peers] == [[role]]
    assert {each["port"] for each in dns["ports"]} == {53}
    assert others == CLUSTER["networkPolicy"]["proxyEgress"]
    assert "Egress" in matchers["policyTypes"]
    assert "egress" not in matchers
    assert objects["Service", "matcher"]["spec"]["clusterIP"] == "None"
    assert "replicas" not in objects["Deployment", "matcher"]["spec"], "the autoscaler sets them"


def test_mqtt_is_served_and_admitted_on_one_port_once_it_is_asked_for(tmp_path):
    assert "mqtt" not in str(render(IMAGES)).lower()
    objects = render({**IMAGES, "service": {"mqttPort": 443}})
    container = main_of(objects, "proxy")
    port = load_settings({"dir": tmp_path}, variables_of(container, {})).mqtt_port
    assert {"name": "mqtt", "containerPort": port} in container["ports"]
    assert {"port": port} in objects["NetworkPolicy", "proxy"]["spec"]["ingress"][0]["ports"]
    served = {"name": "mqtt", "port": 443, "targetPort": "mqtt"}
    assert served in objects["Service", "proxy"]["spec"]["ports"]


def test_settings_reach_the_proxy_as_they_were_written(tmp_path):
    policy = {"org": "acme", "group": "*", "description": '$(PUBSUB_SGX_HOST) $$ "é"\n<&>: #1'}
    given = {"policies": [policy], "anonymous": False, "json_logs": True, "origins": []}
    values = {**CLUSTER, "settings": CLUSTER["settings"] | given}
    variables = variables_of(main_of(render(values), "proxy"), LOGIN)
    settings = load_settings({"dir": tmp_path}, variables)
    assert {"broker-proxy", "broker.example.com"} < set(settings.server_names)
    for name, value in values["settings"].items():
        if name != "server_names":
            assert getattr(settings, name) == (tuple(value) if type(value) is list else value)
    assert settings.log.split(",") == CLUSTER["nats"]["urls"]
    assert (settings.log_user, settings.log_password) == ("pubsub-sgx", "secret")


def test_an_enclave_is_given_only_what_its_manifest_and_the_proxy_take_from_a_host(tmp_path):
    objects = render(SGX_ON_NATS)
    manifest = (ROOT / "gramine/pubsub-sgx.manifest.template").read_text()
    passed = set(re.findall(r"(\w+) = \{ passthrough = true \}", manifest))
    for role in ("proxy", "matcher"):
        main, pod = main_of(objects, role), pod_of(objects, role)["spec"]
        assert main["command"] == ["gramine-sgx", role]
        assert {"SECRET_PROVISION_SERVERS"} <= {each["name"] for each in main["env"]} <= passed
        assert main["resources"]["limits"] == {"sgx.intel.com/epc": "4Gi"}
        assert pod["nodeSelector"] == {"intel.feature.node.kubernetes.io/sgx": "true"}
        assert not any("secret" in each for each in pod["volumes"])
        assert {"ports": [{"port": 4433}]} in objects["NetworkPolicy", role]["spec"]["egress"]
    (vault := Folder(tmp_path)).fill()
    vault.config.write_text('log = "nats://nats:4222"')
    variables = variables_of(main_of(objects, "proxy"), LOGIN)
    settings = load_settings({"dir": tmp_path, "runtime": "gramine"}, variables)
    assert settings.matcher_addresses == ("dns+broker-matcher:9443",)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"matcher": {}}, "matcher.image: no image is published"),
        ({"replicas": 2}, "replicas"),
        ({"matcher": {"image": "m", "replica": 2}}, "replica"),
        ({"matcher": {"image": "m", "replicas": 65}}, "matcher.replicas"),
        ({"matcher": {"image": "m", "maxReplicas": 1}}, "matcher.maxReplicas: it is below"),
        ({"proxy": {"image": "p", "replicas": 2}}, "SQLite takes one process"),
        ({"settings": {"workers": 2}}, "SQLite takes one process"),
        ({"sqlite": {"size": "16GB"}}, "sqlite.size"),
        ({"nats": {"urls": ["nats:4222"]}}, "nats.urls"),
        ({"nats": {"urls": ["nats://me:pw@nats:4222"]}}, "put it in nats.secret"),
        ({"nats": {"secret": "login"}}, "the log would be on SQLite"),
        ({"settings": {"log_password": "pw"}}, "use the value nats.secret"),
        ({"settings": {"port": 1}}, "use the value service.port"),
        ({"settings": {"retention-s": 1}}, "retention-s"),
        ({"settings": {"witnesses": [{"url": "ws://w:1"}]}}, "settings.witnesses"),
        ({"enrolment": False}, "settings.server_cert: without enrolment"),
        ({"sgx": {"enabled": True}}, "sgx.keyServers.proxy"),
        ({**SGX, "settings": CLUSTER["settings"]}, "an enclave would ignore settings"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, words):
    done = helm("template", "broker", values={**IMAGES, **values})
    assert done.returncode != 0
    assert re.search(words, done.stderr), done.stderr  # Newer Helms write a slash for a dot.
