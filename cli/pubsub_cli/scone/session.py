"""Builds the parts of SCONE's session language that the broker's and a worker's sessions share.

CAS keeps a secret over an update only while its name and kind stay the same, and forgets one that
an update leaves out. Renaming a secret in any session would destroy what running enclaves sealed.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from pubsub_schemas.errors import Invalid

PRODUCTION, DEVELOPMENT = "production", "development"

# The paths are those of the images in docker/ and scone/. -S skips `site`, which would run any .pth
# file or sitecustomize module that it finds.
CONFIG_DIR = "/run/pubsub-sgx"
DATA_DIR = "/var/lib/pubsub-sgx"
PUBSUB_SGX = "/usr/bin/python3-scone", "-S", "-B", "-m", "pubsub_cli"
MATCHER = "/usr/bin/pypy3-scone", "-S", "-B", "-m", "pubsub_matcher"
_CODE_DIR = "/opt/pubsub-sgx"
_FSPF = "/fspf.pb"

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.~-]*(/[A-Za-z0-9_][A-Za-z0-9_.~-]*)*")
_NAME_LENGTH_MAX = 128
_DEBUG_SUFFIX = "-debug"
_ENVIRONMENT = {
    "PYTHONPATH": _CODE_DIR,
    "SCONE_ALLOW_DLOPEN": "1",  # Protected libraries only.
    "MALLOC_ARENA_MAX": "1",  # Or glibc reserves 64 MiB of the fixed heap for each thread.
}
_ATTESTATION = {
    PRODUCTION: {"mode": "hardware"},
    DEVELOPMENT: {
        "mode": "hardware",
        "tolerate": [
            "debug-mode",
            "hyperthreading",
            "insecure-igpu",
            "software-hardening-needed",
            "aepic-leak",
            "insecure-configuration",
            "outdated-tcb",
        ],
        "ignore_advisories": "*",
    },
}

Fields = dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    """MRENCLAVE covers the interpreter. The key and tag cover every other file of the image."""

    mrenclave: str
    fspf_key: str = field(repr=False)
    fspf_tag: str


def session(
    name: str, profile: str, services: list[Fields], images: list[Fields], secrets: list[Fields]
) -> Fields:
    _check_name(name, profile)
    volumes = [{"name": mount["name"]} for each in images for mount in each.get("volumes", [])]
    return {
        "name": name,
        "version": "0.3.10",
        "access_policy": {"read": ["CREATOR"], "update": ["CREATOR"], "create_sessions": ["NONE"]},
        # Without singletons, an interpreter that ran the host's code could ask CAS for the keys.
        "security": {"singleton_enclaves": True, "attestation": _ATTESTATION[profile]},
        "services": services,
        "images": images,
        "secrets": secrets,
        **({"volumes": volumes} if volumes else {}),
    }


def service(
    name: str, role: str, measurement: Measurement, command: list[str], variables: dict[str, str]
) -> Fields:
    return {
        "name": name,
        "image_name": role,
        "attestation": {"mrenclave": [measurement.mrenclave]},
        "fspf_path": _FSPF,
        "fspf_key": measurement.fspf_key,
        "fspf_tag": measurement.fspf_tag,
        "command": command,
        "environment": _ENVIRONMENT | variables,
        "pwd": _CODE_DIR,
    }


def image(name: str, files: dict[str, str], volume: str | None = None) -> Fields:
    """The files go into CONFIG_DIR, and the volume onto DATA_DIR."""
    injected = [{"path": f"{CONFIG_DIR}/{path}", "content": text} for path, text in files.items()]
    mount = {"name": volume, "path": DATA_DIR, "update_policy": "rollback_protected"}
    return {"name": name, "injection_files": injected, **({"volumes": [mount]} if volume else {})}


def reference(secret: str, form: str) -> str:
    return f"$$SCONE::{secret}:{form}$$"


def _check_name(name: str, profile: str) -> None:
    if len(name) > _NAME_LENGTH_MAX or not _NAME.fullmatch(name):
        fix = f"write NAME or NAMESPACE/NAME, in up to {_NAME_LENGTH_MAX} letters, digits and _.~-"
        raise Invalid("NAME", "this is not a session's name", fix)
    # Keys survive an update, so one profile must never update a session of the other.
    if name.endswith(_DEBUG_SUFFIX) != (profile == DEVELOPMENT):
        problem = "a debug enclave would expose a production session's keys"
        fix = f"end the name in {_DEBUG_SUFFIX} if, and only if, the profile is {DEVELOPMENT}"
        raise Invalid("NAME", problem, fix)
