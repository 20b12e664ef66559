"""The plain definition of `every_s`, and ways to line a test up with its windows."""

import time

from pubsub_schemas.times import SECOND_NS, parse_time


def throttled(matches, every_s, by):
    """What a throttled stream gets of the events that the same stream gets unthrottled."""

    def keys(event):
        value = event["data"].get(by, [])
        scalars = [v for v in (value if type(value) is list else [value]) if type(v) is not dict]
        window = parse_time(event["time"]) // (every_s * SECOND_NS)
        return {(window, event["publisher"], type(v) is bool, v) for v in scalars}

    last = {key: n for n, event in enumerate(matches) for key in keys(event)}
    lasts = set(last.values())
    return [event for n, event in enumerate(matches) if n in lasts or not keys(event)]


def start_of_window(every_s):
    """Sleeps until a window has just begun, and returns when it ends."""
    time.sleep(every_s - time.time() % every_s + 0.01)
    return (time.time() // every_s + 1) * every_s
