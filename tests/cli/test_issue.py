import stat
from pathlib import Path

import pytest

from support.enrolment import identity_in
from support.in_process import run


def whoami(broker, credential):
    return identity_in(broker.caller_with(credential).ok("GET", "/v1/whoami"))


@pytest.mark.processes
def test_it_prints_only_the_credential(shared_broker):
    broker = shared_broker
    who = ["truck", "--org", "acme", "--group", "ops", "--dir", broker.dir]
    path = Path(run("issue", *who).stdout.strip())
    token = run("issue", *who, "--token", "--role", "grant").stdout.strip()
    expected = {"org": "acme", "name": "truck", "groups": ["ops"]}
    assert whoami(broker, path) == {**expected, "roles": ["publish", "subscribe"]}
    assert whoami(broker, token) == {**expected, "roles": ["grant"]}
    readable = [
        p for p in broker.dir.rglob("*") if p.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    ]
    assert readable == [broker.ca]


@pytest.mark.parametrize(
    ("saved", "flags", "read"),
    [
        (b"acme/007\nacme/Zug \xc3\xbc", [], Path),
        ("007 \r\n\r\nZug ü\r\n".encode("utf-16"), ["--org", "acme", "--token"], str),
        ("007\rZug ü\r".encode("utf-8-sig"), ["--org", "acme"], Path),
    ],
    ids=["with orgs", "utf-16", "bom"],
)
@pytest.mark.processes
def test_each_listed_name_gets_a_credential_of_its_own(shared_broker, saved, flags, read):
    flags = *flags, "--group", "ops", "--role", "publish", "--dir", shared_broker.dir
    result = run("issue", "--names", "-", *flags, stdin=saved)
    issued = dict(line.split("\t") for line in result.stdout.splitlines())
    assert list(issued) == ["acme/007", "acme/Zug ü"]
    assert [whoami(shared_broker, read(each)) for each in issued.values()] == [
        {"org": "acme", "name": name, "groups": ["ops"], "roles": ["publish"]}
        for name in ("007", "Zug ü")
    ]


@pytest.mark.parametrize(
    ("arguments", "names", "words"),
    [
        ("a/b --org acme", "", "name: a name holds"),
        ("a --org acme --valid-for 90", "", "--valid-for"),
        ("a --org acme --group role:admin", "", "--group: a name holds"),
        ("--names -", "a/b\nc", "line 2: this has no org"),
        ("--names - --org acme", "a\nrival/b", "line 2: name: a name holds"),
        ("--names - --org acme", "a\n" + "b" * 65, "line 2: name: a certificate holds"),
        ("--names - --org acme", "a\nb\n\na", "line 4: this repeats line 1"),
        ("--names - --org acme", "\n", "is empty"),
    ],
)
def test_a_mistake_issues_nothing(tmp_path, arguments, names, words):
    assert words in run("issue", *arguments.split(), "--dir", tmp_path, stdin=names.encode()).error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("arguments", ["a", "--org acme", "a --org acme --names -"])
def test_it_takes_one_name_with_its_org_or_a_list(tmp_path, arguments):
    assert run("issue", *arguments.split(), "--dir", tmp_path).status == 2


@pytest.mark.parametrize("command", ["init", "issue a --org b"])
def test_no_new_keys_are_made_for_a_log_in_a_data_folder(tmp_path, command):
    (tmp_path / "config.toml").write_text('data_dir = "data"')
    (tmp_path / "data").mkdir()
    (tmp_path / "data/log.sqlite").touch()
    assert "keys are gone" in run(*command.split(), "--dir", tmp_path).error
