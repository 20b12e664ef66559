"""The way out: from records of the log to frames on each subscriber's stream."""
