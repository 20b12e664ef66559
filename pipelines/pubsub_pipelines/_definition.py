"""Reads a pipeline's definition from a TOML file, as a document of JSON values."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pubsub_files.toml import read_toml
from pubsub_pipelines._areas import with_areas
from pubsub_pipelines._errors import PipelineError, restated
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import MIB
from pubsub_sgx import InputError
from pubsub_sgx.internal import codec

_FILE_BYTES_MAX = 4 * MIB


def read_definition(path: Path) -> dict[str, Any]:
    try:
        document = read_toml(path, _FILE_BYTES_MAX)
    except Invalid as error:
        raise restated(error) from None
    document = {section: as_json(value, section) for section, value in document.items()}
    if isinstance(steps := document.get("step"), list):
        document["step"] = [with_areas(step, path.parent) for step in steps]
    return document


def as_json(value: object, place: str) -> Any:
    """A copy, with times as text."""
    try:
        return codec.decode(codec.encode(value))
    except InputError as error:
        raise PipelineError(place, str(error).partition(";")[0], "give a JSON value") from None
