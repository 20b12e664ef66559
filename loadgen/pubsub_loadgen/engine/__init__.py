"""Times the matcher alone, from JSON text to matched ids.

A `case` is what a proxy would send. `measure` gives each case to a matcher in a `child` process of
its own, and to a plain scan in another. Only `worker` and `driver` run in those children, so they
and this file keep to the standard library and PyPy 3.9.
"""
