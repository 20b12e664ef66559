"""Everything that the client decides, with no socket and no clock of its own."""
