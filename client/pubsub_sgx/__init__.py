"""The Python client of PubSub-SGX."""
