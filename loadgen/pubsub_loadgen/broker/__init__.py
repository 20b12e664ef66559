"""End-to-end benchmarks of the broker: TLS, the synced log, policies, matchers and websockets.

`driver` sends load to any system that a `Route` describes, and `tracker` checks and counts what
that system delivers. The broker and its baselines are therefore measured by the same code.
"""
