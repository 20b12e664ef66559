"""The log on NATS JetStream, which several proxies can share. See docs/how-to/cluster.md."""

from pubsub_proxy.log.jetstream.opening import open_store

__all__ = ["open_store"]
