"""The session of one pipeline's worker. It belongs to the tenant, not to the broker's owner."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_cli.scone.session import (
    CONFIG_DIR,
    DATA_DIR,
    PUBSUB_SGX,
    Fields,
    Measurement,
    image,
    reference,
    service,
    session,
)
from pubsub_cli.scone.text import inert_toml

_KEY = {"name": "worker-key", "kind": "binary", "size": 32}
# Of the fixed heap, Arrow's own allocator would reserve 1 GiB, and NumPy's BLAS 40 MiB a core.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True, repr=False)
class Job:
    definition: Fields
    flags: list[str]  # Of `pipeline run`.
    settings: Fields  # How it reaches the broker.
    files: dict[str, str]  # Those that settings name, by their place in CONFIG_DIR.


def worker_session(name: str, profile: str, job: Job, measurement: Measurement) -> Fields:
    command = [*PUBSUB_SGX, "pipeline", "run", f"{CONFIG_DIR}/pipeline.toml", *job.flags]
    command += ["--dir", CONFIG_DIR, "--state", DATA_DIR, "--key-file", f"{CONFIG_DIR}/key"]
    files = {
        "pipeline.toml": inert_toml(job.definition),
        "config.toml": inert_toml(job.settings),
        "key": reference("worker-key", "hex"),
        **job.files,
    }
    services = [service("pipeline", "pipeline", measurement, command, _ENVIRONMENT)]
    return session(name, profile, services, [image("pipeline", files, "state")], [_KEY])
