"""Reads JSON, NDJSON, CSV, TSV, workbooks, Parquet and TOML as people save them."""
