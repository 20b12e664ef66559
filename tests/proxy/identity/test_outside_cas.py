"""The settings of outside CAs, and their mappings, without a broker."""

import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.identity.certificates import read_certificate
from pubsub_proxy.identity.mapping import may_state_any_group
from pubsub_proxy.identity.outside_cas import check_apart, parse_client_cas
from pubsub_schemas.errors import InvalidSetting, Unauthenticated
from pubsub_schemas.identity import Identity
from support.companies import certify, new_rsa_key, pem

CA = certify("CN=Acme Root", ca=True, key=new_rsa_key())


def entry(ca=CA, **more):
    return {
        "ca": ca if isinstance(ca, str) else pem(ca),
        "orgs": ["acme"],
        "roles": ["publish"],
        **more,
    }


def read(leaf, settings, **more):
    [outside] = parse_client_cas(Settings(client_cas=(settings,), **more))
    return read_certificate(outside.signers, leaf.certificate.public_bytes(Encoding.DER))


def test_with_no_mapping_it_reads_as_the_brokers_own_do():
    leaf = certify("CN=truck,OU=role:publish,OU=role:admin,OU=grant,O=acme", CA)
    expected = Identity("acme", "truck", frozenset({"grant"}), frozenset({"publish"}))
    assert read(leaf, entry(roles=["publish", "grant"])).identity == expected


def test_a_mapping_takes_a_companys_certificates_as_they_are():
    names = [x509.UniformResourceIdentifier("spiffe://acme/truck"), x509.DNSName("truck.example")]
    leaf = certify(r"CN=Truck 7,OU=Telematics,O=Acme\, Inc.", CA, names=names)
    settings = entry(
        orgs={"acme": ["Acme, Inc."], "shop": ["Shop GmbH"]},
        roles={"publish": ["Telematics"], "subscribe": ["*"], "grant": ["Legal"]},
        name_from="san.uri",
    )
    roles = frozenset({"publish", "subscribe"})
    expected = Identity("acme", "spiffe%3A%2F%2Facme%2Ftruck", frozenset({"Telematics"}), roles)
    assert read(leaf, settings).identity == expected


@pytest.mark.parametrize(
    ("allowed", "groups"),
    [([], set()), (["Sales"], {"Sales"}), ({"customers": ["*"], "vip": ["Board"]}, {"customers"})],
)
def test_a_certificate_gets_only_the_groups_that_its_entry_allows(allowed, groups):
    leaf = certify("CN=a,OU=premium,OU=vip,OU=Sales,OU=role:publish", CA)
    identity = read(leaf, entry(groups=allowed)).identity
    assert (identity.groups, identity.roles) == (groups, {"publish"})


@pytest.mark.parametrize("setting", ["client_cas", "issuers"])
def test_an_entry_without_groups_may_state_any_for_its_own_orgs(setting):
    def verdicts(*entries):
        settings = Settings(**{setting: entries})
        return [may_state_any_group(settings, org) for org in ("acme", "shop", None)]

    assert verdicts() == verdicts(entry(groups=[])) == [False, False, False]
    assert verdicts(entry(groups=["a"]), entry()) == [True, False, True]
    assert verdicts(entry(orgs={"shop": ["acme"]})) == [False, True, True]


@pytest.mark.parametrize("subject", ["CN=a,O=rival", "O=acme", "CN=a,CN=b,O=acme"])
def test_a_subject_that_does_not_map_is_refused(subject):
    with pytest.raises(Unauthenticated, match="_from` against it"):
        read(certify(subject, CA), entry())


def test_a_certificate_ends_when_its_ca_does():
    ended = certify("CN=Old", ca=True, age_s=100, for_s=-10)
    with pytest.raises(Unauthenticated, match="expired"):
        read(certify("CN=a", ended), entry(ended)).check_current(time.time())


def test_a_ca_that_was_renewed_with_its_key_outlasts_its_old_certificate():
    old = certify("CN=Acme Root", ca=True, key=CA.key, age_s=100, for_s=-10)
    read(certify("CN=a,O=acme", CA), entry(pem(old) + pem(CA))).check_current(time.time())


def test_a_renewed_ca_may_be_listed_before_it_starts():
    coming = certify("CN=Acme Root", ca=True, key=CA.key, age_s=-1000, for_s=9000)
    read(certify("CN=a,O=acme", CA), entry(pem(CA, coming))).check_current(time.time())


def test_a_ca_below_a_listed_one_is_no_identity_itself():
    with pytest.raises(Unauthenticated, match="a CA's own certificate"):
        read(certify("CN=Partner CA,O=acme", CA, ca=True), entry())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "der"])
def test_its_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "subject=Acme Root\r\n" + "".join(f"  {line}\r\n" for line in pem(CA).splitlines())
    der = CA.certificate.public_bytes(Encoding.DER)
    (tmp_path / "acme.cer").write_bytes(der if encoding == "der" else text.encode(encoding))
    assert read(certify("CN=a", CA), entry("acme.cer"), dir=tmp_path).identity.name == "a"


@pytest.mark.parametrize(
    ("settings", "more", "words"),
    [
        (entry(certify("CN=leaf", CA)), {}, "not marked as a CA's"),
        (entry(name_from="cn"), {}, "name_from: unknown attribute"),
        (entry(url="x"), {}, r"client_cas\[0\].url: unknown field"),
        (entry("acme.pem"), {"runtime": "gramine"}, "could swap a file"),
    ],
)
def test_a_bad_entry_is_named(settings, more, words):
    with pytest.raises(InvalidSetting, match=words):
        parse_client_cas(Settings(client_cas=(settings,), **more))


@pytest.mark.parametrize(
    ("twin", "words"),
    [
        (certify("CN=Another name", ca=True, key=CA.key), "the same key"),
        (certify("CN=ACME  root", ca=True, ids=False), "the same name"),
    ],
)
def test_a_ca_that_could_be_taken_for_another_stops_the_start(twin, words):
    first, second = parse_client_cas(Settings(client_cas=(entry(), entry(twin))))
    with pytest.raises(InvalidSetting, match=rf"\[1\].ca: .*{words} as one of client_cas\[0\]"):
        check_apart([], [first, second])
    with pytest.raises(InvalidSetting, match=f"{words} as one of the broker itself"):
        check_apart([CA.certificate], [second])
