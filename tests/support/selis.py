"""Speaks the SELIS protocol as its clients do, with none of the adapter's code."""

import json
import re
import socket
import ssl

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.broker import WAIT_S, cap_buffer

PUBLISHER = "--selis-port", "0", "--selis-publisher", "acme/gateway"


def rule(key, op, val, kind=None):
    return {"key": key, "val": val, "op": op, **({"type": kind} if kind else {})}


class Selis:
    def __init__(self, broker):
        found = re.findall(r"SELIS ports: (\d+) \(REST\), (\d+) \(lines\), (\d+)", broker.output)
        self.rest_port, self.port, self.wsport = map(int, found[-1])
        self.tls = ssl.create_default_context(cafile=broker.ca)
        url = f"https://localhost:{self.rest_port}"
        self.http = httpx.Client(base_url=url, verify=self.tls, timeout=WAIT_S, trust_env=False)
        self._opened = [self.http]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._opened:
            each.close()

    def post(self, path, body):
        answer = self.http.post(path, json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def publish(self, *publications):
        for publication in publications:
            assert self.post("/publish", publication) == {}

    def subscribe(self, token, rules=(), name=""):
        body = {"authHash": token, "subscriptionId": name, "data": list(rules)}
        return self.post("/subscribe", body)["subscriptionId"]

    def open(self, kind="lines", **options):
        self._opened.append((Lines if kind == "lines" else Frames)(self, **options))
        return self._opened[-1]

    def connect(self, token, name="", kind="lines"):
        opened = self.open(kind)
        opened.send(json.dumps({"authHash": token, "subscriptionId": name}) + "\n")
        return opened


class _Reader:
    def take(self, count):
        return [json.loads(self.line()) for _ in range(count)]


class Lines(_Reader):
    def __init__(self, selis, port=None):
        plain = socket.create_connection(("127.0.0.1", port or selis.port), WAIT_S)
        cap_buffer(plain)
        self.socket = selis.tls.wrap_socket(
            plain, server_hostname="localhost", suppress_ragged_eofs=False
        )
        self._file = self.socket.makefile("rb")

    def send(self, text):
        self.socket.sendall(text.encode())

    def line(self):
        return self._file.readline().decode()

    def ends(self, *codes):
        """Expects a reset next. The Java client would not notice an orderly close."""
        with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
            self.line()

    def close(self):
        self._file.close()
        self.socket.close()


class Frames(_Reader):
    def __init__(self, selis, **options):
        url = f"wss://localhost:{selis.wsport}"
        self.socket = connect(
            url, ssl=selis.tls, proxy=None, close_timeout=0.2, **options
        ).__enter__()
        cap_buffer(self.socket.socket)

    def send(self, text):
        self.socket.send(text)

    def line(self):
        return self.socket.recv(WAIT_S)

    def ends(self, *codes):
        with pytest.raises(ConnectionClosed) as closed:
            self.line()
        assert (closed.value.rcvd and closed.value.rcvd.code) in codes

    def close(self):
        self.socket.close()
