"""Benchmarks of the matcher alone, timed from JSON text to matched ids.

A `Case` holds the messages that a proxy would send. `measure` loads each case into a matcher in one
child process, and into a plain scan, which checks the matcher's results, in another. `worker` and
`driver` run in those children, so they and this file use only the standard library of PyPy 3.9.
"""
