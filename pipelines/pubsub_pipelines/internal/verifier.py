"""The verifier of audit trails, for `pubsub-sgx pipeline verify`. Not public.

It has a module of its own because importing it loads the library that verifies SGX quotes, which a
worker does not need.
"""

from pubsub_pipelines._audit.verify import published_trail, verify

__all__ = ["published_trail", "verify"]
