"""Measures fan-out: one event at a time, delivered over TLS to many subscribers.

`ours`, `mosquitto` and `centrifugo` each start a server and subscribe to it. `timing` then measures
any of them with the same code, and `receiver` keeps the load generator's share of the time small.
"""
