"""Quote verification, for attesting matchers and audit trails. Not public.

It has a module of its own because importing it loads the `attestation` extra.
"""

from pubsub_sgx._attestation.quotes import verify_quote

__all__ = ["verify_quote"]
