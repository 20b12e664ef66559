"""A relay on loopback that keeps, delays or cuts what passes, as the host of a link can."""

import math
import select
import socket
import threading
from contextlib import suppress


class Tap:
    """`port` is the server's, and may be changed between connections."""

    def __init__(self, port):
        self.port = port
        self.recorded = []  # Each direction of each connection.
        self.delay_from = None  # Once these bytes are sent, all waits for `resumed`.
        self.latency_s = 0
        self.bytes_max = math.inf  # A connection is cut once the server has sent it more.
        self.lose_next_answer = False  # Cuts the connection when the server next sends.
        self.connections = self.cuts = self._frozen_up_to = 0
        self.resumed = threading.Event()
        self.resumed.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self.own_port = self._listener.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.own_port}"

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.resumed.set()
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
            arguments = listener.accept()[0], self.connections
            self._threads.append(threading.Thread(target=self._carry, args=arguments))
            self._threads[-1].start()

    def _carry(self, near, number):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as far:
            kept = {near: bytearray(), far: bytearray()}
            self.recorded += kept.values()
            for source in self._readable(near, far):
                if not (data := source.recv(1 << 16)):
                    return
                kept[source] += data
                if source is far and (self.lose_next_answer or len(kept[far]) > self.bytes_max):
                    self.lose_next_answer = False
                    self.cuts += 1
                    return
                if self.delay_from and self.delay_from in data:
                    self.delay_from = None
                    self.resumed.clear()
                self.resumed.wait()
                self._stopping.wait(self.latency_s)
                if number > self._frozen_up_to:
                    (near if source is far else far).sendall(data)
