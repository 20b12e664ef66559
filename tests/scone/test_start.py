"""A broker from just what a rendered session gives, but natively: nothing here is an enclave."""

import re

import httpx
import pytest

from pubsub_schemas.identity import Identity
from scone.cas import Cas
from support.broker import WAIT_S, problem, run_command
from support.cases import ROOT
from support.containers import Image, Machine
from support.enrolment import ask
from support.tools import tool

TRUCK = {"id": "truck-7", "lat": 51.05, "price": 900}
SETTINGS = """
[[policies]]
org = "acme"
group = "org:port"
fields = ["id", "lat"]
filter = [{key = "$publisher", op = "eq", val = "acme"}]
"""
SUMS = """
name = "sums"
input.filter = [{key = "$sender", op = "eq", val = "app"}]
time.field = "at"
step = [{op = "reduce", window = "1m", fields = {total = "sum(kg)"}}]
"""


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "host") as made:
        # In place of the copies that convert.sh signs.
        made.provide("python3-scone", made.folder / "bin/python3")
        made.provide("pypy3-scone", tool("pypy3"))
        yield made


def create(machine, cas):
    for name, service in cas.services.items():
        machine.create(name, Image.of(service["image_name"]))
    return machine.containers


def start(container, cas):
    service = cas.services[container.name]
    for path, content in cas.files(container.name).items():
        container.path(path).write_text(container.moved(content))
    container.start(service["command"], service["environment"], service["pwd"])


@pytest.mark.processes
def test_it_serves_with_the_sessions_keys_and_settings_and_again_after_a_restart(owner, machine):
    owner.folder.config.write_text(SETTINGS)
    cas = Cas(owner.render())
    containers = create(machine, cas)
    proxy = containers["proxy"]
    for container in containers.values():
        start(container, cas)
    for container in containers.values():
        container.wait_until_healthy()
    (ca := owner.path / "attested.pem").write_bytes(cas.public("server-ca"))
    port = proxy.ports["8443"]

    def identity(org, *roles):
        return Identity(org, "app", roles=frozenset(roles))

    acme = machine.caller(port, ca, owner.folder.issue_certificate(identity("acme", "publish"), 99))
    partner = machine.caller(port, ca, owner.folder.issue_token(identity("port", "subscribe"), 99))
    partner.subscribe([{"key": "lat", "op": "gt", "val": 50}])
    acme.publish(TRUCK)
    [event] = partner.stream().take(1)
    assert event["data"] == {"id": "truck-7", "lat": 51.05}
    problem(machine.caller(port, ca, None).http.post("/v1/subscriptions", json=[]), 401)
    assert "issue --csr" in problem(ask(acme), 403, "no_signing_key")["detail"]
    # The owner's CA signs clients. It cannot vouch for this server, nor this server for it.
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        machine.caller(port, owner.folder.ca, None).http.get("/healthz")

    assert "matchers: 2, PyPy" in proxy.output
    assert all("natively, not in an enclave" in each.output for each in containers.values())
    # Injected files last only as long as the process, so it must keep nothing beside them.
    [mount] = cas.mounts("proxy")
    written = {each for each in proxy.path("/run").rglob("*") if each.is_file()}
    assert written == set(map(proxy.path, cas.files("proxy")))
    assert (proxy.path(mount["path"]) / "log.sqlite").exists()

    proxy.stop()
    start(proxy, cas)
    proxy.wait_until_healthy()
    acme.publish({**TRUCK, "lat": 52})
    assert partner.stream(after=event["cursor"]).data(1) == [{"id": "truck-7", "lat": 52}]


@pytest.mark.processes
def test_a_worker_runs_from_its_own_session_and_goes_on_after_a_restart(owner, machine, broker):
    (definition := owner.path / "sums.toml").write_text(SUMS)
    flags = f"--url={broker.url}", f"--ca={broker.ca}", f"--cert={broker.issue('sums', 'acme')}"
    cas = Cas(owner.render(str(definition), *flags, "--memory=64", command="pipeline-session"))
    worker = create(machine, cas)["pipeline"]
    acme = broker.caller("app", "acme")
    acme.grant("own", group="org:acme")
    acme.subscribe([{"key": "total", "op": "exists", "val": True}])
    results = acme.stream()
    for minute in (1, 2):
        start(worker, cas)
        worker.wait_until_healthy()
        # The later two close the first one's window, and are themselves kept over the restart.
        acme.publish([{"at": f"2026-03-01T12:0{minute + i}:00Z", "kg": 10**i} for i in (0, 1, 1)])
        assert results.data(1)[0]["total"] == (1 if minute == 1 else 21)
        worker.stop()

    [mount] = cas.mounts("pipeline")
    state = worker.path(mount["path"])
    assert mount["update_policy"] == "rollback_protected"
    assert "key" not in {each.name for each in state.iterdir()}
    # The session holds the definition in other words, which the trail must take for the same.
    [key] = set(re.findall(r"audit key is (\w+)", worker.output))
    verified = run_command(
        "pipeline", "verify", definition, "--key", key, "--audit", state / "audit"
    )
    assert verified.returncode == 0, verified.stderr


@pytest.mark.processes
def test_an_owners_require_enclave_stops_every_role_here(owner, machine):
    owner.folder.config.write_text("require_enclave = true")
    cas = Cas(owner.render("--matchers=1"))
    for container in create(machine, cas).values():
        start(container, cas)
        assert container.process.wait(WAIT_S) == 1
        assert "not in an enclave" in container.output


def test_the_recipe_makes_the_programs_and_the_file_that_a_session_names(owner):
    recipe = (ROOT / "scone/convert.sh").read_text()
    example = ROOT / "pipelines/examples/top-k.toml"
    flags = str(example), "--url=https://proxy", f"--ca={owner.folder.ca}", "--token=t"
    sessions = owner.render(), owner.render(*flags, command="pipeline-session")
    for service in (each for text in sessions for each in Cas(text).services.values()):
        interpreter = service["command"][0].removeprefix("/usr/bin/").removesuffix("-scone")
        assert f"    {service['image_name']}) interpreter={interpreter} " in recipe
        assert f'"$signed:{service["fspf_path"]}"' in recipe
