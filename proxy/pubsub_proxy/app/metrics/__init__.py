"""The proxy's Prometheus metrics. No name or label in them comes from a tenant."""
