"""The Compose files, as docker-compose reads them, with each service run natively."""

import os
import signal
import tomllib
from pathlib import Path

import pytest
import yaml
from cryptography import x509

from pubsub_cli.interpreters import PYPY_TUNING
from pubsub_cli.scone.session import PRODUCTION, Measurement
from pubsub_cli.scone.worker import Job, worker_session
from support.broker import WAIT_S
from support.cases import ROOT
from support.compose import config, image_of, services, start, up
from support.containers import Image, Machine
from support.tools import tool

NATS = {"NATS_PASSWORD": "12e3", "NATS_ROUTE_PASSWORD": "45e6"}
SCONE = {"SCONE_TAG": "6.0.0", "SCONE_SESSION": "acme/broker", "SGX_GID": "106"}
TRUCK = {"id": "truck-7", "lat": 51.05}


def caller(machine, *flags):
    """Issues a token as docs/how-to/containers.md does."""
    proxy = machine.containers["proxy"]
    issued = proxy.run(["pubsub-sgx", "issue", "app", "--token", *flags], proxy.image.environment)
    ca = proxy.path("/var/lib/pubsub-sgx/ca.pem")
    return machine.caller(proxy.ports["8443"], ca, issued.stdout.strip())


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as made:
        yield made


def test_one_command_gives_a_proxy_and_two_matchers(machine):
    running = up(machine, services(BROKER_NAMES="broker.example.com"))
    proxy, matchers = running["proxy"], [running["matcher-0"], running["matcher-1"]]
    app = caller(machine, "--org=acme")
    app.subscribe([{"key": "lat", "op": "gt", "val": 50}])
    app.publish(TRUCK)
    assert app.stream().data(1) == [TRUCK]
    assert "matchers: 2, PyPy" in proxy.output
    served = proxy.path("/var/lib/pubsub-sgx/keys/server.pem").read_bytes()
    extensions = x509.load_pem_x509_certificate(served).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"proxy", "broker.example.com"} < set(names.get_values_for_type(x509.DNSName))

    for matcher in matchers:
        keys = {each.name for each in matcher.path("/run/pubsub-sgx/keys").iterdir()}
        assert keys == {"link-trust.pem", "link-matcher.pem"}
        assert list(matcher.path("/var/lib/pubsub-sgx").iterdir()) == []
        assert "WARNING" not in matcher.output, "a health check is no fault"
        matcher.stop()
    assert not matchers[0].is_healthy()
    assert "a matcher is out of reach" in proxy.run(proxy.image.health, {}).stderr

    # A second `up` keeps the keys, and so the log and the token.
    proxy.stop()
    start(running["keys"])
    assert running["keys"].process.wait(WAIT_S) == 0
    for container in (*matchers, proxy):
        start(container)
    proxy.wait_until_healthy()
    assert app.stream().data(1) == [TRUCK]

    matchers[0].process.send_signal(signal.SIGSTOP)
    assert "timed out" in matchers[0].run(matchers[0].image.health, {}).stderr


def test_the_mqtt_overlay_publishes_the_port_that_it_opens():
    proxy = services("mqtt", MQTT_LISTEN="0.0.0.0:443")["proxy"]
    published = {each["published"]: str(each["target"]) for each in proxy["ports"]}
    assert published == {"8443": "8443", "443": proxy["environment"]["PUBSUB_SGX_MQTT_PORT"]}


def test_the_pipeline_profile_adds_a_worker_that_holds_none_of_the_brokers_keys(machine):
    running = up(machine, services())
    worker, app = running["pipeline"], caller(machine, "--org=port")
    token = app.headers["Authorization"].removeprefix("Bearer ")
    described = services(PIPELINE_TOKEN=token)
    worker.image = image_of(described["pipeline"], described)
    assert not worker.is_healthy()
    start(worker)
    worker.wait_until_healthy()

    arrivals = app.subscribe([{"key": "arrived", "op": "exists", "val": True}])
    route = enumerate([40.5, 40.64, 40.64, 40.64])
    ship = {"MMSI": 7, "VesselName": "ALICE", "LON": -74.1}
    app.publish([{**ship, "BaseDateTime": f"2020-06-30T00:{i}0:00", "LAT": n} for i, n in route])
    [arrival] = app.stream(subscription=arrivals).data(1)
    assert (arrival["vessel"], arrival["arrived"]) == ("ALICE", "2020-06-30T00:10:00")
    assert [each["source"] for each in described["pipeline"]["volumes"][1:]] == [
        "trust",
        "pipeline",
    ]
    assert [each.name for each in worker.path("/run/pubsub-sgx/trust").iterdir()] == ["ca.pem"]
    worker.stop()
    os.utime(worker.path("/var/lib/pubsub-sgx/checkpoint"), (0, 0))
    assert not worker.is_healthy()


def test_the_pipelines_profile_runs_a_folder(machine, tmp_path):
    (folder := tmp_path / "stages").mkdir()
    (folder / "p.toml").write_text('name = "p"\nstep = [{ op = "select", fields = "id" }]')
    running = up(machine, services(PIPELINE_FOLDER=str(folder)))
    workers, app = running["pipelines"], caller(machine, "--org=port")
    described = services(PIPELINE_TOKEN=app.headers["Authorization"].removeprefix("Bearer "))
    workers.image = image_of(described["pipelines"], described)
    assert not workers.is_healthy()
    start(workers)
    workers.wait_until_healthy()
    app.subscribe()
    app.publish(TRUCK)
    assert app.stream().data(2)[1] == {"id": "truck-7", "pipeline": "p"}
    workers.stop()
    assert not workers.is_healthy()


def test_the_nats_overlay_keeps_the_log_on_three_servers(machine):
    machine.provide("nats-server", tool("nats-server"))
    machine.provide("wget", tool("wget"))
    running = up(machine, services("nats", **NATS))
    app = caller(machine, "--org=acme")
    app.subscribe()
    app.publish(TRUCK)
    assert app.stream().data(1) == [TRUCK]
    for i in range(3):
        assert list(running[f"nats-{i}"].path("/data/jetstream").glob("*/streams/*-log"))
    assert not running["proxy"].path("/var/lib/pubsub-sgx/log.sqlite").exists()
    assert "WARNING" not in running["proxy"].output


@pytest.mark.parametrize("overlays", [["scone"], ["nats", "scone"]])
def test_the_scone_overlay_starts_the_services_of_a_session_and_gives_them_no_key(overlays):
    described = services(*overlays, **SCONE, **NATS, PIPELINE_SESSION="acme/kpi")
    broker = yaml.safe_load((ROOT / "scone/session.example.yml").read_text())
    worker = worker_session("acme/kpi", PRODUCTION, Job({}, [], {}, {}), Measurement("", "", ""))
    for session, expected in ((s, each) for s in (broker, worker) for each in s["services"]):
        mounts = {each["name"]: each.get("volumes", []) for each in session["images"]}
        service = described[expected["name"]]
        assert service["image"] == f"pubsub-sgx-{expected['image_name']}-scone"
        assert service["environment"] == {
            "SCONE_CONFIG_ID": f"{session['name']}/{expected['name']}",
            "SCONE_CAS_ADDR": "cas:18765",
            "SCONE_LAS_ADDR": "las:18766",
        }
        assert [each["source"] for each in service["devices"]] == ["/dev/sgx_enclave"]
        targets = [each["target"] for each in service.get("volumes", [])]
        assert targets == [each["path"] for each in mounts[expected["image_name"]]]
        assert all(service["networks"].keys() & described[n]["networks"] for n in ("cas", "las"))
        assert "build" not in service, "that would put a native image under this name"
    assert "keys" not in described
    assert all(Path(each["source"]).exists() for each in described["cas"]["volumes"][:1])


@pytest.mark.parametrize(("overlay", "needed"), [("nats", NATS), ("scone", SCONE)])
def test_a_missing_variable_is_named(overlay, needed):
    for name in needed:
        result = config(overlay, **{k: v for k, v in needed.items() if k != name})
        assert result.returncode != 0
        assert f"{name} is missing a value: give" in result.stderr


def test_services_are_confined_and_only_the_proxy_is_published_on_loopback():
    described = services("nats", **NATS)
    for name, service in described.items():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        published = [each["host_ip"] for each in service.get("ports", [])]
        assert published == (["127.0.0.1"] if name == "proxy" else [])
        if service["image"].startswith("pubsub-sgx"):
            assert image_of(service, described).user == "10001:10001"
            assert service["pull_policy"] == "never"


def test_the_matchers_image_has_three_packages_and_the_tuning_that_serve_gives():
    image = Image.of("matcher")
    ours = [Path(target).name for _, target in image.copies if target.startswith(image.workdir)]
    assert ours == ["pubsub_schemas", "pubsub_policy", "pubsub_matcher"]
    assert image.environment == {"PYTHONPATH": image.workdir, **PYPY_TUNING}


def test_a_build_is_given_every_package_of_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {f"!{each}" for each in packages} < set((ROOT / ".dockerignore").read_text().split("\n"))
