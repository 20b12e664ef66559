"""The chart's pods, run as plain processes, with the Secret that the manual makes."""

import re
import shutil
from pathlib import Path

import pytest
from cryptography import x509

from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity
from support.broker import WAIT_S, run_command, wait_until
from support.containers import Machine
from support.manual import Shell, manual, script_of
from support.nats import USER, Nats
from support.pods import Pod, render
from support.witnesses import Witnesses

pytestmark = pytest.mark.processes

IMAGES = {"proxy": {"image": "proxy:1"}, "matcher": {"image": "matcher:1"}}
TRUCK = {"id": "truck-7", "lat": 51.05}


class Owner:
    """Follows docs/how-to/kubernetes.md, with a kubectl that only says what it was asked."""

    def __init__(self, home):
        home.mkdir()
        script = script_of(manual("kubernetes"))
        with Shell(home, 0) as shell:
            asked = " ".join(shell.run(f'kubectl() {{ echo "$@"; }}\n{script}'))
        files = re.findall(r"--from-file=(?:(\S+)=)?(\S+)", asked)
        self._files = {key or Path(path).name: home / path for key, path in files}
        self._secret_name = re.search(r"create secret generic (\S+)", asked)[1]
        self.folder = Folder(home / ".pubsub-sgx")
        self.secrets = {}
        self.replace_secret()

    def replace_secret(self):
        self.secrets[self._secret_name] = {k: path.read_bytes() for k, path in self._files.items()}

    def run(self, *arguments):
        done = run_command(*arguments, "--dir", self.folder.path)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def join(self, proxy):
        """Invites a partner, who answers through the proxy."""
        code = self.run("invite", "app", "--org=shop")
        url, out = f"https://localhost:{proxy.port('https')}", self.folder.path.parent / "app.pem"
        return run_command("join", code, "--url", url, "--out", out)

    def caller(self, machine, proxy):
        identity = Identity("acme", "app", frozenset(), frozenset({"publish", "subscribe"}))
        token = self.folder.issue_token(identity, 3600)
        return machine.caller(proxy.port("https"), self.folder.ca, token)


@pytest.fixture
def owner(tmp_path):
    return Owner(tmp_path / "owner")


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "node") as made:
        yield made


def install(machine, owner, values):
    objects = render({**IMAGES, **values})
    matcher = Pod(machine, objects["Deployment", "matcher"], owner.secrets)
    proxy = Pod(machine, objects["StatefulSet", "proxy"], owner.secrets)
    matcher.start().wait_for("livenessProbe")
    proxy.start().wait_for("readinessProbe")
    return proxy, matcher


def test_the_pipelines_pod_runs_the_definitions_of_a_config_map(machine, owner):
    given = {"image": "pipeline:1", "definitions": "stages", "secret": "kpi"}
    proxy, _ = install(machine, owner, {})
    app = owner.caller(machine, proxy)
    token = app.headers["Authorization"].removeprefix("Bearer ").encode()
    owner.secrets["kpi"] = {"token": token, "ca.pem": owner.folder.ca.read_bytes()}
    owner.secrets["stages"] = {"p.toml": b'name = "p"\nstep = [{ op = "select", fields = "id" }]'}
    workload = render({**IMAGES, "pipeline": given})["StatefulSet", "pipeline"]
    pod = Pod(machine, workload, owner.secrets).start()
    assert pod.passes("livenessProbe")
    app.subscribe()
    app.publish(TRUCK)
    assert app.stream().data(2)[1] == {"id": "truck-7", "pipeline": "p"}


def test_the_defaults_pass_an_event_and_keep_it_when_the_pod_is_replaced(machine, owner):
    proxy, matcher = install(machine, owner, {})
    app = owner.caller(machine, proxy)
    app.subscribe()
    app.publish(TRUCK)
    assert app.stream().data(1) == [TRUCK]
    assert (joined := owner.join(proxy)).returncode == 0, joined.stderr
    served = Folder(proxy.volume("folder")).current_server_certificate()
    names = served.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert "broker-proxy.shop.svc" in names.get_values_for_type(x509.DNSName)
    given = {each.name for each in matcher.volume("secret").glob("[!.]*")}
    assert given == {"link-trust.pem", "link-matcher.pem"}
    assert "WARNING" not in matcher.container.output, "a probe is no fault"

    owner.run("log", "rotate")
    owner.replace_secret()
    proxy.update_secrets()
    wait_until(lambda: "sealing with log key 2" in proxy.container.output)

    proxy.container.stop()
    proxy.start()
    assert app.stream().data(1) == [TRUCK]

    matcher.container.stop()
    assert not matcher.passes("livenessProbe")
    wait_until(lambda: not proxy.passes("readinessProbe"))
    proxy.wait_for("livenessProbe")


def test_a_witness_keeps_a_proxy_from_starting_on_an_empty_volume(machine, owner, tmp_path):
    witnesses = machine.enter_context(Witnesses(tmp_path, count=1))
    witnesses.enrol(owner.folder.path)
    settings = {"witnesses": [each.entry for each in witnesses], "witness_timeout_s": WAIT_S}
    proxy, _ = install(machine, owner, {"settings": settings})
    proxy.container.stop()
    shutil.rmtree(proxy.volume("data"))
    proxy.volume("data").mkdir()
    with pytest.raises(AssertionError, match="rolled back"):  # It has exited, with this output.
        proxy.start()


def test_on_nats_and_without_the_cas_key(machine, owner, tmp_path):
    own_certificate = owner.folder.renew_server_certificate(["localhost"])
    owner.secrets["files"] = {"server.pem": own_certificate.read_bytes()}
    del owner.secrets["pubsub-sgx-keys"]["ca-key.pem"]
    nats = machine.enter_context(Nats(tmp_path))
    owner.secrets["login"] = {"user": USER.encode(), "password": nats.password.encode()}
    values = {
        "nats": {"urls": [f"nats://127.0.0.1:{nats.nodes[0].port}"], "secret": "login"},
        "enrolment": False,
        "filesSecret": "files",
        "settings": {"server_cert": "/etc/pubsub-sgx/files/server.pem"},
    }
    proxy, _ = install(machine, owner, values)
    app = owner.caller(machine, proxy)
    app.subscribe()
    app.publish(TRUCK)
    assert app.stream().data(1) == [TRUCK]
    assert not list(proxy.volume("data").glob("log.sqlite*"))
    assert "no key to sign with" in owner.join(proxy).stderr
