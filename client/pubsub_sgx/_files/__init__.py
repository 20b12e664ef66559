"""Reads JSON, NDJSON, CSV and TSV as people save them, in constant memory."""
