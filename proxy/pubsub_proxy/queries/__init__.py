"""Queries over the retained log: `search` and `latest`."""
