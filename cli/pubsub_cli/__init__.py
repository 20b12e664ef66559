"""The `pubsub-sgx` command. Internal."""
