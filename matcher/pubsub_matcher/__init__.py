"""The matcher: a process that tells a proxy which subscriptions get which events. Internal.

`server` accepts proxies, `session` reads their messages, and `engine` matches each batch.
"""
