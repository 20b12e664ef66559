"""Reads JSON, NDJSON, CSV, TSV, workbooks and Parquet as people save them."""
