"""What the manifests must say. These need no Gramine: its template functions are stood in for."""

import sysconfig
import tomllib
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest

from pubsub_cli.interpreters import PYPY_TUNING
from pubsub_cli.settings import HOST_SETTINGS, PREFIX
from support.cases import ROOT


@pytest.fixture(params=["proxy", "matcher", "pipeline"])
def role(request):
    return request.param


@pytest.fixture
def manifest(role, tmp_path):
    template = (ROOT / "gramine/pubsub-sgx.manifest.template").read_text()
    text = jinja2.Template(template, undefined=jinja2.StrictUndefined).render(
        python=SimpleNamespace(
            get_sys_path=lambda _: [Path(sysconfig.get_path("stdlib")) / "json"]
        ),
        gramine=SimpleNamespace(runtimedir=lambda: tmp_path),
        ldd=lambda *_: ["/usr/lib/libssl.so"],
        role=role,
        interpreter="/usr/bin/python",
        code=str(ROOT / "schemas"),
        key_ca="ca.pem",
        size="4G",
        listen="0.0.0.0:9443",
    )
    assert "insecure__" not in text
    return tomllib.loads(text)


def test_it_is_a_production_enclave_that_cannot_fork(manifest):
    assert (manifest["sgx"]["debug"], manifest["sgx"]["remote_attestation"]) == (False, "dcap")
    assert manifest["sys"]["disallow_subprocesses"] is True


def test_every_file_of_the_host_is_measured_or_encrypted(manifest):
    assert not {"allowed_files", "file_check_policy"} & manifest["sgx"].keys()
    plain = {mount["uri"] for mount in manifest["fs"]["mounts"] if "type" not in mount}
    assert all(
        any(each.startswith(uri) for each in manifest["sgx"]["trusted_files"]) for uri in plain
    )
    assert manifest["fs"]["root"] == {"type": "tmpfs"}


def test_the_host_gives_addresses_and_nothing_else(role, manifest):
    variables = manifest["loader"]["env"]
    passed = {name for name, value in variables.items() if isinstance(value, dict)}
    settings = {PREFIX + name.upper() for name in HOST_SETTINGS if role == "proxy"}
    assert passed == {"SECRET_PROVISION_SERVERS", *settings}
    assert role != "matcher" or PYPY_TUNING.items() <= variables.items()


def test_no_allocator_reserves_memory_that_it_does_not_use(role, manifest):
    wanted = {"MALLOC_ARENA_MAX": "1"}
    if role == "pipeline":
        wanted |= {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    assert wanted.items() <= manifest["loader"]["env"].items()


def test_it_has_a_hosts_file(manifest):
    assert "/etc/hosts" in [mount["path"] for mount in manifest["fs"]["mounts"]]
