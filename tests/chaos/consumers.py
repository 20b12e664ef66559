"""Checks where named consumers start, and that only one stream of each is served."""

from __future__ import annotations

from collections import defaultdict

from chaos.history import Violation


class Consumers:
    def __init__(self, history):
        self._connections, self._stored = defaultdict(list), defaultdict(list)
        for connection in history.connections:
            if connection.stream.consumer and connection.frames:
                self._connections[connection.stream].append(connection)
        for stored in history.stored_acks:
            self._stored[stored.stream].append(stored)

    def start_of(self, connection):
        """The position after which the connection owes every event."""
        if connection.after is not None:
            return connection.after
        ready = connection.frames[0]
        acks = (ack for each in self._connections[connection.stream] for ack in each.acks)
        acked = max((position for at_s, position in acks if at_s < ready.received_s), default=0)
        return min(ready.position, acked)

    def check(self, connection, timeline):
        ready = connection.frames[0]
        for stored in self._stored[connection.stream] if connection.after is None else ():
            if stored.answered_s < connection.opened_s and ready.position < stored.position:
                yield Violation("ack_lost", f"{connection} starts before a stored ack")
                break
        # One that was dialled after this one was ready, and became ready itself, has replaced it.
        rivals = self._connections[connection.stream]
        replaced = [e.frames[0].received_s for e in rivals if e.opened_s > ready.received_s]
        served = [frame.position for frame in connection.frames if frame.deliveries]
        if replaced and served:
            for event in timeline.between(served[-1] - 1, served[-1]):
                if event.earliest_s > min(replaced):
                    yield Violation("two_active", f"{connection} got {event} after a takeover")
