"""The client's side of a websocket that carries text, without I/O."""

from __future__ import annotations

from collections.abc import Mapping

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from pubsub_loadgen.broker.errors import RunFailed


class Websocket:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._protocol = ClientProtocol(parse_uri(url), max_size=None)
        self._fragments = b""
        request = self._protocol.connect()
        request.headers.update(headers)
        self._protocol.send_request(request)

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN

    def receive(self, data: bytes) -> list[bytes]:
        """Takes bytes from the server, and returns the messages that they complete."""
        self._protocol.receive_data(data)
        if (refusal := self._protocol.handshake_exc) is not None:
            raise RunFailed(f"a stream was refused ({refusal})", "change the load to suit")
        messages = []
        for frame in self._protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.CONT):
                self._fragments += frame.data
                if frame.fin:
                    messages.append(self._fragments)
                    self._fragments = b""
        return messages

    def send(self, text: bytes) -> None:
        self._protocol.send_text(text)

    def data_to_send(self) -> bytes:
        return b"".join(self._protocol.data_to_send())
