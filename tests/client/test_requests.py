import logging
import socket
import ssl
import threading
import time
import traceback
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pubsub_proxy.identity import authority
from pubsub_sgx import Client, InputError, RefusedError, UnavailableError

pytestmark = pytest.mark.processes

NORTH = [{"key": "lat", "op": "gt", "val": 50}]


def test_whoami_by_certificate_and_by_token(connect, tenant):
    for token in (False, True):
        identity = connect("ann", token=token).whoami()
        assert (identity["org"], identity["name"]) == (tenant.org, "ann")


@pytest.mark.parametrize("name", ["north", "..", "a.b~c"])
def test_a_subscription_from_put_to_delete(connect, name):
    client = connect()
    assert client.put_subscription(name, [])["id"] == name
    client.put_subscription(name, NORTH)
    assert client.get_subscription(name)["filter"] == NORTH
    client.delete_subscription(name)
    with pytest.raises(RefusedError) as refused:
        client.delete_subscription(name)
    assert (refused.value.status, refused.value.code) == (404, "not_found")


def test_lists_go_through_every_page(connect):
    client = connect()
    ids = client.create_subscriptions([NORTH] * 2500) + client.create_subscriptions({"mine": []})
    assert ids[-1] == "mine"
    assert sorted(each["id"] for each in client.list_subscriptions()) == sorted(set(ids))
    assert len(ids) == 2501


def test_policies_blocks_and_their_audit_trail(connect):
    client, other = connect(), connect("bö b")
    made = client.create_policy({"group": "*", "fields": ["lat"]})
    assert list(client.list_policies()) == [made] == [client.get_policy(made["id"])]
    client.delete_policy(made["id"])
    assert list(client.list_policies()) == []

    client.block("bö b")
    assert [block["name"] for block in client.list_blocks()] == ["bö b"]
    with pytest.raises(RefusedError):
        other.whoami()
    client.unblock("bö b")
    assert list(client.list_blocks()) == []
    assert len(list(client.audit())) == 4


def test_explain(connect):
    client = connect()
    assert client.explain(NORTH, {"lat": 51})["matches"] is True
    assert client.explain(NORTH, {"lat": 49})["matches"] is False


def test_a_refusal_names_the_field(connect):
    with pytest.raises(RefusedError) as refused:
        connect().create_subscription([{"key": "lat", "op": "near", "val": 1}])
    error = refused.value
    assert (error.status, error.code, error.field) == (400, "invalid_filter", "filter[0].op")


def test_lost_answers_make_no_duplicates_and_no_errors(connect, relay):
    client = connect(url=relay.url)

    def losing_the_answer(call, *args):
        client.whoami()  # With a connection open, the next bytes to come are an answer.
        relay.lose_next_answer = True
        return call(*args)

    first = losing_the_answer(client.create_subscription, NORTH)["id"]
    (second,) = losing_the_answer(client.create_subscriptions, [NORTH])
    assert {each["id"] for each in client.list_subscriptions()} == {first, second}
    policy = losing_the_answer(client.create_policy, {"group": "friends"})
    assert list(client.list_policies()) == [policy]
    losing_the_answer(client.delete_subscription, first)
    assert [each["id"] for each in client.list_subscriptions()] == [second]
    assert relay.cuts == 4


def test_proxies_in_the_environment_are_ignored(connect, relay, monkeypatch):
    for name in ("https_proxy", "wss_proxy", "all_proxy"):
        monkeypatch.setenv(name, relay.url.replace("https", "http"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    client = connect(retry_for_s=0, timeout_s=5)
    with client.stream(client.create_subscription()["id"]):
        assert relay.connections == 0


def test_a_broker_that_is_not_trusted_is_not_retried(connect, relay):
    client = connect(url=relay.url, ca=None)
    with pytest.raises(UnavailableError, match="not trusted"):
        client.whoami()
    with pytest.raises(UnavailableError, match="not trusted"), client.stream():
        pass
    assert relay.connections == 2


def test_a_redirect_is_not_followed(layer, relay, tmp_path):
    class Redirect(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response_only(307)
            self.send_header("Location", relay.url.replace("https", "wss") + self.path)
            self.send_header("Content-Length", "0")
            self.send_header("Connection", "close")
            self.end_headers()

    root, tls = authority.new_authority("CA", time.time()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (ca := tmp_path / "ca.pem").write_bytes(root.public_pem())
    own = authority.sign_server(root, ["localhost"], time.time(), 600)
    (tmp_path / "own.pem").write_bytes(own.pem())
    tls.load_cert_chain(tmp_path / "own.pem")
    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with (
            layer(f"https://localhost:{server.server_port}", ca=ca, token="s3cret") as client,
            pytest.raises(RefusedError, match="HTTP 307"),
            client.stream(),
        ):
            pass
    assert relay.connections == 0


def test_a_log_at_debug_level_holds_neither_token_nor_event(connect, caplog):
    caplog.set_level(logging.DEBUG)
    client = connect(token=True)
    with client.stream(client.create_subscription()["id"]) as stream:
        client.publish({"a": "s3cret"})
        assert next(stream).data == {"a": "s3cret"}
    assert "/v1/events" in caplog.text
    assert "Bearer" not in caplog.text
    assert "s3cret" not in caplog.text


def test_an_error_holds_neither_token_nor_event(layer):
    secret = "s3cret"
    with socket.socket() as deaf, ExitStack() as stack:
        deaf.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        client = stack.enter_context(layer(url, token=secret, retry_for_s=0.1))
        with pytest.raises(UnavailableError, match="is the broker running") as failed:
            client.publish({"a": secret})
    error = failed.value
    assert (error.__cause__, error.__context__, error.in_doubt) == (None, None, 0)
    assert secret not in "".join(traceback.format_exception(error)) + repr(vars(error))


@pytest.mark.parametrize(
    ("url", "options", "problem"),
    [
        ("http://localhost", {}, "https://"),
        ("localhost:8443", {}, "https://"),
        ("https://localhost:99999", {}, "https://"),
        ("https://ann:s3cret@localhost", {}, "no password"),
        ("https://localhost", {"token": "s3cret\nX: y"}, "token"),
        ("https://localhost", {"token": "s3cret", "cert": "a.pem"}, "not both"),
        ("https://localhost", {"cert": "s3cret"}, "No such file"),
        ("https://localhost", {"ca": __file__}, "CA file"),
        ("https://localhost", {"retry_for_s": 3600}, "600 s"),
    ],
)
def test_bad_settings_are_refused_at_once(url, options, problem):
    with pytest.raises(InputError, match=problem) as refused:
        Client(url, **options)
    assert "s3cret" not in str(refused.value)
