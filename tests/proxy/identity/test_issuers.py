"""Issuers' settings, tokens and keys, without a broker."""

import asyncio
import base64
import socket
import time
from contextlib import asynccontextmanager

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.identity import authority, issuer_keys
from pubsub_proxy.identity.issuer_keys import IssuerKeys
from pubsub_proxy.identity.issuer_tokens import (
    UnknownKey,
    claimed_issuer,
    read_issuer_token,
    usable_keys,
)
from pubsub_proxy.identity.issuers import parse_issuers
from pubsub_schemas.errors import InvalidSetting, Unauthenticated, Unavailable
from pubsub_schemas.identity import Identity
from support.companies import DISCOVERY, KEY_SET, Issuer, jwk, new_rsa_key, pem

OTHER_KEY = new_rsa_key()
EMAIL = "ann@acme.example"


@pytest.fixture(scope="module")
def sso(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("sso")) as running:
        yield running


@pytest.fixture
def own_sso(tmp_path, monkeypatch):
    monkeypatch.setattr(issuer_keys, "PAUSE_S", 0)
    with Issuer(tmp_path) as running:
        yield running


def parsed(entry, **settings):
    entry = {name: value for name, value in entry.items() if value is not None}
    return parse_issuers(Settings(issuers=(entry,), **settings))[0]


def read(sso, token, listed=None, **settings):
    issuer = parsed(sso.entry(**settings))
    listed = listed or [jwk(key, kid=kid) for kid, key in sso.keys.items()]
    credential = read_issuer_token(issuer, usable_keys(listed, issuer.algorithms), token.encode())
    credential.check_current(time.time())
    return credential.identity


def test_keycloaks_claims_need_no_mapping(sso):
    token = sso.token("f:7:ann", ["subscribe", "operator"], groups=["/ops", "/ops/night", "a%2Fb"])
    groups = frozenset({"ops", "ops%2Fnight", "a%252Fb"})
    expected = Identity("acme", "f%3A7%3Aann", groups, frozenset({"subscribe"}))
    assert read(sso, token, roles=["subscribe", "publish", "admin"]) == expected


def test_a_mapping_names_the_claims_and_the_values_that_count(sso):
    claims = {"https://acme.example/teams": ["a", "", "b\n"], "preferred_username": "ann"}
    identity = read(
        sso,
        sso.token("0b1c", **claims),
        name_from="preferred_username",
        groups_from=r"https://acme\.example/teams",
        roles_from="realm_access.roles",
        roles={"subscribe": ["*"], "grant": ["admin"], "publish": ["trucks"]},
    )
    assert identity == Identity("acme", "ann", frozenset("a"), frozenset({"subscribe", "grant"}))


@pytest.mark.parametrize(
    ("allowed", "groups"),
    [
        ([], set()),
        ({}, set()),
        (["ops", "other"], {"ops"}),
        (["ops%2Fnight", "a%2Fb"], {"ops%2Fnight"}),
        ({"night": ["/ops/night"], "day": ["/ops/day"]}, {"night"}),
        ({"staff": ["ops"], "odd": ["a%2Fb"], "even": ["a/b"]}, {"staff", "odd"}),
        ({"customers": ["*"]}, {"customers"}),
    ],
)
def test_a_token_gets_only_the_groups_that_its_entry_allows(sso, allowed, groups):
    token = sso.token(groups=["/ops", "/ops/night", "a%2Fb", "premium", "*"])
    assert read(sso, token, groups=allowed).groups == groups


@pytest.mark.parametrize(
    ("claim", "org"),
    [
        ("acme", "acme"),
        (["shop"], "shop"),
        ({"shop": {"id": "42"}}, "shop"),
        (["rival", "acme"], "acme"),
        (["acme", "shop"], None),
        ("rival", None),
        ("*", None),
        ([], None),
        (True, None),
        (None, None),
    ],
)
def test_a_token_gets_one_of_its_issuers_orgs_or_none(sso, claim, org):
    token, settings = sso.token(organization=claim), {"org_from": "organization"}
    if org is not None:
        assert read(sso, token, orgs=["acme", "shop"], **settings).org == org
    else:
        with pytest.raises(Unauthenticated, match="orgs that its issuer is trusted for"):
            read(sso, token, orgs=["acme", "shop"], **settings)


@pytest.mark.parametrize("settings", [{"org_from": "organization"}, {"orgs": {"acme": ["ACME"]}}])
def test_a_lone_org_is_not_implied_once_the_settings_ask_for_a_claim(sso, settings):
    with pytest.raises(Unauthenticated, match="names none"):
        read(sso, sso.token(), **settings)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"aud": "account"}, "not for this broker"),
        ({"aud": None}, "not for this broker"),
        ({"exp": None}, "never ends"),
        ({"exp": 1}, "expired"),
        ({"exp": float("nan")}, "not a time"),
        ({"exp": float("inf")}, "not a time"),
        ({"exp": "9999999999"}, "not a time"),
        ({"nbf": 2**35}, "not valid yet"),
        ({"iat": 2**35}, "not valid yet"),
        ({"iss": "https://127.0.0.1/other"}, "malformed"),
        ({"sub": None}, "one usable name"),
        ({"sub": "x" * 256}, "one usable name"),
        ({"org": "rival"}, "names none"),
        ({"typ": "ID"}, "not an access token"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
        ({"key": OTHER_KEY}, "signature is wrong"),
        ({"header": {"alg": "none"}}, "algorithm is not allowed"),
        ({"header": {"alg": "PS256"}}, "algorithm is not allowed"),
        ({"header": {"alg": "HS256"}, "key": "k" * 32}, "algorithm is not allowed"),
        ({"header": {"crit": ["x"], "x": 1}}, "malformed"),
    ],
)
def test_a_token_is_refused(sso, change, words):
    with pytest.raises(Unauthenticated, match=words):
        read(sso, sso.token(**change))


def test_an_issuers_clock_may_be_a_little_ahead(sso):
    ahead_s = int(time.time()) + 30
    assert read(sso, sso.token(iat=ahead_s, nbf=ahead_s)).name == "ann"


@pytest.mark.parametrize("claim", ["email_verified", "xms_edov"])
@pytest.mark.parametrize("value", [True, "true", "True", "1"])
def test_an_email_that_its_issuer_confirms_is_a_name(sso, claim, value):
    assert read(sso, sso.token(email=EMAIL, **{claim: value}), name_from="email").name == EMAIL


@pytest.mark.parametrize("assume_verified", [False, True])
@pytest.mark.parametrize(
    "claims",
    [
        *({"email_verified": value} for value in (False, "false", "", 0, [True], "yes")),
        {"xms_edov": False},
        {"xms_edov": "0"},
        {"email_verified": True, "xms_edov": False},
    ],
    ids=str,
)
def test_an_email_that_its_issuer_doubts_is_never_a_name(sso, claims, assume_verified):
    token = sso.token(email=EMAIL, **claims)
    with pytest.raises(Unauthenticated, match="email is not verified"):
        read(sso, token, name_from="email", assume_verified=assume_verified)


@pytest.mark.parametrize("claim", ["email", "phone_number"])
@pytest.mark.parametrize("field", ["org_from", "name_from", "groups_from", "roles_from"])
def test_an_unconfirmed_address_decides_nothing_unless_the_entry_allows_it(sso, claim, field):
    token, settings = sso.token(**{claim: "acme"}), {field: claim}
    with pytest.raises(Unauthenticated, match=f"send {claim}_verified.*`assume_verified`"):
        read(sso, token, **settings)
    confirmed = sso.token(**{claim: "acme", f"{claim}_verified": True})
    assert read(sso, token, **settings, assume_verified=True) == read(sso, confirmed, **settings)


def test_an_email_that_decides_nothing_needs_no_confirmation(sso):
    assert read(sso, sso.token(email=EMAIL, email_verified=False)).name == "ann"
    assert read(sso, sso.token(), groups_from="email").name == "ann"


@pytest.mark.parametrize("claim", ["scope", "scp"])
@pytest.mark.parametrize(
    ("scopes", "roles"),
    [
        ("publish subscribe", {"publish", "subscribe"}),
        (" openid  publish ", {"publish"}),
        (["publish", "subscribe"], {"publish", "subscribe"}),
        ("republish no\u00a0subscribe", set()),
        ("", set()),
    ],
)
def test_scopes_are_separated_by_spaces(sso, claim, scopes, roles):
    assert read(sso, sso.token(**{claim: scopes}), roles_from=claim).roles == roles


def test_scopes_can_give_the_org_and_groups(sso):
    settings = {"org_from": "scope", "groups_from": "scope"}
    identity = read(sso, sso.token(scope="acme ops"), orgs=["acme", "shop"], **settings)
    assert (identity.org, identity.groups) == ("acme", {"acme", "ops"})


def test_a_role_may_still_be_given_for_a_whole_scope_string(sso):
    token, roles = sso.token(scope="openid write"), {"publish": ["openid write"]}
    assert read(sso, token, roles_from="scope", roles=roles).roles == {"publish"}


def test_a_space_in_any_other_claim_is_part_of_the_value(sso):
    identity = read(sso, sso.token(roles=["may not publish"], groups="Night Shift"))
    assert (identity.roles, identity.groups) == (set(), {"Night Shift"})


@pytest.mark.parametrize("payload", [b"[" * 5000, b"[]", b'{"iss": []}', b"\xff"])
def test_a_payload_that_is_no_set_of_claims_names_no_issuer(payload):
    parts = (base64.urlsafe_b64encode(each).rstrip(b"=") for each in (b"{}", payload, b"x"))
    assert claimed_issuer(b".".join(parts)) is None


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        ("PS384", OTHER_KEY),
        ("ES256", authority.new_key()),
        ("ES512", ec.generate_private_key(ec.SECP521R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate()),
    ],
)
def test_other_algorithms_and_a_lone_key_with_no_id(sso, algorithm, key):
    token = sso.token(key=key, header={"alg": algorithm, "kid": None})
    assert read(sso, token, [jwk(key, algorithm)], algorithms=["RS256", algorithm]).name == "ann"


def test_a_token_with_no_key_id_notices_a_new_key(sso):
    with pytest.raises(UnknownKey):
        read(sso, sso.token(key=OTHER_KEY, header={"kid": None}))


def test_keys_that_are_not_for_verifying_are_left_out():
    good, secret = jwk(OTHER_KEY, kid="good"), jwt.algorithms.RSAAlgorithm.to_jwk(OTHER_KEY, True)
    changes = [{"use": "enc"}, {"alg": "RS512"}, {"key_ops": 1}, {"kid": []}, {"n": 5}, {"kty": {}}]
    listed = [
        *({**good, "kid": "bad", **change} for change in changes),
        {**good, "kid": "secret", "d": secret["d"]},
        jwk(new_rsa_key(1024), kid="short"),
        jwk(ec.generate_private_key(ec.SECP384R1()), "ES256", kid="curve"),
        {"kty": "oct", "k": "c2VjcmV0", "kid": "shared"},
        None,
        "text",
        good,
    ]
    assert set(usable_keys(listed, ("RS256", "ES256"))) == {("good", "RS256"), (None, "RS256")}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"audiance": "x"}, r"issuers\[0\].audiance: unknown field"),
        ({"audience": None}, "audience: this field is missing"),
        ({"audience": ""}, "audience: this is empty"),
        ({"url": "sso.acme.example"}, "not a URL"),
        ({"url": "https://a:b@sso.acme.example"}, "not a URL"),
        ({"url": "https://sso.acme.example:99999"}, "not a URL"),
        ({"url": "https://sso.acme.example?a"}, "has a query"),
        ({"url": "http://sso.acme.example"}, "use https"),
        ({"jwks_url": "ftp://localhost/keys"}, "use https"),
        ({"algorithms": ["HS256"]}, "not safe"),
        ({"algorithms": "RS256"}, "give a list"),
        ({"orgs": []}, "not a list or a table"),
        ({"orgs": ["*"]}, "orgs: a name holds"),
        ({"roles": ["root"]}, "unknown role"),
        ({"roles": {"publish": "*"}}, "not a list or a table"),
        ({"assume_verified": "false"}, "assume_verified: this is not a boolean"),
        ({"groups": ["*"]}, "groups: a name holds"),
        ({"groups": {"/ops": ["ops"]}}, "groups: a name holds"),
        ({"groups": "ops"}, "groups: this is not a list or a table"),
        ({"name_from": "a..b"}, "name_from: the path is invalid"),
        ({"ca": "missing.pem"}, "cannot read the file"),
        ({"ca": "-----BEGIN CERTIFICATE-----"}, "no readable certificate"),
    ],
)
def test_a_bad_entry_is_named(sso, change, words):
    with pytest.raises(InvalidSetting, match=words):
        parsed(sso.entry(**change))


def test_an_issuer_has_one_entry(sso):
    with pytest.raises(InvalidSetting, match=r"issuers\[1\].url: it is listed twice"):
        parse_issuers(Settings(issuers=(sso.entry(), sso.entry(orgs=["shop"]))))


@pytest.mark.parametrize("runtime", ["scone", "gramine"])
def test_in_an_enclave_the_host_cannot_choose_how_an_issuer_is_checked(
    sso, runtime, tmp_path, monkeypatch
):
    (hosts := tmp_path / "host.pem").write_text(pem(authority.new_authority("host", time.time())))
    for change, words in [
        ({"ca": str(hosts)}, "could swap a file"),
        ({"ca": None}, "the system's CAs"),
        ({"jwks_url": "http://127.0.0.1/keys"}, "use https"),
    ]:
        assert parsed(sso.entry(**change))
        with pytest.raises(InvalidSetting, match=words):
            parsed(sso.entry(**change), runtime=runtime)
    monkeypatch.setenv("SSL_CERT_FILE", str(hosts))
    monkeypatch.setenv("SSLKEYLOGFILE", str(tmp_path / "keys.log"))
    tls = parsed(sso.entry(), runtime=runtime).tls
    assert (tls.cert_store_stats()["x509"], tls.keylog_filename) == (1, None)


@asynccontextmanager
async def watched(sso, **settings):
    source = IssuerKeys(parsed(sso.entry(**settings)), lambda: None)
    watching = asyncio.create_task(source.watch())
    try:
        async with asyncio.timeout(30):
            yield source
    finally:
        watching.cancel()


def key_ids(source):
    return {key_id for key_id, _ in source.keys} - {None}


@pytest.mark.parametrize(
    ("path", "page", "words"),
    [
        (KEY_SET, (302, {"Location": "/moved"}, b""), "got status 302"),
        (KEY_SET, (200, {}, b"<html>"), "not a JSON object"),
        (KEY_SET, (200, {}, b" " * 300_000), "over 262144 bytes"),
        (KEY_SET, (200, {"Content-Length": 9}, b"{}"), "cannot be reached"),
        (KEY_SET, (200, {}, b'{"keys": [%b0]}' % (b"0," * 100)), "up to 100 keys"),
        (DISCOVERY, (200, {}, b'{"issuer": "other"}'), "names another issuer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_leaves_the_keys_as_they_were(own_sso, caplog, path, page, words):
    async def run():
        async with watched(own_sso) as source:
            await source.refresh()
            own_sso.pages[path] = page
            for _ in range(2):
                with pytest.raises(Unavailable):
                    await source.refresh()
            assert key_ids(source) == {own_sso.key_id}

    asyncio.run(run())
    assert caplog.text.count(words) == 1
    assert set(own_sso.requests) == {DISCOVERY, KEY_SET}


def test_discovery_leads_to_no_other_origin_unless_the_settings_do(own_sso, tmp_path, caplog):
    async def run(elsewhere):
        both, url = pem(own_sso.ca, elsewhere.ca), elsewhere.origin + KEY_SET
        own_sso.serve(DISCOVERY, {"issuer": own_sso.url, "jwks_uri": url})
        async with watched(own_sso, ca=both) as source:
            with pytest.raises(Unavailable):
                await source.refresh()
        assert (elsewhere.requests, "set `jwks_url`" in caplog.text) == ([], True)
        async with watched(own_sso, ca=both, jwks_url=url) as source:
            await source.refresh()
            assert key_ids(source) == {elsewhere.key_id}

    with Issuer(tmp_path) as elsewhere:
        asyncio.run(run(elsewhere))


@pytest.mark.parametrize("fault", ["another CA", "another name"])
def test_keys_come_only_from_a_server_that_the_ca_vouches_for(own_sso, sso, caplog, fault):
    other_name = {"url": own_sso.url.replace("127.0.0.1", "localhost")}

    async def run():
        settings = {"ca": pem(sso.ca)} if fault == "another CA" else other_name
        async with watched(own_sso, **settings) as source:
            with pytest.raises(Unavailable):
                await source.refresh()

    asyncio.run(run())
    assert (own_sso.requests, "check `ca`" in caplog.text) == ([], True)


def test_waiting_requests_share_one_fetch_and_are_bounded(own_sso):
    async def run():
        async with watched(own_sso) as source:
            await source.refresh()
            own_sso.requests.clear()
            crowd = (source.refresh() for _ in range(issuer_keys.WAITING_MAX + 3))
            return await asyncio.gather(*crowd, return_exceptions=True)

    assert [type(each) for each in asyncio.run(run()) if each] == [Unavailable] * 3
    assert own_sso.requests == [DISCOVERY, KEY_SET]


def test_a_withdrawn_key_is_dropped_without_a_token_prompting_a_fetch(own_sso, monkeypatch):
    monkeypatch.setattr(issuer_keys, "REFRESH_S", 0.2)

    async def run():
        async with watched(own_sso) as source:
            await source.refresh()
            own_sso.rotate(keep_old=False)
            while key_ids(source) != {own_sso.key_id}:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    asyncio.run(run())


def test_an_issuer_that_never_answers_is_given_up_on(own_sso, monkeypatch, caplog):
    monkeypatch.setattr(issuer_keys, "TIMEOUT_S", 1)

    async def run():
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"https://127.0.0.1:{silent.getsockname()[1]}"
            async with watched(own_sso, url=url) as source:
                with pytest.raises(Unavailable):
                    await source.refresh()

    asyncio.run(run())
    assert "no whole answer" in caplog.text
