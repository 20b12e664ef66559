import pytest

from pubsub_cli.settings import load_settings
from pubsub_schemas.errors import InvalidSetting


def load(folder, content):
    (folder / "config.toml").write_bytes(content)
    return load_settings({"dir": folder}, {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_form_reads_alike(tmp_path, encoding, line_end):
    settings = load(tmp_path, f"# größe{line_end}port = 7{line_end}".encode(encoding))
    assert settings.port == 7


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
def test_a_fault_is_named_with_its_cause(tmp_path, line, fix):
    with pytest.raises(InvalidSetting, match=f"line 2.*{fix}"):
        load(tmp_path, f"anonymous = true\n{line}\n".encode())
