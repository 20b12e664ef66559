"""The log on NATS JetStream, which several proxies can share. docs/cluster.md gives the design."""

from pubsub_proxy.log.jetstream.opening import open_store

__all__ = ["open_store"]
