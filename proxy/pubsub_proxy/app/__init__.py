"""Puts a proxy together from its settings, starts and stops it, and exposes its metrics."""
