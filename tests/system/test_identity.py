"""Outside issuers and CAs, on a running broker."""

import time
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
import tomli_w

from pubsub_proxy.identity.authority import Certified
from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, problem, refused_stream, run_command, wait_until
from support.companies import DISCOVERY, KEY_SET, Issuer, certify, jwk, new_rsa_key, pem, saved
from support.enrolment import ask, enrol, id_of, identity_in, invite

KINDS = "token", "certificate"
ROLES = {"publish": ["*"], "subscribe": ["*"]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    own = Folder(folder / "broker")
    own.fill()
    root = certify("CN=Root CA", ca=True)
    made = SimpleNamespace(
        folder=folder,
        own=Certified.from_pem(own.authority.read_bytes()),
        root=root,
        acme=certify("CN=Issuing CA", root, ca=True),
        carrier=certify("CN=Carrier CA", ca=True),
        shop=certify("CN=Issuing CA", ca=True, key=new_rsa_key()),
    )
    made.namesake = certify(made.own.certificate.subject, ca=True)
    (own.path / "acme.pem").write_text(pem(made.acme))
    with Issuer(folder) as made.sso, Issuer(folder) as made.shop_sso, Issuer(folder) as made.late:
        made.late.is_down = True
        settings = {
            "issuers": [made.sso.entry(), made.shop_sso.entry(orgs=["shop"]), made.late.entry()],
            "client_cas": [
                {"ca": "acme.pem", "orgs": ["acme"], "roles": ROLES},
                {"ca": pem(made.shop, made.namesake), "orgs": ["shop"], "roles": ROLES},
                {"ca": pem(made.carrier), "orgs": ["carrier"], "roles": ROLES, "groups": ["basic"]},
            ],
        }
        own.config.write_text(tomli_w.dumps(settings))
        with Broker(folder) as made.broker:
            yield made
        assert "/realms/" not in made.broker.output


def whoami(world, credential):
    return world.broker.caller_with(credential).http.get("/v1/whoami")


def presenting(world, *chain):
    return whoami(world, saved(world.folder, *chain))


def outsider(world, kind, name, for_s=300):
    """A caller of acme with a credential that the broker did not issue."""
    name = f"{name}-{kind}"
    if kind == "token":
        credential = world.sso.token(name, exp=time.time() + for_s, groups=["/ops"])
    else:
        credential = saved(world.folder, certify(f"CN={name},OU=ops", world.acme, for_s=for_s))
    made = world.broker.caller_with(credential)
    made.name = name
    return made


@pytest.fixture(params=KINDS)
def outside(request, world):
    return partial(outsider, world, request.param)


def test_policies_and_tickets_work_as_for_any_identity(world, outside):
    reader, desk = outside("reader"), world.broker.caller("desk", "acme")
    desk.grant("ops", group="ops", fields=["n"])
    reader.subscribe()
    ticket = reader.ok("POST", "/v1/tickets")["ticket"]
    streams = reader.stream(), world.broker.caller_with(None).stream(ticket=ticket)
    desk.publish({"n": 1, "price": 9})
    assert [stream.data(1) for stream in streams] == [[{"n": 1}]] * 2
    problem(reader.http.get("/v1/policies"), 403, "missing_role")


def test_a_partners_ca_cannot_put_it_into_a_group_that_its_entry_lacks(world):
    certificate = certify("CN=app,OU=basic,OU=premium", world.carrier)
    partner = world.broker.caller_with(saved(world.folder, certificate))
    desk = world.broker.caller("desk", "forwarder")
    desk.grant("basic", group="*/basic", fields=["eta"])
    desk.grant("premium", group="*/premium", fields=["eta", "price"])
    partner.subscribe()
    stream = partner.stream()
    desk.publish({"eta": 7, "price": 900})
    assert stream.data(1) == [{"eta": 7}]


def test_a_block_holds_and_its_lifting_admits_only_newer_credentials(world, outside):
    blocked, admin = outside("blocked"), world.broker.caller("admin", "acme")
    stream = blocked.stream()
    admin.ok("PUT", f"/v1/blocks/{blocked.name}")
    assert stream.close_code() == 4401
    problem(outside("blocked").http.get("/v1/whoami"), 401, "blocked")
    admin.ok("DELETE", f"/v1/blocks/{blocked.name}")
    refused_stream(blocked, 401, "blocked")
    wait_until(lambda: outside("blocked").http.get("/v1/whoami").is_success)


def test_one_credential_can_be_revoked_and_none_renewed(world, outside):
    stolen, other = outside("revoked"), outside("revoked")
    problem(ask(stolen), 403, "not_renewable")
    stream = stolen.stream()
    world.broker.caller("admin", "acme").ok("DELETE", f"/v1/credentials/{id_of(stolen)}")
    assert stream.close_code() == 4401
    refused_stream(stolen, 401, "revoked")
    other.stream()


def test_unused_codes_end_with_the_entry_of_their_maker(tmp_path):
    ca, roles = certify("CN=Their CA", ca=True), {"admin": ["*"], "grant": ["*"]}
    Folder((broker := Broker(tmp_path)).dir).fill()
    with Issuer(tmp_path) as sso:
        settings = {
            "issuers": [sso.entry(roles=roles)],
            "client_cas": [{"ca": pem(ca), "orgs": ["acme"], "roles": roles}],
        }
        Folder(broker.dir).config.write_text(tomli_w.dumps(settings))
        with broker:
            outside = sso.token("ann"), saved(tmp_path, certify("CN=bob", ca))
            makers = list(map(broker.caller_with, outside))
            for maker in makers:
                enrol(broker.caller_with(None), invite(maker, "early", roles=["admin"]))
            codes = [invite(maker, "late", roles=["admin"]) for maker in makers]
            kept = invite(broker.caller("desk", "acme"), "kept")
            broker.stop()
            Folder(broker.dir).config.write_text("")
            broker.start()
            for code in codes:
                answer = ask(broker.caller_with(None), code)
                assert "removed" in problem(answer, 401, "invalid_invitation")["detail"]
            enrol(broker.caller_with(None), kept)


def test_a_stream_ends_with_its_credential(world):
    callers, streams = [outsider(world, kind, "brief", for_s=4) for kind in KINDS], []
    for brief in callers:
        ticket = brief.ok("POST", "/v1/tickets")["ticket"]
        streams += brief.stream(), world.broker.caller_with(None).stream(ticket=ticket)
    assert [stream.close_code() for stream in streams] == [4401] * 4
    for brief in callers:
        problem(brief.http.get("/v1/whoami"), 401, "credential_expired")


def test_an_issuer_speaks_only_for_its_own_orgs_and_roles(world):
    sso, shop = world.sso, world.shop_sso
    token = shop.token("bob", ["subscribe", "operator", "admin"])
    expected = {"org": "shop", "name": "bob", "groups": [], "roles": ["subscribe"]}
    assert identity_in(whoami(world, token).json()) == expected
    for forged in (
        shop.token(org="acme"),
        shop.token(iss=sso.url, header={"kid": sso.key_id}),
        shop.token(iss=sso.url),
        shop.token(iss="pubsub-sgx", aud="pubsub-sgx", org="acme"),
    ):
        problem(whoami(world, forged), 401, "invalid_credential")


def test_keys_rotate_and_outlast_their_issuer(world):
    sso = world.shop_sso
    first = sso.token("first")
    assert whoami(world, first).is_success
    sso.rotate()
    assert [whoami(world, each).status_code for each in (sso.token(), first)] == [200, 200]
    sso.rotate(keep_old=False)
    assert [whoami(world, each).status_code for each in (sso.token(), first)] == [200, 401]

    sso.is_down = True
    unknown = whoami(world, sso.token(header={"kid": "new"}))
    problem(unknown, 503, "issuer_unavailable")
    assert "issuers[1]: keeping the keys in use" in world.broker.output
    assert whoami(world, sso.token("never seen before")).is_success
    sso.is_down = False


def test_an_issuer_that_was_down_at_the_start_counts_once_it_is_up(world):
    problem(whoami(world, world.late.token()), 503, "issuer_unavailable")
    world.late.is_down = False
    assert whoami(world, world.late.token()).is_success


def test_a_token_cannot_say_where_keys_are(world):
    sso, key = world.sso, new_rsa_key()
    sso.serve("/own-keys", {"keys": [jwk(key, kid="own")]})
    url = sso.origin + "/own-keys"
    header = {"kid": "own", "jku": url, "x5u": url, "jwk": jwk(key, kid="own")}
    for issuer in (sso.url, url, sso.url + "/../own-keys"):
        problem(whoami(world, sso.token(key=key, header=header, iss=issuer)), 401)
    assert set(sso.requests) == {DISCOVERY, KEY_SET}


def test_cas_of_one_name_are_told_apart(world):
    for ca, org in ((world.acme, "acme"), (world.shop, "shop"), (world.namesake, "shop")):
        answer = presenting(world, certify("CN=x,OU=role:operator", ca)).json()
        assert (answer["org"], answer["roles"]) == (org, ["publish", "subscribe"])
    problem(presenting(world, certify("CN=x,O=acme", world.shop)), 401)
    problem(presenting(world, certify("CN=x,O=acme", world.namesake)), 401)
    assert whoami(world, world.broker.issue("x", "rival")).json()["org"] == "rival"


def test_a_client_may_send_its_whole_chain(world):
    assert presenting(world, certify("CN=x", world.acme), world.acme, world.root).is_success


def test_no_intermediate_lets_a_ca_pass_as_another(world):
    for name in (world.own.certificate.subject, world.acme.certificate.subject, "CN=Unlisted"):
        between = certify(name, world.shop, ca=True)
        answer = presenting(world, certify("CN=x,O=acme,OU=role:admin", between), between)
        assert "is not listed" in problem(answer, 401)["detail"]


def test_a_listed_intermediate_gives_its_root_no_say(world):
    sibling = certify("CN=Sibling", world.root, ca=True)
    with pytest.raises(httpx.TransportError):
        presenting(world, certify("CN=x", sibling), sibling, world.root)


def test_the_brokers_own_ca_cannot_be_listed(tmp_path):
    listed = '[{"ca": "ca.pem", "orgs": ["acme"], "roles": ["publish"]}]'
    result = run_command("serve", "--dir", tmp_path, "--port", 0, "--client-cas", listed)
    assert (result.returncode, "same key as one of the broker" in result.stderr) == (1, True)
