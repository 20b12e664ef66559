"""The parts of the client that the project's other packages share with it. Not public.

The command, the pipelines and the proxy are released together with the client, so these names may
change in any commit. They may import nothing else that `pubsub_sgx` does not export, which
import-linter checks.
"""

from pubsub_sgx._core import codec
from pubsub_sgx._core.flat import flatten
from pubsub_sgx._core.partners import since_field
from pubsub_sgx._faults import failure_of
from pubsub_sgx._models import Document, Filter, Start
from pubsub_sgx._network import BATCH_BYTES, HTTP_ERRORS, FilePath, Network
from pubsub_sgx._tokens import bearer

__all__ = [
    "BATCH_BYTES",
    "HTTP_ERRORS",
    "Document",
    "FilePath",
    "Filter",
    "Network",
    "Start",
    "bearer",
    "codec",
    "failure_of",
    "flatten",
    "since_field",
]
