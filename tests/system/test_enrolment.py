"""Invitations, renewals and the revocation of single credentials, on a running broker."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.identity import authority
from pubsub_proxy.identity.credential_ids import make_id
from pubsub_proxy.identity.invitations import Invitation
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity
from support.broker import Broker, problem, refused_stream, wait_until
from support.companies import new_rsa_key
from support.enrolment import PATH, ask, csr_of, enrol, id_of, invite, twin_token

DAY_S = 86400


@pytest.fixture
def nobody(common):
    return common.caller_with(None)


@pytest.fixture
def desk(orgs):
    return orgs("desk", "acme", ["ops"])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = "credentials", "audit-renewals", "audit-entries"
    flags = [word for name in limits for word in (f"--max-{name}", "2")]
    flags += "--max-revocations", "4", "--max-enrolments-per-min", "5"
    with Broker(tmp_path_factory.mktemp("small"), *flags) as running:
        yield running


def whoami(caller):
    return caller.http.get("/v1/whoami")


def listed(admin):
    return admin.ok("GET", PATH)["items"]


def trail(admin):
    return admin.ok("GET", "/v1/audit", params={"all": "true"})["items"]


def owners_code(broker, org, age_s=0):
    invitation = Invitation(Identity(org, "app"), DAY_S, time.time() - age_s, DAY_S)
    return Folder(broker.dir).invite(invitation, Settings(), None)


def certificate_of(enrolled):
    return x509.load_pem_x509_certificate(enrolled.answer["certificate"].encode())


def test_a_joiner_gets_what_the_invitation_says_and_nothing_that_its_csr_does(orgs, desk, nobody):
    terms = {"name": "truck", "groups": ["ops"], "roles": ["subscribe"], "valid_for_s": 3600}
    invited = desk.ok("POST", "/v1/invitations", terms)
    truck = enrol(nobody, invited["code"])
    rights = {"name": "truck", "groups": ["ops"], "roles": ["subscribe"]}
    expected = {"org": orgs.name("acme"), **rights, "credential": invited["credential"]}
    assert whoami(truck).json() == expected
    assert truck.answer["ca"] == nobody.broker.ca.read_text()
    desk.grant("p", group="ops")
    truck.subscribe()
    stream = truck.stream()
    desk.publish({"n": 1})
    assert stream.data(1) == [{"n": 1}]

    [item] = listed(desk)
    known = {"id": invited["credential"], **rights, "invited_by": "desk", "revoked": None}
    assert item.items() >= (known | {"renewed": None, "expires": truck.answer["expires"]}).items()
    assert listed(orgs("desk", "rival")) == []


def test_a_code_works_for_one_key_only_which_may_repeat_its_request(common, desk, nobody):
    code, keys = invite(desk, "truck"), [authority.new_key() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda key: ask(common.caller_with(None), code, key), keys))
    [winner] = [n for n, answer in enumerate(answers) if answer.is_success]
    first = answers.pop(winner).json()
    assert all("been used" in problem(a, 401, "invalid_invitation")["detail"] for a in answers)
    again = enrol(nobody, code, keys[winner])
    assert (id_of(again), again.answer["expires"]) == (first["id"], first["expires"])
    assert [each["action"] for each in trail(desk)] == ["invitation.create", "credential.issue"]
    desk.ok("DELETE", f"{PATH}/{first['id']}")
    problem(ask(nobody, code, keys[winner]), 401, "revoked")


def test_an_inviter_gives_nothing_that_it_lacks(orgs):
    desk = orgs("desk", "acme", ["ops"], ["admin", "grant", "subscribe"])
    for field, value in [("org", "rival"), ("roles", ["operator"]), ("groups", ["ops", "board"])]:
        terms = {"name": "x", "roles": ["subscribe"], field: value}
        refusal = problem(desk.http.post("/v1/invitations", json=terms), 403, "not_yours")
        assert refusal["field"] == field
    by_default = problem(desk.http.post("/v1/invitations", json={"name": "x"}), 403, "not_yours")
    assert "publish" in by_default["detail"]
    assert trail(desk) == []


def test_a_token_cannot_make_its_right_to_invite_outlast_it(orgs, desk):
    token, both = orgs("temp", "acme", token=True, valid_for_s=600), ["admin", "grant"]
    latest_end_s = time.time() + 600
    answer = token.http.post("/v1/invitations", json={"name": "temp", "roles": both})
    assert problem(answer, 403, "not_yours")["field"] == "roles"
    ends_s = [
        datetime.fromisoformat(maker.ok("POST", "/v1/invitations", terms)["expires"]).timestamp()
        for maker, terms in [(token, {"name": "x"}), (desk, {"name": "x", "roles": both})]
    ]
    assert ends_s[0] <= latest_end_s < ends_s[1] - 6 * DAY_S


@pytest.mark.parametrize(
    "terms",
    [
        {"name": "a/b"},
        {"name": "x" * 65},
        {"roles": ["root"]},
        {"groups": "ops"},
        {"valid_for_s": 0},
        {"valid_for_s": True},
        {"expires_in_s": 31 * DAY_S},
        {"lifetime": 1},
    ],
)
def test_a_bad_invitation_names_its_field(desk, terms):
    refusal = problem(desk.http.post("/v1/invitations", json={"name": "x", **terms}), 400)
    assert [refusal["field"]] == list(terms)


def test_no_code_is_made_that_would_be_too_large_to_use(orgs):
    groups = [f"{n}".ljust(250, "g") for n in range(100)]
    desk = orgs("desk", "acme", groups, token=True)
    refusal = problem(desk.http.post("/v1/invitations", json={"name": "x", "groups": groups}), 400)
    assert "max_csr_bytes" in refusal["detail"]


def test_a_code_that_is_altered_foreign_or_out_of_date_is_refused(orgs, common, nobody, tmp_path):
    org, other = orgs.name("acme"), Broker(tmp_path)
    Folder(other.dir).fill()
    code, ours = owners_code(common, org), owners_code(common, "ops").split(".")
    version, ca, content, mac = code.split(".")
    for bad in (
        ".".join([version, ca, ours[2], mac]),
        ".".join([version, "", content, mac]),
        code[:-1],
        "é.",
        owners_code(other, org),
        owners_code(common, org, age_s=DAY_S),
        owners_code(common, org, age_s=-DAY_S),
    ):
        refusal = problem(ask(nobody, bad), 401, "invalid_invitation")
        assert content not in refusal["detail"]
    enrol(nobody, f" {code[:70]}\r\n{code[70:]}\n")


def test_a_code_dies_with_its_maker_its_name_or_its_own_id(orgs, desk, nobody):
    revoked, blocked = orgs("ann", "acme"), orgs("bob", "acme", token=True)
    of_revoked, of_blocked = invite(revoked, "x"), invite(blocked, "x")
    for_blocked, spare = invite(desk, "bob"), invite(orgs("ann", "acme"), "x")
    withdrawn = desk.ok("POST", "/v1/invitations", {"name": "x"})
    desk.ok("DELETE", f"{PATH}/{id_of(revoked)}")
    desk.ok("DELETE", f"{PATH}/{withdrawn['credential']}")
    for method in ("PUT", "DELETE"):  # Lifting the block revives neither code.
        desk.ok(method, "/v1/blocks/bob")
        problem(ask(nobody, of_blocked), 401, "invalid_invitation")
        problem(ask(nobody, for_blocked), 401, "blocked")
    problem(ask(nobody, of_revoked), 401, "invalid_invitation")
    problem(ask(nobody, withdrawn["code"]), 401, "revoked")
    assert listed(desk) == []
    enrol(nobody, spare)


def test_the_usual_kinds_of_key_work(desk, nobody):
    p384, edwards = ec.generate_private_key(ec.SECP384R1()), ed25519.Ed25519PrivateKey.generate()
    for key in (p384, edwards, new_rsa_key()):
        assert whoami(enrol(nobody, invite(desk, "x"), key)).json()["name"] == "x"


def test_a_bad_csr_does_not_use_the_code_up(desk, nobody):
    code, good = invite(desk, "x"), csr_of(authority.new_key())
    odd = new_rsa_key(1024), rsa.generate_private_key(3, 2048)
    odd += (ec.generate_private_key(ec.SECP256K1()),)
    lines = good.splitlines()
    lines[-3] = lines[-3].swapcase()  # That line is within the signature.
    for csr in ("", "é", good[:200], "\n".join(lines), 7, *map(csr_of, odd)):
        answer = nobody.http.post(PATH, json={"csr": csr, "invitation": code})
        assert problem(answer, 400)["field"] == "csr"
    as_saved = "\ufeff" + good.replace("\n", " \r\n")
    nobody.ok("POST", PATH, {"csr": as_saved, "invitation": code})


def test_a_request_is_taken_at_its_limit_and_refused_past_it(desk, nobody):
    body = json.dumps({"csr": csr_of(authority.new_key()), "invitation": invite(desk, "x")})
    past = body.ljust(Settings.max_csr_bytes + 1).encode()
    for content in (past, gzip.compress(past), gzip.compress(bytes(2**24))):
        problem(nobody.http.post(PATH, content=content), 413)
    assert nobody.http.post(PATH, content=past[:-1]).status_code == 201


def test_renewals_keep_the_id_rights_and_term_and_one_revocation_ends_them_all(orgs, desk):
    first = orgs("truck", "acme", ["ops"], ["subscribe"], valid_for_s=7200)
    second = enrol(first)
    third, replacement = enrol(second), orgs("truck", "acme")
    assert whoami(first).json() == whoami(second).json() == whoami(third).json()
    for each in map(certificate_of, (second, third)):
        assert (each.not_valid_after_utc - each.not_valid_before_utc).total_seconds() == 7200 + 300
    [item] = listed(desk)
    assert (item["id"], item["expires"]) == (id_of(first), third.answer["expires"])

    streams = [each.stream() for each in (first, second, third)]
    desk.ok("DELETE", f"{PATH}/{item['id']}")
    assert [each.close_code() for each in streams] == [4401] * 3
    for each in (first, second, third):
        problem(ask(each), 401, "revoked")
    assert listed(desk)[0]["revoked"] == trail(desk)[-1]["time"]
    assert id_of(replacement) != item["id"]


def test_only_a_certificate_can_be_renewed(orgs, nobody):
    problem(ask(orgs("ann", "acme", token=True)), 403, "not_renewable")
    problem(ask(nobody), 401, "unauthenticated")


def test_a_renewal_does_not_outlive_a_block(orgs, desk):
    renewed = enrol(orgs("truck", "acme"))
    for method in ("PUT", "DELETE"):
        desk.ok(method, "/v1/blocks/truck")
        problem(ask(renewed), 401, "blocked")


@pytest.mark.parametrize("token", [False, True])
def test_a_revocation_ends_streams_and_tickets_of_that_credential_alone(orgs, desk, nobody, token):
    stolen, other = (orgs("app", "acme", token=token) for _ in "12")
    desk.grant("p", group=f"org:{orgs.name('acme')}")
    stolen.subscribe()
    ticket, stolen_id = stolen.ok("POST", "/v1/tickets")["ticket"], id_of(stolen)
    ended, kept = [stolen.stream(), nobody.stream(ticket=ticket)], other.stream()
    for _ in "12":
        assert desk.http.delete(f"{PATH}/{stolen_id}").status_code == 204
    desk.publish({"n": 1})
    assert [(each.close_code(), each.unread) for each in ended] == [(4401, [])] * 2
    assert kept.data(1) == [{"n": 1}]
    refused_stream(nobody, 401, ticket=ticket)
    problem(stolen.http.post("/v1/events", json={}), 401, "revoked")
    assert [each["action"] for each in trail(desk)] == ["policy.put", "credential.revoke"]


def test_another_signature_does_not_free_a_revoked_token(orgs, common, desk):
    token = common.issue("app", orgs.name("acme"), token=True)
    twin = common.caller_with(twin_token(token))
    assert whoami(twin).is_success
    desk.ok("DELETE", f"{PATH}/{id_of(common.caller_with(token))}")
    problem(whoami(twin), 401, "revoked")


def test_an_id_that_is_mistyped_or_another_orgs_is_not_found(orgs, desk):
    own, foreign = id_of(desk), id_of(rival := orgs("desk", "rival"))
    for each in (foreign, f"{int(own[0], 16) ^ 1:x}{own[1:]}", own[:-1], own.upper(), "unknown"):
        problem(desk.http.delete(f"{PATH}/{each}"), 404)
    assert whoami(rival).is_success


def test_the_trail_has_everything_in_order_but_only_if_asked(orgs, desk, nobody):
    truck = enrol(nobody, code := invite(desk, "truck", roles=["publish"]))
    for _ in "12":
        desk.publish({}, params={"to": f"org:{time.time_ns()}"})
        enrol(truck)
    desk.ok("DELETE", f"{PATH}/{truck.answer['id']}")
    entries = trail(desk)
    assert [(each["number"], each["by"], each["action"]) for each in entries] == [
        (1, "desk", "invitation.create"),
        (2, "truck", "credential.issue"),
        *[(None, "desk", "publish.to"), (None, "truck", "credential.renew")] * 2,
        (3, "desk", "credential.revoke"),
    ]
    assert entries[0]["credential"] == {"name": "truck", "groups": [], "roles": ["publish"]}
    assert {each["target"] for each in entries if each["action"] != "publish.to"} == {
        truck.answer["id"]
    }
    assert code.rpartition(".")[2] not in json.dumps(entries) + nobody.broker.output
    assert desk.ok("GET", "/v1/audit")["items"] == trail(orgs("desk", "rival")) == []


def test_renewals_cannot_push_a_policy_out_of_the_trail(small):
    desk = small.caller("desk", "renewing")
    desk.grant("p", group="ops")
    for _ in range(5):
        enrol(desk)
    assert [each["action"] for each in trail(desk)] == ["policy.put", *["credential.renew"] * 2]


def test_one_code_can_be_tried_only_so_often(small):
    nobody, code, key = small.caller_with(None), owners_code(small, "eager"), authority.new_key()
    wait_until(lambda: ask(nobody, code, key).status_code == 429)
    enrol(nobody, owners_code(small, "eager"))


def test_one_credential_can_be_renewed_only_so_often(small):
    eager = enrol(small.caller("app", "restless", roles=[]))
    wait_until(lambda: ask(eager).json().get("code") == "over_rate")
    enrol(small.caller("app", "restless"))


def test_revoked_credentials_make_room_but_their_number_is_bounded_too(small):
    desk, nobody = small.caller("desk", "churning"), small.caller_with(None)
    for _ in range(2 + 4):
        desk.ok("DELETE", f"{PATH}/{id_of(enrol(nobody, invite(desk, 'x')))}")
    problem(ask(nobody, invite(desk, "x")), 429, "over_quota")
    quotas = desk.ok("GET", "/v1/usage")["quotas"]
    assert quotas["max_credentials"]["used"] == quotas["max_revocations"]["used"] == 0


def test_a_thief_and_those_it_invites_cannot_use_up_the_room_for_revocations(small):
    thief, nobody = small.caller("desk", "robbed"), small.caller_with(None)
    accomplice = enrol(nobody, invite(thief, "desk", roles=["admin"]))
    made_up = (make_id("robbed", bytes([n]), 2**39) for n in range(6))
    for revoker, statuses in [(thief, [204, 204, 429]), (accomplice, [429])]:
        answers = [revoker.http.delete(f"{PATH}/{next(made_up)}") for _ in statuses]
        assert [each.status_code for each in answers] == statuses
    desk = small.caller("desk", "robbed")
    desk.ok("DELETE", f"{PATH}/{id_of(thief)}")
    problem(desk.http.delete(f"{PATH}/{next(made_up)}"), 429, "over_quota")
    desk.ok("DELETE", f"{PATH}/{id_of(accomplice)}")  # It is listed, and so needs no room.
    for each in (thief, accomplice):
        problem(whoami(each), 401, "revoked")


def test_an_org_has_only_so_many_credentials_and_can_still_renew_them(small):
    nobody = small.caller_with(None)
    joined = [enrol(nobody, owners_code(small, "many")) for _ in "12"]
    for answer in (ask(nobody, owners_code(small, "many")), ask(small.caller("x", "many"))):
        assert "max_credentials" in problem(answer, 429, "over_quota")["detail"]
    enrol(joined[0])
    enrol(nobody, owners_code(small, "few"))


def test_a_full_table_forgets_only_revocations_that_are_no_longer_needed(small):
    desk, now_s = small.caller("desk", "revoking"), time.time()
    long_over = make_id("revoking", b"a", now_s - 40 * DAY_S)
    may_be_renewed = make_id("revoking", b"b", now_s - 40 * DAY_S, term_s=DAY_S)
    may_have_invited = make_id("revoking", b"c", now_s - 20 * DAY_S)
    for each in (long_over, may_be_renewed, may_have_invited):
        desk.ok("DELETE", f"{PATH}/{each}")
    refusal = problem(desk.http.delete(f"{PATH}/{long_over}"), 429, "over_quota")
    assert "block" in refusal["detail"]
    desk.ok("DELETE", f"{PATH}/{may_be_renewed}")


def test_used_codes_and_revocations_last_across_a_kill_and_a_checkpoint(tmp_path):
    with Broker(tmp_path, "--checkpoint-bytes", "1") as broker:
        desk, nobody = broker.caller("desk", "acme"), broker.caller_with(None)
        operator = broker.caller("me", "ops", roles=["operator"])
        kept, stolen = enrol(nobody, code := invite(desk, "a")), enrol(nobody, invite(desk, "b"))
        unused = invite(desk, "c")
        enrol(kept)
        desk.ok("DELETE", f"{PATH}/{id_of(stolen)}")
        before = listed(desk), trail(desk)
        desk.publish([{"bulk": "x" * 400_000}] * 4)
        wait_until(lambda: operator.ok("GET", "/v1/log/checkpoint")["items"])
        broker.kill()
        broker.start()
        assert (listed(desk), trail(desk)) == before
        problem(whoami(stolen), 401, "revoked")
        problem(ask(nobody, code), 401, "invalid_invitation")
        enrol(nobody, unused)
