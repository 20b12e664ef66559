"""Where a log lies in NATS: two streams, named after its id, and how they must be set up.

pubsub-sgx-ID-log      pubsub-sgx.ID.record                       sequence N is record N
pubsub-sgx-ID-chunks   pubsub-sgx.ID.chunk.record.N.ATTEMPT       pieces of a large record
                       pubsub-sgx.ID.chunk.checkpoint.N.ATTEMPT   pieces of a checkpoint
                       pubsub-sgx.ID.manifest.N                   points to a checkpoint's pieces
not stored             pubsub-sgx.ID.news.record                  each record, once committed
                       pubsub-sgx.ID.news.turn                    notices about the writer token
                       pubsub-sgx.ID.news.announcement            other notices between proxies
"""

from __future__ import annotations

from pubsub_proxy.log.jetstream.stream import Document

_FORMAT_KEY, _FORMAT = "pubsub-sgx.format", "1"


class Names:
    def __init__(self, log_id: bytes) -> None:
        self.log_stream = f"pubsub-sgx-{log_id.hex()}-log"
        self.chunk_stream = f"pubsub-sgx-{log_id.hex()}-chunks"
        self._root = root = f"pubsub-sgx.{log_id.hex()}"
        self.record = f"{root}.record"
        self.record_chunks = f"{root}.chunk.record"
        self.checkpoint_chunks = f"{root}.chunk.checkpoint"
        self.manifests = f"{root}.manifest"
        self.news = f"{root}.news.*"
        self.record_news = f"{root}.news.record"
        self.token_news = f"{root}.news.turn"
        self.announcements = f"{root}.news.announcement"

    def stream_configs(self) -> list[Document]:
        common = {
            "storage": "file",
            "retention": "limits",
            # If someone sets max_bytes, a full stream refuses records instead of dropping them.
            "discard": "new",
            "allow_direct": True,
            "metadata": {_FORMAT_KEY: _FORMAT},
        }
        log = {
            "name": self.log_stream,
            "subjects": [self.record],
            "republish": {"src": self.record, "dest": self.record_news},
        }
        chunks = {
            "name": self.chunk_stream,
            "subjects": [f"{self._root}.chunk.>", f"{self.manifests}.*"],
        }
        return [{**common, **log}, {**common, **chunks}]


def number_in(subject: str, prefix: str) -> int:
    """The N of a chunk's or a manifest's subject. One that is not ours counts as the oldest."""
    token = subject.removeprefix(f"{prefix}.").partition(".")[0]
    return int(token) if token.isdecimal() else 0


def fault_in(config: Document, wanted: Document) -> tuple[str, str] | None:
    """The problem with an existing stream, and the fix."""
    version = (config.get("metadata") or {}).get(_FORMAT_KEY, _FORMAT)
    if version != _FORMAT:
        return "a later version of the broker made it", "upgrade this one"
    for limit in ("max_age", "max_msgs", "max_msgs_per_subject", "max_msg_size"):
        if config.get(limit, 0) > 0:
            return f"its {limit} would lose records", "remove it, since the broker trims the log"
    if config.get("max_bytes", 0) > 0 and config["discard"] != "new":
        return "its max_bytes would drop records", "set its discard to new"
    if config.get("persist_mode") == "async":
        return "it acknowledges writes before storing them", "make it without persist_mode"
    for name in ("storage", "retention", "allow_direct", "subjects", "republish"):
        if config.get(name) != wanted.get(name):
            return f"its {name} does not suit the log", f"set it to {wanted.get(name)}"
    return None
