import time
from unittest.mock import ANY

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.identity import authority
from pubsub_proxy.identity.certificates import (
    Signer,
    own_identity,
    read_certificate,
    sign_with_id,
    subject_of,
)
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.tickets import Tickets
from pubsub_proxy.identity.tokens import read_token, sign_token
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.identity import Identity
from support.enrolment import twin_certificate

NOW_S = time.time() // 1 + 0.25
WHO = Identity("Müller & Söhne", "truck 7", frozenset({"a,b", "c"}), frozenset({"publish"}))
CA = authority.new_authority("test", NOW_S)
SIGNERS = [Signer(CA.certificate, own_identity, is_own=True)]
KEY = authority.new_key()
CLAIMS = {"iss": "pubsub-sgx", "aud": "pubsub-sgx", "exp": NOW_S + 60, "org": "acme", "sub": "x"}


def certificate_for(subject):
    return authority.sign_client(CA, subject, NOW_S, 60).certificate.public_bytes(Encoding.DER)


def test_both_kinds_carry_the_identity_and_the_moment_of_issue():
    from_certificate = read_certificate(SIGNERS, certificate_for(subject_of(WHO)))
    from_token = read_token(KEY.public_key(), sign_token(KEY, WHO, NOW_S, 60).encode())
    times = NOW_S, NOW_S + 59.75, NOW_S - 300.25
    assert from_certificate == Credential(WHO, *times, ANY, True, issuer=SIGNERS[0].fingerprint)
    with pytest.raises(Unauthenticated, match="not valid yet"):
        from_certificate.check_current(NOW_S - 301)
    assert from_token == Credential(WHO, NOW_S, NOW_S + 60, NOW_S - 300, ANY)


def test_an_id_does_not_rest_on_the_signature():
    signed = authority.sign_client(CA, subject_of(WHO), NOW_S, 60).certificate
    forms = signed.public_bytes(Encoding.DER), twin_certificate(signed)
    assert forms[0] != forms[1]
    first, twin, other = (
        read_certificate(SIGNERS, der).id for der in (*forms, certificate_for(subject_of(WHO)))
    )
    assert first == twin != other


def test_only_the_brokers_ca_may_state_an_id():
    first = read_certificate(SIGNERS, certificate_for(subject_of(WHO)))
    der = sign_with_id(CA, WHO, first.id, KEY.public_key(), NOW_S + 30).public_bytes(Encoding.DER)
    renewed = read_certificate(SIGNERS, der)
    assert (renewed.id, renewed.expires_at_s) == (first.id, first.expires_at_s + 30)
    outside = read_certificate([Signer(CA.certificate, own_identity)], der)
    assert (outside.id == first.id, outside.is_renewable) == (False, False)


def test_a_token_of_an_earlier_release_has_no_start():
    token = jwt.encode({**CLAIMS, "iat": NOW_S}, KEY, "ES256").encode()
    assert read_token(KEY.public_key(), token).valid_from_s == 0


@pytest.mark.parametrize(
    "subject",
    ["CN=x", "O=a", "O=a,O=b,CN=x", "O=a,CN=x,CN=y", "O=a/b,CN=x", "O=a,CN=*", "O=a,CN=x,OU=org:b"],
)
def test_a_certificate_that_could_be_misread_is_refused(subject):
    with pytest.raises(Unauthenticated):
        read_certificate(SIGNERS, certificate_for(x509.Name.from_rfc4514_string(subject)))


@pytest.mark.parametrize(
    "change",
    [
        {"iss": "other"},
        {"aud": "other"},
        {"aud": None},
        {"exp": None},
        {"exp": "never"},
        {"nbf": "soon"},
        {"org": ""},
        {"org": "a/b"},
        {"groups": "admins"},
        {"groups": ["*"]},
        {"roles": "grant"},
    ],
)
def test_a_token_that_could_be_misread_is_refused(change):
    assert read_token(KEY.public_key(), jwt.encode(CLAIMS, KEY, "ES256").encode())
    claims = {name: value for name, value in {**CLAIMS, **change}.items() if value is not None}
    with pytest.raises(Unauthenticated):
        read_token(KEY.public_key(), jwt.encode(claims, KEY, "ES256").encode())


@pytest.mark.parametrize(
    ("key", "algorithm"), [(None, "none"), ("k" * 32, "HS256"), (authority.new_key(), "ES256")]
)
def test_a_token_needs_our_signature(key, algorithm):
    with pytest.raises(Unauthenticated):
        read_token(KEY.public_key(), jwt.encode(CLAIMS, key, algorithm).encode())


def test_a_ticket_is_good_for_thirty_seconds_and_for_its_own_broker():
    tickets, credential = Tickets([bytes(32)]), Credential(WHO, 1, 5000)
    ticket = tickets.issue(credential, now_s=100)
    assert tickets.read(ticket, now_s=130) == credential
    with pytest.raises(Unauthenticated, match="30 s"):
        tickets.read(ticket, now_s=130.1)
    with pytest.raises(Unauthenticated):
        Tickets([bytes([1] * 32)]).read(ticket, now_s=100)
