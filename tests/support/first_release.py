"""The first release, installed from the repository's history, to run beside today's code."""

import os
import subprocess
import sys

import pytest

from support.cases import ROOT

COMMIT = "a881c5c"


def install(folder):
    """Returns the variables that make Python run it, on this environment's libraries."""
    source, site = folder / "source.tar.gz", folder / "site"
    archive = ["git", "-C", ROOT, "archive", "--prefix=source/", "--output", source, COMMIT]
    if subprocess.run(archive, capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"commit {COMMIT} is not in this clone; run `git fetch --unshallow`")
    options = "--quiet", "--no-deps", "--python", sys.executable, "--target", site
    subprocess.run([ROOT / ".tools/bin/uv", "pip", "install", *options, source], check=True)
    return {"PYTHONPATH": str(site)}
