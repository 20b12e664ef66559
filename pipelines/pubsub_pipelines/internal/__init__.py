"""The parts of this package that the `pubsub-sgx` command is built on. Not public.

The command is released together with this package, so these names may change in any commit. It may
import nothing else that `pubsub_pipelines` does not export, which import-linter checks.
"""

from pubsub_pipelines._audit.trail import Signer
from pubsub_pipelines._definition import read_definition
from pubsub_pipelines._engine import SetAside
from pubsub_pipelines._errors import RetryLater
from pubsub_pipelines._files import read_batches
from pubsub_pipelines._offline import Run
from pubsub_pipelines._options import parse_duration
from pubsub_pipelines._plan import PROGRESS, Plan
from pubsub_pipelines._worker.folder import read_key
from pubsub_pipelines._worker.lineage import refuse_cycle
from pubsub_pipelines._worker.sealing import KEY_BYTES, signing_key
from pubsub_pipelines._worker.stamps import Stamp
from pubsub_pipelines._worker.status import STATES, Status, statuses
from pubsub_pipelines._worker.worker import Job, serve

__all__ = [
    "KEY_BYTES",
    "PROGRESS",
    "STATES",
    "Job",
    "Plan",
    "RetryLater",
    "Run",
    "SetAside",
    "Signer",
    "Stamp",
    "Status",
    "parse_duration",
    "read_batches",
    "read_definition",
    "read_key",
    "refuse_cycle",
    "serve",
    "signing_key",
    "statuses",
]
