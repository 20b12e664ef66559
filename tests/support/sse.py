"""A stream as server-sent events, read through the same methods as a websocket."""

import json

from support.broker import Socket, cap_buffer


class EventStream(Socket):
    def __init__(self, caller, headers=None, **query):
        super().__init__(None)
        request = caller.http.build_request("GET", "/v1/stream", params=query, headers=headers)
        self.answer = caller.http.send(request, stream=True)
        assert self.answer.status_code == 200, self.answer.read()
        cap_buffer(self.answer.extensions["network_stream"].get_extra_info("socket"))
        self._chunks = self.answer.iter_bytes()
        self._buffer = b""
        self.last_id = None
        self.when_ready()

    def close(self):
        self.answer.close()

    def frame(self):
        while b"\n\n" not in self._buffer:
            self._buffer += next(self._chunks)
        message, _, self._buffer = self._buffer.partition(b"\n\n")
        lines = [line.split(b": ", 1) for line in message.splitlines()]
        frame = json.loads(dict(lines)[b"data"])
        if "cursor" in frame:
            self.last_id = frame["cursor"]
            assert lines.pop(0) == [b"id", self.last_id.encode()]
        assert len(lines) == 1
        return frame

    def close_code(self):
        while (frame := self.frame())["type"] != "close":
            self._events += frame.get("events", [])
        assert self._buffer + b"".join(self._chunks) == b""
        return frame["code"]
