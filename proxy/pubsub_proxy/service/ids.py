"""Ids for subscriptions and policies that their callers have not named."""

import secrets


def new_id() -> str:
    """128 random bits, since its id is all that keeps an anonymous subscription private."""
    return secrets.token_hex(16)
