"""The worker: runs a pipeline on a broker's stream, checkpoints it, and publishes its results."""
