"""The broker's state, which is built by applying the log, and the commands that append to it."""
