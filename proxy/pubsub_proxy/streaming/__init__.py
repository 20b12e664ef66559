"""What surrounds a stream: its opening, its consumer, and the count towards `ttl_s`."""
