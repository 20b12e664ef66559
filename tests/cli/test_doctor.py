"""`pubsub-sgx doctor`."""

import time

import pytest
import tomli_w
from click.testing import CliRunner

from pubsub_cli.doctor import doctor
from pubsub_proxy.base.files import write_file
from pubsub_proxy.identity import authority
from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, run_command
from support.clock import DAY_S, YEAR_S, Clock
from support.companies import certify, pem

pytestmark = pytest.mark.processes

CURRENT = certify("CN=Shop CA", ca=True, for_s=YEAR_S)
ENDING = certify("CN=Shop CA", ca=True, for_s=9 * DAY_S)
ENDED = certify("CN=Shop CA", ca=True, age_s=YEAR_S, for_s=-DAY_S)
RENEWED = certify("CN=Shop CA", ca=True, for_s=YEAR_S, key=ENDED.key)
EARLY = certify("CN=Shop CA", ca=True, age_s=-YEAR_S, for_s=2 * YEAR_S)


@pytest.fixture
def folder(tmp_path):
    made = Folder(tmp_path / "broker")
    made.fill()
    return made


def examine(folder, **settings):
    """The exit status and the output, without the cost of a new process."""
    folder.config.write_text(tomli_w.dumps(settings))
    result = CliRunner().invoke(doctor, ["--dir", str(folder.path)], catch_exceptions=False)
    return result.exit_code, result.stdout


def client_ca(ca, **more):
    return {"ca": ca, "orgs": ["shop"], "roles": ["subscribe"], **more}


def issuer(ca, **more):
    return client_ca(ca, **{"url": "https://127.0.0.1/shop", "audience": "broker", **more})


def test_it_names_each_fault_and_its_fix(folder, tmp_path):
    healthy = run_command("doctor", "--dir", folder.path)
    assert (healthy.returncode, "FAULT" in healthy.stdout) == (0, False)
    assert "ok    Matchers run on" in healthy.stdout

    folder.log_key.chmod(0o644)
    (folder.keys / "token.key").write_text("")
    folder.ca.write_bytes(ENDED.public_pem())
    ending = authority.sign_server(ENDED, ["localhost"], time.time(), 9 * DAY_S)
    write_file(own := tmp_path / "own.pem", ending.pem())
    result = run_command("doctor", "--dir", folder.path, "--pypy", "/nowhere", "--server-cert", own)
    assert (result.returncode, result.stdout.count("FAULT")) == (1, 4)
    for words in (
        "Fix: give the path of pypy3",
        f"Fix: chmod 600 {folder.log_key}",
        "token.key: cannot read this key",
        "Fix: roll it over",
        f"note  {own} ends on",
    ):
        assert words in result.stdout


@pytest.mark.parametrize(
    ("file", "fix"),
    [
        ("ca.pem", "roll it over"),
        ("keys/server.pem", "start the proxy"),
        ("keys/link-matcher.pem", "run `pubsub-sgx ca new-link`"),
        ("identities/truck.pem", "issue each again"),
    ],
)
def test_a_certificate_that_is_not_valid_yet_is_a_fault(folder, file, fix):
    folder.identities.mkdir()
    write_file(folder.path / file, EARLY.pem())
    status, output = examine(folder)
    [fault] = [line for line in output.splitlines() if line.startswith("FAULT")]
    assert (status, file in fault, "not valid" in fault.lower()) == (1, True, True)
    assert f"is right, {fix}" in output


def test_its_fixes_mend_a_folder_whose_cas_are_not_valid_yet(folder, tmp_path):
    for path in (folder.authority, folder.link_matcher):
        write_file(path, EARLY.pem())
    write_file(folder.ca, EARLY.public_pem())
    for command in (["rotate", "--stage"], ["rotate"], ["drop-old"], ["new-link"]):
        assert examine(folder)[0] == 1
        assert run_command("ca", *command, "--dir", folder.path).returncode == 0
    assert examine(folder)[0] == 0
    with Broker(tmp_path) as broker:
        broker.caller("desk", "acme").ok("GET", "/v1/whoami")


def test_a_clock_that_cannot_be_right_is_a_fault(folder, tmp_path):
    clock = Clock(tmp_path)
    clock.set(DAY_S - time.time())
    result = run_command("doctor", "--dir", folder.path, **clock.env)
    assert (result.returncode, "FAULT The clock says 1970-" in result.stdout) == (1, True)


@pytest.mark.parametrize(("setting", "entry"), [("client_cas", client_ca), ("issuers", issuer)])
@pytest.mark.parametrize(
    ("cas", "status", "line"),
    [
        ([CURRENT], 0, "ok    {}[0]"),
        ([ENDED, RENEWED], 0, "ok    {}[0]"),
        ([ENDING], 0, "note  {}[0]: the CA CN=Shop CA ends on"),
        ([ENDED], 1, "FAULT {}[0]: the CA CN=Shop CA ended on"),
        ([EARLY], 1, "FAULT {}[0]: the CA CN=Shop CA is not valid until"),
    ],
)
def test_it_checks_the_dates_of_outside_cas(folder, setting, entry, cas, status, line):
    found, output = examine(folder, **{setting: [entry(pem(*cas))]})
    assert (found, line.format(setting) in output) == (status, True), output


def test_one_ended_ca_of_several_is_a_fault_only_where_it_signs_clients(folder):
    assert examine(folder, client_cas=[client_ca(pem(ENDED, CURRENT))])[0] == 1
    status, output = examine(folder, issuers=[issuer(pem(ENDED, CURRENT))])
    assert (status, "note  issuers[0]: the CA CN=Shop CA ended" in output) == (0, True)


def test_it_notes_each_entry_that_may_state_any_group(folder):
    entries = [client_ca(pem(CURRENT), groups=[]), client_ca(pem(RENEWED))]
    _, output = examine(folder, client_cas=entries, issuers=[issuer(pem(CURRENT))])
    noted = [line.split()[1] for line in output.splitlines() if "into any group" in line]
    assert noted == ["client_cas[1]", "issuers[0]"]


@pytest.mark.parametrize(
    "settings",
    [
        {"client_cas": [client_ca("ca.pem")]},
        {"client_cas": [client_ca("missing.pem")]},
        {"client_cas": [client_ca(pem(certify("CN=Not a CA")))]},
        {"client_cas": [client_ca(pem(CURRENT))] * 2},
        {"issuers": [issuer(pem(CURRENT), algorithms=["HS256"])]},
        {"server_cert": "keys/link-trust.pem"},
    ],
    ids=["own CA", "no file", "no CA", "twice", "issuer", "no key"],
)
def test_it_gives_the_reason_for_which_serve_refuses_to_start(folder, settings):
    status, output = examine(folder, **settings)
    refused = run_command("serve", "--dir", folder.path, "--port", 0)
    assert (status, refused.returncode) == (1, 1)
    assert refused.stderr.strip().removeprefix("Error: ") in output.replace("\n      Fix:", ";")
