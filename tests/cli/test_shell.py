"""The command as a person at a terminal meets it: completion, and its manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from pubsub_cli.main import cli
from support.broker import WAIT_S
from support.in_process import run
from support.manual import manual

MANUAL = manual("cli")


def completions(typed, folder):
    """What bash offers at the end of that line, once it is set up as the manual says."""
    [set_up] = re.findall(r"^\| bash \|.*`(eval .*)` \|$", MANUAL, re.MULTILINE)
    words = typed.split(" ")
    script = f"""
        {set_up}
        compopt() {{ echo "compopt $1 $2"; }}  # The real one works only at a prompt.
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        $(complete -p pubsub-sgx | sed -E 's/.*-F ([^ ]+).*/\\1/') pubsub-sgx
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": folder, "env": environment, "timeout": WAIT_S, "capture_output": True}
    result = subprocess.run(["bash", "-c", script], text=True, check=True, **options)
    assert result.stderr == ""
    assert list(folder.iterdir()) == []
    return result.stdout.strip().splitlines()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pubsub-sgx su", ["subscribe", "subscription"]),
        ("pubsub-sgx issue ann --role o", ["operator"]),
        ("pubsub-sgx subscribe --cert ", ["compopt -o default"]),  # File names.
    ],
)
@pytest.mark.processes
def test_bash_completes(tmp_path, typed, offered):
    assert completions(typed, tmp_path) == offered


@pytest.mark.processes
def test_help_cuts_no_summary_short():
    groups = [(name, cli.get_command(None, name)) for name in cli.list_commands(None)]
    for words in [[], *([name] for name, each in groups if isinstance(each, click.Group))]:
        if words not in (["bench"], ["pipeline"]):
            assert "..." not in run(*words, "--help").stdout.partition("Commands:")[2]


@pytest.mark.processes
def test_a_client_command_loads_nothing_that_only_others_need():
    command = [sys.executable, "-X", "importtime", "-m", "pubsub_cli", "publish", "--help"]
    loaded = set(subprocess.run(command, capture_output=True, text=True).stderr.split())
    assert loaded & {"httpx", "rich", "jwt", "flask", "numpy", "pubsub_proxy.keys.folder"} == {
        "httpx"
    }


def test_the_manual_lists_every_command_and_no_other():
    table = MANUAL.partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[1:]
    assert set(re.findall("`(.*?)`", " ".join(cells))) == set(cli.list_commands(click.Context(cli)))
