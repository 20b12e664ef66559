"""The proxy's side of its matchers: links, partitions, and keeping their state in step."""
