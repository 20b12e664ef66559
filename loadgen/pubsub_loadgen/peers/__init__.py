"""Races other matching engines against ours, on the same filters and events.

A harness is started with a file of rules in its engine's language, a file of events, one a line,
and the name of a setting. It then answers each line of its standard input with a line of JSON:

| Request              | Answer                                                                   |
|----------------------|--------------------------------------------------------------------------|
| `about`              | The name and version of its runtime                                      |
| `count SECONDS`      | The number of matches of each event, for as many events as time allows   |
| `time COUNT SECONDS` | `[events, seconds]` of matching the first COUNT until the time is filled |
"""
