import pytest

from pubsub_cli.settings import FIELDS, load_settings
from pubsub_schemas.errors import InvalidSetting
from support.manual import PAGES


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
    got = load('token = "t"', TOKEN_FILE="/run/token")
    assert (got.token, str(got.token_file)) == (None, "/run/token")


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


def service_links(service, address):
    """What Kubernetes injects for a Service with three ports, of which two have names."""
    ports = [(8443, "tcp", None), (9443, "udp", "MATCHER_LINK"), (80, "sctp", "8")]
    host = f"[{address}]" if ":" in address else address
    links = {"SERVICE_HOST": address, "SERVICE_PORT": "8443", "PORT": f"tcp://{host}:8443"}
    for port, protocol, name in ports:
        if name:
            links[f"SERVICE_PORT_{name}"] = str(port)
        stem = f"PORT_{port}_{protocol.upper()}"
        links[stem] = f"{protocol}://{host}:{port}"
        links |= {f"{stem}_PROTO": protocol, f"{stem}_PORT": str(port), f"{stem}_ADDR": address}
    prefix = service.upper().replace("-", "_")
    return {f"{prefix}_{name}": value for name, value in links.items()}


@pytest.mark.parametrize("address", ["10.0.0.7", "fd00:10:96::a"])
@pytest.mark.parametrize("runtime", ["native", "scone"])
def test_the_variables_of_kubernetes_services_change_nothing(tmp_path, address, runtime):
    (tmp_path / "config.toml").write_text("port = 7")
    flags, environment = {"dir": str(tmp_path), "runtime": runtime}, {}
    # Among them is each Service whose _PORT variable has the name of a setting.
    for suffix in ["", "-proxy", "-0", *(f"-{name.removesuffix('_port')}" for name in FIELDS)]:
        environment |= service_links(f"pubsub-sgx{suffix}", address)
    assert load_settings(flags, environment) == load_settings(flags, {})
    assert load_settings(flags, environment | {"PUBSUB_SGX_PORT": "9"}).port == 9
    with pytest.raises(InvalidSetting, match="did you mean port"):
        load_settings(flags, environment | {"PUBSUB_SGX_PROT": "9"})


@pytest.mark.parametrize(
    ("text", "variables", "words"),
    [
        ("prot = 1", {}, "prot: unknown setting; did you mean port"),
        ("", {"MATCHER": "2"}, "PUBSUB_SGX_MATCHER: unknown setting"),
        ("", {"SERVICE_HOST": "broker"}, "unknown setting"),
        ("", {"SERVER_PORT": "8443"}, "unknown setting"),
        ("", {"LOG_PORT": "4222"}, "unknown setting"),
        ("", {"PORT_8443": "8443"}, "unknown setting"),
        ("", {"PORT": "https://10.0.0.7:8443"}, "whole number"),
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


@pytest.mark.parametrize("value", ["[" * 5000, "7" * 5000], ids=["deep", "long"])
def test_a_value_past_the_parsers_limits_is_refused_like_any_other_fault(load, value):
    with pytest.raises(InvalidSetting, match="this is not TOML"):
        load(f"port = {value}\n")


@pytest.mark.processes
def test_every_setting_is_in_the_manual():
    pages = "".join(page.read_text() for page in PAGES)
    assert [name for name in FIELDS if f"| `{name}` |" not in pages] == []
