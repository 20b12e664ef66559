"""Workloads, benchmarks, and the harnesses of peers. Internal."""
