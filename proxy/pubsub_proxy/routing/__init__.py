"""From the log, through the matchers, to streams."""
