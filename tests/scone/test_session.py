"""What `pubsub-sgx enclave session` writes. No part of SCONE has seen it."""

import re
import stat
import tomllib

import jsonschema
import pytest
import tomli_w
import yaml

from pubsub_proxy.log.keys import LogKeys
from scone.cas import SCHEMA, Cas
from support.cases import ROOT

CONFIG = "/run/pubsub-sgx/config.toml"


def test_the_example_is_what_the_command_writes(owner):
    """If this fails over a secret's name or kind, see first what session.py says of those."""
    pem = r"(?s)-----BEGIN ([A-Z ]+)-----.*?-----END \1-----"
    rendered = re.sub(pem, r"(the owner's \1)", owner.render())
    assert (ROOT / "scone/session.example.yml").read_text().partition("\n\n")[2] == rendered


@pytest.mark.parametrize("count", [1, 3])
def test_each_matcher_is_a_service_with_a_pinned_enclave_and_files(owner, count):
    cas = Cas(owner.render(f"--matchers={count}"))
    matchers = [f"matcher-{i}" for i in range(count)]
    assert list(cas.services) == ["proxy", *matchers]
    for name, service in cas.services.items():
        assert service["attestation"] == {"mrenclave": [("1" if name == "proxy" else "2") * 64]}
        assert (service["fspf_key"], service["fspf_tag"]) == ("0" * 64, "0" * 30 + "e1")
        assert "@" not in repr(service), "that would admit an argument or variable of the host's"
    addresses = tomllib.loads(cas.files("proxy")[CONFIG])["matcher_addresses"]
    assert addresses == [f"{name}:9443" for name in matchers]


def test_production_tolerates_nothing_and_development_cannot_update_it(owner):
    production = Cas(owner.render()).session
    assert production["security"] == {
        "singleton_enclaves": True,
        "attestation": {"mode": "hardware"},
    }
    assert "ANY" not in repr(production["access_policy"])
    development = Cas(owner.render("--profile=development", name="a-debug")).session
    assert "debug-mode" in development["security"]["attestation"]["tolerate"]
    assert "-debug" in owner.run("--profile=development").stderr
    assert "-debug" in owner.run(name="a-debug").stderr


def test_each_role_gets_only_its_own_keys_and_nobody_a_cas_key(owner):
    cas = Cas(text := owner.render())
    assert cas.secrets_of("matcher-0") == {
        ("link-ca", "crt"),
        ("link-matcher", "crt"),
        ("link-matcher", "privatekey"),
    }
    private = {name for name, form in cas.secrets_of("proxy") if form not in ("crt", "chain")}
    assert private == {"server", "link-proxy", "log-id", "cursor-key", "log-key-1"}
    assert [name for name, each in cas.secrets.items() if each.get("export_public")] == [
        "server-ca"
    ]
    assert all(each["migrate"] for each in cas.secrets.values() if each["kind"] == "private-key")
    assert "PRIVATE KEY" not in text
    assert owner.folder.log_keys().sealing_keys[1].hex() not in text
    [path] = owner.folder.path.glob("session-*")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_sqlite_lies_on_a_rollback_protected_volume_and_nats_needs_none(owner):
    cas = Cas(owner.render())
    [mount] = cas.mounts("proxy")
    data_dir = tomllib.loads(cas.files("proxy")[CONFIG])["data_dir"]
    assert (mount["path"], mount["update_policy"]) == (data_dir, "rollback_protected")
    assert cas.mounts("matcher-0") == []

    owner.folder.config.write_text('log = "tls://nats:4222"\nlog_ca = "ca.pem"')
    cas = Cas(owner.render())
    files = cas.files("proxy")
    assert cas.mounts("proxy") == []
    assert files[tomllib.loads(files[CONFIG])["log_ca"]] == owner.folder.ca.read_text()


def test_rotating_the_owners_log_key_has_cas_make_another_and_keep_the_first(owner):
    owner.folder.change_log_keys(LogKeys.rotated)
    keys = LogKeys.from_json(Cas(owner.render()).files("proxy")["/run/pubsub-sgx/keys/log.key"])
    assert (list(keys.sealing_keys), keys.current_id) == ([1, 2], 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_owners_text_arrives_as_it_is_and_names_no_secret(owner, encoding):
    values = ["$$SCONE::log-key-1:hex$$", "\\$HOME ${X}", "a\n  b: '\"#", "ö\u2028\x85\ufeff😀 "]
    constraint = {"key": "$publisher", "op": "in", "val": values}
    policies = [{"org": "acme", "group": "*", "filter": [constraint]}]
    owner.folder.config.write_text(tomli_w.dumps({"policies": policies}), encoding)
    assert tomllib.loads(Cas(owner.render()).files("proxy")[CONFIG])["policies"] == policies


def test_only_the_brokers_settings_in_the_file_are_taken(owner, monkeypatch):
    monkeypatch.setenv("PUBSUB_SGX_ANONYMOUS", "true")
    owner.folder.config.write_text('token = "the-owners-own"\nretention_s = 60\nmatchers = 5')
    settings = tomllib.loads(Cas(owner.render()).files("proxy")[CONFIG])
    assert settings.keys() == {"retention_s", "host", "port", "data_dir", "matcher_addresses"}


@pytest.mark.parametrize(
    ("config", "flags", "words"),
    [
        ('server_cert = "ca.pem"', [], "nobody may know the server's key"),
        ("workers = 2", [], "must not fork"),
        ('matcher_mrenclave = ["00"]', [], "CAS attests the matchers"),
        ("replicas = 3", [], "fewer matchers"),
        ('server_names = ["$HOST"]', [], "a name is invalid"),
        ('matcher_addresses = ["a:1"]', ["--matchers=2"], "matcher_addresses lists 1"),
        ('log_creds = "config.toml" # $', [], "no dollar sign"),
        ('log_creds = "gone"', [], "gone: No such file"),
        ('[[policies]]\norg = "a"', [], "policies[0].group"),
        (
            '[[client_cas]]\nca = "ca.pem"\norgs = ["a"]\nroles = ["publish"]',
            [],
            "client_cas[0].ca",
        ),
        (None, [], "pubsub-sgx init"),
    ],
)
def test_settings_that_cannot_work_there_are_refused(owner, config, flags, words):
    if config is None:
        owner.folder.config.unlink()
    else:
        owner.folder.config.write_text(config)
    result = owner.run(*flags)
    assert (result.exit_code, list(owner.folder.path.glob("session-*"))) == (1, [])
    assert words in result.stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ca": ""}, "attest --save"),
        ({"token": ""}, "needs a credential"),
        ({"mrenclave": "0" * 64}, "pins a CA"),
        ({"shard": "@@1"}, "shard"),
        ({"file": ROOT / "scone/cas.toml"}, "unknown"),
    ],
)
def test_a_worker_that_could_not_start_gets_no_session(owner, monkeypatch, changes, words):
    given = {"url": "https://proxy:8443", "ca": owner.folder.ca, "token": "t", **changes}
    file = given.pop("file", ROOT / "pipelines/examples/delayed-flights-lua.toml")
    shard = given.pop("shard", "0/1")
    for name, value in given.items():
        monkeypatch.setenv(f"PUBSUB_SGX_{name.upper()}", str(value))
    result = owner.run(str(file), f"--shard={shard}", command="pipeline-session")
    assert (result.exit_code, list(owner.folder.path.glob("session-*"))) == (1, [])
    assert words in result.stderr


def test_a_name_in_a_namespace_comes_with_a_reminder_to_create_that(owner):
    assert "namespace acme/eu to exist first" in owner.run(name="acme/eu/broker").stderr
    assert owner.run(name="broker").stderr == ""


def test_a_bad_name_or_measurement_is_refused(owner):
    for name in ("../a", "a b", "", "a" * 129):
        assert "not a session's name" in owner.run(name=name).stderr
    good = (owner.path / "proxy").read_text()
    for text in ("", "1" * 64, good.replace("11", "", 1), good.replace('"', "")):
        (owner.path / "proxy").write_text(text)
        assert "a file that scone/convert.sh wrote" in owner.run().stderr


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('version: "0.3.10"', "version: 0.3"),
        ("singleton_enclaves", "singleton_enclave"),
        ('mode: "hardware"', 'ignore_advisories: "*"'),
        ('  - "CREATOR"', '  - "CREATOR"\n  - "ANY"'),
        (f'"{"1" * 64}"', "1" * 64),
        ("fspf_tag:", "# fspf_tag:"),
        ("pwd:", "# pwd:"),
        ('kind: "x509-ca"', 'kind: "x509-ca"\n  endpoint: "server"'),
        ('"rollback_protected"', '"protected"'),
    ],
)
def test_the_schema_catches_a_mistake(owner, right, wrong):
    session = yaml.safe_load(owner.render().replace(right, wrong, 1))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(session, SCHEMA)
