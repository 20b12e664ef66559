"""Fuzzing of the parsers that the project has written itself."""
