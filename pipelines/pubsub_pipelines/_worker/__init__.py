"""The worker: a pipeline between a stream and a publisher, with state that survives it."""
