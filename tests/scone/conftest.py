from pathlib import Path

import pytest
from click.testing import CliRunner

from pubsub_cli.main import cli
from pubsub_proxy.keys.folder import Folder

ROLES = {"proxy": "1", "matcher": "2", "worker": "3"}


class Owner:
    """The machine of the broker's owner, with its folder and the images' measurements."""

    def __init__(self, path):
        self.path = path
        self.folder = Folder(path / "owner")
        self.folder.fill()
        for role, digit in ROLES.items():
            # To YAML, each would be a number but for its quotes.
            values = {"mrenclave": digit * 64, "fspf_key": "0" * 64, "fspf_tag": "0" * 30 + "e1"}
            (path / role).write_text("".join(f'{k} = "{v}"\n' for k, v in values.items()))

    def run(self, *flags, name="acme/broker", command="session"):
        roles = ["proxy", "matcher"] if command == "session" else ["worker"]
        measured = [f"--{role}={self.path / role}" for role in roles]
        arguments = ["enclave", command, name, f"--dir={self.folder.path}", *measured, *flags]
        return CliRunner().invoke(cli, arguments)

    def render(self, *flags, **options):
        result = self.run(*flags, **options)
        assert result.exit_code == 0, result.output
        return Path(result.stdout.strip()).read_text()


@pytest.fixture
def owner(tmp_path):
    return Owner(tmp_path)
