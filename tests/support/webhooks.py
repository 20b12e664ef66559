"""A webhook's receiver on loopback, whose every answer a test can choose."""

import json
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from support.broker import wait_until
from support.logs import record_of

HOSTS = "--webhook-hosts", "127.0.0.1", "--webhook-hosts", "localhost"
# A request that a test leaves unanswered stays under way, and a failed one is soon tried again.
PATIENT = (*HOSTS, "--webhook-timeout-s", "600", "--max-webhook-pause-s", "1")


class Request:
    def __init__(self, handler, body):
        self.path, self.headers, self.body = handler.path, dict(handler.headers), body
        self.connection = handler.client_address
        self.frame = json.loads(body)
        self.data = [event["data"] for event in self.frame.get("events", [])]
        self.answered = None
        self.is_answered = threading.Event()

    def answer(self, answer):
        """A status, or the pieces to write, after which the connection is closed."""
        self.answered = answer
        self.is_answered.set()
        return self

    def verify(self, secret):
        return Webhook(secret).verify(self.body, self.headers)


class Receiver(ThreadingHTTPServer):
    """It shows the broker's own certificate. With a `status` of None, the test answers by hand."""

    request_queue_size = 128

    def __init__(self, broker, status=204, is_up=True):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(broker.dir / "keys/server.pem")
        self.ca, self.status = broker.ca.read_text(), status
        self.requests, self.accepted = deque(), []
        self.may_shake_hands = threading.Event()
        self.may_shake_hands.set()
        self._all, self._thread = [], None
        self.socket.bind(self.server_address)  # Until it listens, connections are refused.
        self.url = f"https://127.0.0.1:{self.socket.getsockname()[1]}/in"
        if is_up:
            self.come_up()

    def come_up(self):
        self.server_activate()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def close(self):
        if self._thread is not None:
            self.shutdown()
        self.may_shake_hands.set()
        self.hang_up()
        for request in self._all:
            request.is_answered.set()
        self.server_close()

    def __exit__(self, *_):
        self.close()

    def hang_up(self):
        for connection in self.accepted:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def put(self, caller, webhook_id="hook", **fields):
        document = {"url": self.url, "ca": self.ca, **fields}
        return caller.ok("PUT", f"/v1/webhooks/{webhook_id}", document)

    def next(self):
        wait_until(lambda: self.requests)
        return self.requests.popleft()

    def data_until(self, last):
        """The events before that one, repeats included, of the requests that got a 204."""
        received = []
        while last not in received:
            request = self.next()
            received += request.data if request.answered == 204 else []
        return received[: received.index(last)]

    def get_request(self):
        plain, address = super().get_request()
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        secured = self.tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        self.accepted.append(secured)
        return secured, address

    def finish_request(self, request, client_address):
        self.may_shake_hands.wait()
        with suppress(OSError):
            request.do_handshake()
            super().finish_request(request, client_address)

    def take(self, request):
        self._all.append(request)
        if self.status is not None:
            request.answer(self.status)
        self.requests.append(request)
        request.is_answered.wait()
        return request.answered


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        answer = self.server.take(Request(self, body)) if len(body) == size else None
        if isinstance(answer, int):
            self.wfile.write(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\n\r\n" % answer)
            return
        self.close_connection = True
        for piece in answer or ():
            self.wfile.write(piece)


def status_of(caller, webhook_id="hook"):
    return caller.ok("GET", f"/v1/webhooks/{webhook_id}")


def once(caller, webhook_id="hook", **wanted):
    """The webhook, as soon as it has those values."""

    def found():
        status = status_of(caller, webhook_id)
        return status if wanted.items() <= status.items() else None

    return wait_until(found)


def acknowledged(caller, cursor):
    """Waits until all of the caller's webhooks have a stored position at that event, or later."""
    number = record_of(caller.broker, cursor)

    def have_passed():
        cursors = [each["cursor"] for each in caller.ok("GET", "/v1/webhooks")["items"]]
        return all(each and record_of(caller.broker, each) >= number for each in cursors)

    wait_until(have_passed)
