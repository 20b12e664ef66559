"""Benchmarks of the whole path: TLS, the synced log, policies, matchers and websockets.

`driver` paces any `Route` and `tally` counts and checks what comes out of it, so the broker and
the peers beside it are measured by the same code.
"""
