"""The client's logic, free of I/O: requests, retries, batching and the state of a stream."""
