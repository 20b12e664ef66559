"""Definitions that all parts share: paths, filters, limits, errors and link frames. Internal."""
