"""Stream analytics, as a client of the broker."""
