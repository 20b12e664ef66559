"""Helpers that know nothing of the broker."""
