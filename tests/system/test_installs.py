"""The client's own distribution, built and installed as users do it."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
import yaml

from support.cases import ROOT

UV = ROOT / ".tools/bin/uv"

PROGRAM = """
import asyncio, json, sys
from pubsub_sgx import AsyncClient, Attestation, Client

url, ca, cert = sys.argv[1:]
with Client(url, ca=ca, cert=cert) as client:
    north = client.create_subscription([{"key": "at_lat", "op": "gt", "val": 50}])
    client.publish([{"at": {"lat": 48.1}}, {"at": {"lat": 51.2}}], flatten=True)
    with client.stream(north["id"]) as stream:
        print(json.dumps(next(stream).data))

async def read_again():
    async with AsyncClient(url, ca=ca, cert=cert) as client, client.stream() as stream:
        print(json.dumps((await anext(stream)).data))

asyncio.run(read_again())
try:
    Client(url, ca=ca, cert=cert, attest=Attestation("0" * 64))
except ImportError as error:
    print(error)
"""


def run(*command, cwd):
    result = subprocess.run(command, capture_output=True, text=True, timeout=170, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def client_folder(tmp_path, monkeypatch):
    """A copy of client/ with nothing of the project around it."""
    # With this variable, uv would compile every module, of which the test runs only a few.
    monkeypatch.delenv("UV_COMPILE_BYTECODE", raising=False)
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "client", tmp_path / "repo/client", symlinks=True, ignore=ignore)


def test_the_client_installs_from_git_and_works_alone(client_folder, tmp_path, common, orgs):
    repo, venv = client_folder.parent, tmp_path / "venv"
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "The client"]):
        run("git", *author, *words, cwd=repo)
    run(UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    url = f"git+{repo.as_uri()}#subdirectory=client"
    run(UV, "pip", "install", "--python", venv, url, cwd=tmp_path)

    cert = common.issue("app", orgs.name("acme"))
    output = run(venv / "bin/python", "-c", PROGRAM, common.url, common.ca, cert, cwd=tmp_path)
    *events, refusal = output.splitlines()
    assert [json.loads(event) for event in events] == [{"at_lat": 51.2}] * 2
    assert "`attestation` extra" in refusal


def test_the_wheel_built_from_the_sdist_is_complete(client_folder, tmp_path):
    files = list(client_folder.rglob("*"))
    assert not any(file.is_symlink() for file in files), "a checkout on Windows has no symlinks"
    run(UV, "build", "--out-dir", tmp_path, client_folder, cwd=tmp_path)
    [path] = tmp_path.glob("pubsub_sgx_client-*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        [licence] = (wheel.read(name) for name in wheel.namelist() if name.endswith("/LICENSE"))
    sources = {file.relative_to(client_folder).as_posix() for file in files if file.is_file()}
    assert packed == {name for name in sources if name.startswith("pubsub_sgx/")}
    assert licence == (ROOT / "LICENSE").read_bytes()


def test_every_dependency_of_the_client_has_a_wheel_for_windows(client_folder):
    target = "--python-platform", "windows", "--python-version", "3.11", "--only-binary", ":all:"
    pins = run(UV, "pip", "compile", "pyproject.toml", "--all-extras", *target, cwd=client_folder)
    assert "dcap-qvl==" in pins
    assert "uvloop" not in pins


def test_the_client_uses_nothing_that_windows_lacks(client_folder):
    """mypy knows which parts of the standard library, such as `fcntl.flock`, are only on Unix."""
    mypy = sys.executable, "-m", "mypy", "--platform", "win32", "--check-untyped-defs"
    unstubbed = "--ignore-missing-imports", "--no-site-packages"
    run(*mypy, *unstubbed, "pubsub_sgx", cwd=client_folder)


def test_the_whole_project_asks_for_all_that_the_client_does():
    client, whole = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT / "client", ROOT)
    )
    needed = {*client["dependencies"], *client["optional-dependencies"]["attestation"]}
    assert needed <= set(whole["dependencies"])
    for key in ("version", "requires-python", "license"):
        assert client[key] == whole[key]


def test_the_npm_package_and_the_chart_have_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "helm/pubsub-sgx/Chart.yaml").read_text())
    npm = json.loads((ROOT / "package.json").read_text())
    assert npm["version"] == chart["version"] == chart["appVersion"] == version
