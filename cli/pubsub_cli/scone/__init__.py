"""Writes SCONE sessions.

A session is a policy for SCONE's configuration and attestation service (CAS). It says which
enclave gets which command line, files and secrets.
"""
