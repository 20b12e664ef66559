"""A relay on loopback that keeps all that passes, as the host of a link can."""

import select
import socket
import threading
from contextlib import suppress


class Tap:
    """`port`, where it leads, may be changed between connections."""

    def __init__(self, port):
        self.port = port
        self.recorded = []  # Each direction of each connection.
        self.delay_from = None  # Once these bytes are sent, all waits for `resumed`.
        self.latency_s = 0
        self.resumed = threading.Event()
        self.resumed.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self.own_port = self._listener.getsockname()[1]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.resumed.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _readable(self, *sockets):
        while not self._stopping.is_set():
            yield from select.select(sockets, [], [], 0.02)[0]

    def _accept(self):
        for listener in self._readable(self._listener):
            self._threads.append(threading.Thread(target=self._carry, args=[listener.accept()[0]]))
            self._threads[-1].start()

    def _carry(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as far:
            kept = {near: bytearray(), far: bytearray()}
            self.recorded += kept.values()
            for source in self._readable(near, far):
                if not (data := source.recv(1 << 16)):
                    return
                kept[source] += data
                if self.delay_from and self.delay_from in data:
                    self.delay_from = None
                    self.resumed.clear()
                self.resumed.wait()
                self._stopping.wait(self.latency_s)
                (near if source is far else far).sendall(data)
