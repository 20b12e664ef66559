"""Checks that the other end of a connection is the enclave that the caller expects."""
