"""Renders SCONE sessions: what CAS gives to which enclave."""
