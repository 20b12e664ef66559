"""The way in: from a publisher's bytes to a record of the log, whatever the protocol."""
