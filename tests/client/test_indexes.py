"""Indexes, through both clients."""

import pytest

from pubsub_sgx import RefusedError
from support.broker import wait_until

pytestmark = pytest.mark.processes


def refused(call, *args, **options):
    with pytest.raises(RefusedError) as refusal:
        call(*args, **options)
    return refusal.value.code


def test_an_index_is_put_read_and_deleted(connect):
    client = connect()
    client.publish({"cargo": {"id": 7}})
    assert client.put_index("cargo.id")["path"] == "cargo.id"
    wait_until(lambda: client.get_index("cargo.id")["ready"])
    assert list(client.list_indexes()) == [{"name": "cargo.id", "path": "cargo.id", "ready": True}]
    client.delete_index("cargo.id")
    assert refused(client.get_index, "cargo.id") == "not_found"
    assert refused(client.put_index, "empty", "") == "invalid_request"


def test_an_index_is_changed_only_under_its_etag(connect):
    client = connect()
    client.put_index("main", "truck", if_none_match="*")
    old = client.get_index("main", with_etag=True)["etag"]
    new = client.put_index("main", "trailer", if_match=old)["etag"]
    assert [each["etag"] for each in client.list_indexes(with_etag=True)] == [new]
    assert {
        refused(client.put_index, "main", if_match=old),
        refused(client.put_index, "main", if_none_match="*"),
        refused(client.delete_index, "main", if_match=old),
    } == {"precondition_failed"}
    client.delete_index("main", if_match=new)


def test_a_conditional_put_whose_answer_was_lost_succeeds(connect, relay):
    client = connect(url=relay.url)
    client.whoami()  # With a connection open, the next bytes to come are an answer.
    relay.lose_next_answer = True
    assert client.put_index("truck", if_none_match="*")["path"] == "truck"
    assert relay.cuts == 1
