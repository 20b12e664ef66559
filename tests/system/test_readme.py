"""The README's example, and the package as users install it."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.cases import ROOT

UV = ROOT / ".tools/bin/uv"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=170, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_prints_what_it_says(tmp_path):
    [example] = re.findall(r"```bash\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "trap 'kill $!; wait' EXIT\n" + example.replace("8443", port)
    environment = {**os.environ, "PATH": path, "PUBSUB_SGX_PORT": port}
    output = run("bash", "-e", "-c", script, cwd=tmp_path, env=environment)
    assert output.splitlines()[-1] == re.search(r"# (\{.*\})", example)[1]


def test_links_between_docs_lead_somewhere():
    links = 0
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ]
            links += 1
    assert links > 10


def test_each_claim_of_security_names_a_test_that_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/security.md").read_text())
    assert len(named) > 10
    for file, test in named:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(), test


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_installed_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run(UV, "build", "--quiet", "--out-dir", tmp_path, ROOT)  # By way of the sdist.
        [wheel] = tmp_path.glob("*.whl")
        origin = wheel.as_uri()
    elif (ROOT / ".git").exists():
        origin = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    venv = tmp_path / "venv"
    run(UV, "venv", "--quiet", "--python", sys.executable, venv, cwd=tmp_path)
    extras = "[all]" if source == "git" else ""
    run(UV, "pip", "install", "--python", venv, f"pubsub-sgx{extras} @ {origin}", cwd=tmp_path)
    environment = dict(os.environ)
    if source == "git":  # The other runs on whichever interpreter this machine has.
        environment["PATH"] = f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"
    output = run(venv / "bin/pubsub-sgx", "demo", cwd=tmp_path, env=environment)
    assert "rival" in output.lower()
    assert source == "wheel" or "PyPy" in output
