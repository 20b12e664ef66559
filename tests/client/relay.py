"""A TCP relay on loopback that breaks the connections through it, on request."""

import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, broker):
        self._broker = broker
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self._frozen_up_to = 0
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.cuts = 0
        # A connection is cut as soon as the broker has sent it more than this.
        self.bytes_max = float("inf")
        # The connection is cut in place of the next bytes from the broker.
        self.lose_next_answer = False

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *exc_info):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def freeze(self):
        """The connections made so far stay open, and carry nothing more."""
        self._frozen_up_to = self.connections

    def _readable(self, *sockets):
        while not self._stopping.is_set():
            yield from select.select(sockets, [], [], 0.02)[0]

    def _accept(self):
        for listener in self._readable(self._listener):
            self.connections += 1
            arguments = (listener.accept()[0], self.connections)
            self._threads.append(threading.Thread(target=self._carry, args=arguments))
            self._threads[-1].start()

    def _carry(self, client, number):
        address = ("127.0.0.1", urlsplit(self._broker.url).port)
        with client, suppress(OSError), socket.create_connection(address) as broker:
            received = 0
            for source in self._readable(client, broker):
                if not (data := source.recv(1 << 16)):
                    return
                if source is broker:
                    received += len(data)
                    if self.lose_next_answer or received > self.bytes_max:
                        self.lose_next_answer = False
                        self.cuts += 1
                        return
                if number > self._frozen_up_to:
                    (client if source is broker else broker).sendall(data)
