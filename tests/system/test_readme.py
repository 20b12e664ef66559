"""The manual's examples and links, and the package as users install it."""

import os
import re
import subprocess
import sys

import pytest

from pubsub_loadgen.broker.server_process import free_ports
from support.cases import ROOT
from support.manual import PAGES, Shell, manual, promises_of, script_of

UV = ROOT / ".tools/bin/uv"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=170, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/start/concepts.md", "docs/start/fleet.md"])
def test_the_examples_print_what_they_say(tmp_path, page):
    """On a free port, and with a smaller fleet."""
    script, [port] = script_of((ROOT / page).read_text()), free_ports(1)
    script = re.sub("844[34]", str(port), re.sub(r"(seq -f \S+) \d+", r"\1 7", script))
    assert len(promises_of(script)) == 2
    with Shell(tmp_path, port) as shell:
        shell.run(script)


def test_links_between_docs_lead_somewhere():
    links = 0
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")]:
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


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == []


def test_each_claim_of_security_names_a_test_that_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", manual("security"))
    assert len(named) > 10
    for file, test in named:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(), test


def test_the_demo_works_installed_outside_the_checkout(tmp_path, monkeypatch):
    run(UV, "build", "--quiet", "--out-dir", tmp_path, ROOT)  # By way of the sdist.
    [wheel] = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    run(UV, "venv", "--quiet", "--python", sys.executable, venv, cwd=tmp_path)
    install = UV, "pip", "install", "--python", venv
    # With this variable, uv would compile every module, of which the test runs only a few.
    monkeypatch.delenv("UV_COMPILE_BYTECODE", raising=False)
    run(*install, wheel, cwd=tmp_path)
    console = "pubsub_proxy/adapters/http/console"  # With the TypeScript client, which it imports.
    [installed] = venv.glob(f"lib/*/site-packages/{console}")
    files = [
        sorted(each.relative_to(top) for each in top.rglob("*"))
        for top in (installed, ROOT / "proxy" / console)
    ]
    assert files[0] == files[1]
    run(*install, "--dry-run", f"pubsub-sgx[all] @ {wheel.as_uri()}", cwd=tmp_path)
    path = f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"
    # With bytecode, the broker need not compile again what the demo has.
    environment = {**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    output = run(venv / "bin/pubsub-sgx", "demo", cwd=tmp_path, env=environment)
    assert "Everyone got exactly" in output
    assert "PyPy" in output
