"""Reads JSON values from a file or a pipe, each as soon as it is whole."""

from pubsub_sgx._files.events import read_values

__all__ = ["read_values"]
