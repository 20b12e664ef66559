"""Compares our matcher with other matching engines, its peers, on the same filters and events.

Each peer runs in a harness: a small program in the peer's own language. The harness is started with
a file of rules, a file of events, one a line, and the name of a setting. It then answers each line
of its standard input with a line of JSON:

| Request              | Answer                                                                   |
|----------------------|--------------------------------------------------------------------------|
| `about`              | The name and version of its runtime                                      |
| `count SECONDS`      | The number of matches of each event, for as many events as time allows   |
| `time COUNT SECONDS` | `[events, seconds]` of matching the first COUNT until the time is filled |
"""
