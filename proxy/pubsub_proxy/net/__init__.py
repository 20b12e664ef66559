"""Listeners, TLS and limits on connections. It knows nothing of the broker."""
