"""Reads a bearer token from a file that another program keeps fresh."""

from pathlib import Path

from pubsub_schemas.errors import InvalidJson
from pubsub_schemas.limits import KIB
from pubsub_schemas.strict_json import decode_text
from pubsub_sgx import InputError
from pubsub_sgx.internal import bearer

_BYTES_MAX = 64 * KIB  # The broker's limit on all of a request's headers.


def read_token(path: Path) -> str:
    """Opens the path anew each time, so it follows a rename or a swapped symbolic link."""
    try:
        with path.open("rb") as file:
            content = file.read(_BYTES_MAX + 1)
    except OSError as error:
        raise _unusable(error.strerror) from None
    if len(content) > _BYTES_MAX:
        raise _unusable("it is too large")
    try:
        bearer(token := decode_text(content))
    except InvalidJson:
        raise _unusable("it is not text") from None
    except InputError as error:
        raise _unusable(str(error)) from None
    return token


def _unusable(problem: str | None) -> InputError:
    # The path is left out, since it may be a token that was given in the wrong place.
    fix = "give the path of a file that holds just the token"
    return InputError(f"cannot use the token file: {problem}; {fix}")
