"""The matcher: a process that tells a proxy which subscriptions get which events. Internal.

`server` accepts proxies. `session` makes a job of each request, `scheduler` shares the time between
jobs, and `engine` matches each batch against a snapshot (see `versions`) of what is loaded.
"""
