"""What the log adds up to, and the commands that add to the log."""
