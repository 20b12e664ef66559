"""Credentials: certificates, bearer tokens and tickets."""
