"""Publishing, whatever the protocol: from a request's bytes to a record in the log."""
