"""The Lua script with which wrk2 or wrk publishes a file of events."""

from importlib.resources import files


def script() -> bytes:
    return files("pubsub_loadgen").joinpath("publish.lua").read_bytes()
