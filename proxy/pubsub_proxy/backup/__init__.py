"""Verifies a log, and copies it to and from backups. A backup is a broker's folder."""
