"""`invite`, `join`, `renew`, `credential` and `issue --csr`."""

import os
import shlex
import shutil
import stat
import time
from pathlib import Path

import pytest
from cryptography import x509

from pubsub_proxy.identity import authority
from pubsub_proxy.identity.certificates import certificate_id
from pubsub_proxy.keys.folder import Folder
from pubsub_sgx import Client, UnavailableError
from support.broker import Broker, problem, wait_until
from support.companies import certify, saved
from support.enrolment import ask, csr_of, enrol, id_of
from support.in_process import run

pytestmark = pytest.mark.processes


def printed(result):
    assert result.status == 0, result.stderr
    return result.stdout.strip()


def owners_code(broker, org, *more):
    return printed(run("invite", "app", "--org", org, "--dir", broker.dir, *more))


def join(broker, code, out, *more, stdin=b""):
    """On a machine that has nothing of the broker's."""
    flags = "--url", broker.url, "--out", out, "--dir", out.parent / "none"
    return run("join", code, *flags, *more, stdin=stdin)


def whoami(broker, file):
    with Client(broker.url, ca=file.with_name("ca.pem"), cert=file) as client:
        return client.whoami()


def files_in(folder):
    return {each.name: stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()}


def test_a_partner_joins_renews_and_is_revoked(shared_broker, tenant, tmp_path):
    broker, out = shared_broker, tmp_path / "app.pem"
    code = owners_code(broker, tenant.org, "--group", "buyers", "--role", "subscribe")
    assert printed(join(broker, "-", out, stdin=f"\ufeff{code}\r\n".encode())) == str(out)
    assert files_in(tmp_path) == {"app.pem": 0o600, "ca.pem": 0o644}
    who, first = whoami(broker, out), out.read_text()
    assert (who["org"], who["groups"], who["roles"]) == (tenant.org, ["buyers"], ["subscribe"])
    assert "has been used" in join(broker, code, tmp_path / "again.pem").error

    renew = "renew", "--url", broker.url, "--ca", tmp_path / "ca.pem", "--cert", out
    assert printed(run(*renew)) == str(out)
    assert files_in(tmp_path) == {"app.pem": 0o600, "ca.pem": 0o644}
    assert whoami(broker, out) == who
    assert out.read_text().partition("PRIVATE")[2] != first.partition("PRIVATE")[2]

    [listed] = tenant.run("credential", "list").lines
    assert (
        listed["id"]
        == who["credential"]
        == printed(run("credential", "id", out, "--ca", broker.ca))
    )
    printed(tenant.run("credential", "revoke", listed["id"]))
    second = out.read_text()
    assert "revoked" in run(*renew).error
    assert out.read_text() == second


def test_an_admin_invites_through_the_broker_and_to_its_own_org_only(tenant, tmp_path):
    lines = printed(tenant.run("invite", "--names", "-", stdin=b"a\nb\n")).splitlines()
    codes = dict(line.split("\t") for line in lines)
    for name in "ab":
        printed(join(tenant.broker, codes[f"{tenant.org}/{name}"], tmp_path / name))
        assert whoami(tenant.broker, tmp_path / name)["name"] == name
    assert {each["invited_by"] for each in tenant.run("credential", "list").lines} == {"ann"}
    assert "own org" in tenant.run("invite", "x", "--org", "other").error
    assert "up to 30d" in tenant.run("invite", "x", "--expires-in", "31d").error


def test_a_join_whose_answer_is_lost_can_be_run_again(tenant, tmp_path, monkeypatch):
    broker, out = tenant.broker, tmp_path / "app.pem"
    code, request = owners_code(broker, tenant.org), Client.request_certificate

    def lose_answer(*arguments, **options):
        request(*arguments, **options)
        raise UnavailableError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Client, "request_certificate", lose_answer)
        assert "lost" in join(broker, code, out).error
    assert "damaged" in join(broker, code[:-1], out).error
    assert list(files_in(tmp_path).values()) == [0o600]
    printed(join(broker, code, out))
    assert whoami(broker, out)["org"] == tenant.org
    assert len(tenant.run("credential", "list").lines) == 1


def test_join_trusts_only_the_ca_in_the_code(shared_broker, tmp_path):
    elsewhere = Broker(tmp_path)
    code = owners_code(elsewhere, "acme")
    refusal = join(shared_broker, code, tmp_path / "app.pem", "--ca", shared_broker.ca).error
    assert "not trusted" in refusal


def test_a_mistake_costs_neither_the_code_nor_a_file(tenant, tmp_path):
    broker, code = tenant.broker, owners_code(tenant.broker, tenant.org)
    (tmp_path / "taken.pem").write_text("mine")
    (other := tmp_path / "other").mkdir()
    (other / "ca.pem").write_text("another broker's")
    (tmp_path / ".planted.pem.key").symlink_to("taken.pem")
    for words, given, out in [
        ("not a file of yours", code, "planted.pem"),
        ("exists already", code, "taken.pem"),
        ("CA's place", code, "ca.pem"),
        ("not this broker's CA", code, "other/app.pem"),
        ("cannot write", code, "missing/app.pem"),
        ("not a whole invitation", code[:300], "app.pem"),
        ("not a whole invitation", code[:20] + code[90:], "app.pem"),
    ]:
        assert words in join(broker, given, tmp_path / out).error
    assert sorted(each.read_text() for each in tmp_path.rglob("*.pem")) == [
        "another broker's",
        "mine",
    ]
    printed(join(broker, code, tmp_path / "app.pem"))


def test_the_owner_signs_a_request_offline(tenant, tmp_path):
    broker, key = tenant.broker, authority.new_key()
    issue = "issue", "app", "--org", tenant.org, "--dir", broker.dir, "--csr", "-"
    signed = Path(printed(run(*issue, stdin=csr_of(key).encode())))
    assert "PRIVATE" not in signed.read_text()
    (file := tmp_path / "app.pem").write_bytes(signed.read_bytes() + authority.key_pem(key))
    caller = broker.caller_with(file)
    assert caller.ok("GET", "/v1/whoami")["roles"] == ["publish", "subscribe"]
    assert id_of(enrol(caller)) == printed(run("credential", "id", signed))
    assert "--csr" in run(*issue, stdin=signed.read_bytes()).error
    assert run(*issue, "--token").status == 2


def test_only_the_brokers_ca_is_believed_about_an_id(tenant, tmp_path):
    broker = tenant.broker
    victim = enrol(broker.caller("victim", tenant.org))
    uri = x509.UniformResourceIdentifier(f"urn:pubsub-sgx:credential:{id_of(victim)}")
    outside = certify(f"CN=eve,O={tenant.org}", certify("CN=Their CA", ca=True), names=[uri])
    show = "credential", "id", "--dir"
    assert printed(run(*show, broker.dir, victim.file)) == id_of(victim)
    own_id = certificate_id(tenant.org, outside.certificate, may_state_it=False)
    assert printed(run(*show, broker.dir, saved(tmp_path, outside))) == own_id != id_of(victim)
    assert "--ca" in run(*show, tmp_path / "none", victim.file).error


def test_nothing_of_an_old_ca_leads_to_the_new_one_unless_the_owner_says_so(tmp_path):
    with Broker(tmp_path) as broker:
        before = owners_code(broker, "acme")
        old = broker.issue("app", "acme", roles=["admin", "grant"])
        for words in (["rotate", "--stage"], ["rotate"]):
            printed(run("ca", *words, "--dir", broker.dir))
        new_ca = x509.load_pem_x509_certificate(Folder(broker.dir).authority.read_bytes())
        caller, nobody = broker.caller_with(old), broker.caller_with(None)
        after, key = owners_code(broker, "acme"), authority.new_key()
        wait_until(lambda: ask(nobody, after, key).is_success)
        problem(ask(nobody, before), 401, "invalid_invitation")
        for answer in (ask(caller), caller.http.post("/v1/invitations", json={"name": "x"})):
            assert "renew_old_cas" in problem(answer, 403, "not_renewable")["detail"]
        enrol(broker.caller("new", "acme"))

        broker.stop()
        Folder(broker.dir).config.write_text("renew_old_cas = true")
        broker.start()
        renewed = enrol(caller := broker.caller_with(old))
        assert x509.load_pem_x509_certificate(renewed.file.read_bytes()).issuer == new_ca.subject
        assert id_of(renewed) == id_of(caller)


def test_enrolment_can_be_turned_off(tmp_path):
    with Broker(tmp_path, "--no-enrolment") as broker:
        desk, code = broker.caller("desk", "acme"), owners_code(broker, "acme")
        invited = desk.http.post("/v1/invitations", json={"name": "x"})
        for answer in (invited, ask(desk), ask(broker.caller_with(None), code)):
            assert "`enrolment` is off" in problem(answer, 403, "no_signing_key")["detail"]
        desk.ok("DELETE", f"/v1/credentials/{id_of(desk)}")


def test_with_a_server_certificate_of_ones_own_and_then_without_a_signing_key(tmp_path):
    ca, own = authority.new_authority("Their CA", time.time()), tmp_path / "own.pem"
    own.write_bytes(authority.sign_server(ca, ["localhost"], time.time(), 86400).pem())
    (trusted := tmp_path / "theirs.pem").write_bytes(ca.public_pem())
    (partner := tmp_path / "partner").mkdir()
    with Broker(tmp_path, "--server-cert", own) as broker:
        code = owners_code(broker, "acme", "--server-cert", own)
        assert "not trusted" in join(broker, code, partner / "a.pem").error
        printed(join(broker, code, partner / "a.pem", "--ca", trusted))
        assert list(files_in(partner)) == ["a.pem"]

        own.write_bytes(own.read_bytes() + ca.public_pem())
        wait_until(lambda: "serving a certificate" in broker.output)
        printed(join(broker, owners_code(broker, "acme", "--server-cert", own), partner / "b.pem"))
        assert (partner / "ca.pem").read_bytes() == ca.public_pem()

        code = owners_code(broker, "acme", "--server-cert", own)
        desk = "--url", broker.url, "--ca", trusted, "--cert"
        desk += (broker.issue("desk", "acme", roles=["admin", "grant"]),)
        shutil.move(Folder(broker.dir).authority, tmp_path)
        wait_until(lambda: run("renew", *desk).status)
        for result in (run("renew", *desk), run("invite", "x", *desk)):
            assert "issue --csr" in result.error
        assert "issue --csr" in join(broker, code, partner / "c.pem").error
        desk_id = printed(run("credential", "id", desk[-1], "--dir", broker.dir))
        printed(run("credential", "revoke", desk_id, *desk))


def test_join_says_how_to_use_the_certificate(shared_broker, tenant, tmp_path, monkeypatch):
    (folder := tmp_path / "my keys").mkdir()
    done = join(shared_broker, owners_code(shared_broker, tenant.org), folder / "app.pem")
    for variable in shlex.split(done.stderr.partition(": export ")[2]):
        monkeypatch.setenv(*variable.split("=", 1))
    assert os.environ["PUBSUB_SGX_URL"] == shared_broker.url
    [identity] = run("whoami", "--dir", tmp_path / "none").lines
    assert (identity["org"], identity["name"]) == (tenant.org, "app")
    assert identity["credential"] in done.stderr
