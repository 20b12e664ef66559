import pytest

from pubsub_cli.settings import FIELDS, load_settings
from pubsub_schemas.errors import InvalidSetting
from support.cases import ROOT


@pytest.fixture
def load(tmp_path):
    def run(text="", encoding="utf-8", flags=None, **variables):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        environment = {f"PUBSUB_SGX_{name}": value for name, value in variables.items()}
        return load_settings({"dir": str(tmp_path), **(flags or {})}, environment)

    return run


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    text = "port = 1\nmatchers = 1\npartitions = 1\nanonymous = true"
    got = load(text, flags={"port": "3", "anonymous": False}, PORT="2", MATCHERS="2")
    assert (got.port, got.matchers, got.partitions, got.anonymous) == (3, 2, 1, False)


def test_a_later_credential_replaces_one_of_the_other_kind(load):
    got = load(flags={"token": "t"}, CERT="me.pem")
    assert (got.cert, got.token) == (None, "t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_reads_the_same_however_it_was_saved(load, tmp_path, encoding):
    text = 'cert = "é.pem"\r\n[[policies]]\r\norg = "a"\r\nsince = 2026-01-01T00:00:00Z\r\n'
    got = load(text, encoding)
    assert got.cert == tmp_path / "é.pem"
    assert got.policies == ({"org": "a", "since": "2026-01-01T00:00:00+00:00"},)


def test_lists_and_tables_come_from_variables_too(load):
    got = load(ORIGINS="https://a, https://b", SERVER_NAMES='["c"]', POLICIES='[{"org": "a"}]')
    assert (got.origins, got.server_names) == (("https://a", "https://b"), ("c",))
    assert got.policies == ({"org": "a"},)


@pytest.mark.parametrize(
    ("text", "variables", "words"),
    [
        ("prot = 1", {}, "prot: unknown setting; did you mean port"),
        ("", {"MATCHER": "2"}, "PUBSUB_SGX_MATCHER: unknown setting"),
        ('port = "80"', {}, "whole number from 0 to 65535"),
        ("matchers = true", {}, "whole number"),
        ("", {"MAX_NESTING": "0"}, "from 1 to 128"),
        ('anonymous = "false"', {}, "true or false"),
        ("", {"ANONYMOUS": "maybe"}, "true or false"),
        ('origins = "https://a"', {}, "list of strings"),
        ("policies = [{n = nan}]", {}, "not finite"),
        ("\nport == 1", {}, "line 2"),
    ],
)
def test_a_bad_setting_is_named(load, text, variables, words):
    with pytest.raises(InvalidSetting, match=words):
        load(text, **variables)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("```toml", "Markdown fence"),
        ("port\u00a0= 7", "no-break space"),
        ("host = “a”", "straight quotes"),
        (r'ca = "C:\Users\ann"', "single quotes"),
        ("# a\rport = 7", "LF or CRLF"),
        ("port 7", "correct the TOML"),
    ],
)
def test_a_fault_is_named_with_its_cause(load, line, fix):
    with pytest.raises(InvalidSetting, match=f"line 2.*{fix}"):
        load(f"anonymous = true\n{line}\n")


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in FIELDS if f"| `{name}` |" not in manual] == []
