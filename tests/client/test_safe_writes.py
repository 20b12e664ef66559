"""Conditional writes and warnings, through both clients."""

import json

import pytest

from client.script import LOST, UNSENT, Script, problem
from pubsub_sgx import InputError, RefusedError, UnavailableError
from pubsub_sgx._core.steps import Answer, Request
from support.cases import rule

ODD = [rule("units[0]", "eq", 1)]
STORED = {"id": "p", "group": "a", "filter": [], "until": None, "since": "t", "etag": '"2"'}


def refused(call, *args, **options):
    with pytest.raises(RefusedError) as refusal:
        call(*args, **options)
    return refusal.value.code


@pytest.mark.processes
def test_a_policy_that_was_read_with_its_etag_is_put_back_safely(connect):
    client = connect()
    made = client.put_policy("p", {"group": "a"}, if_none_match="*")
    read = client.get_policy("p", with_etag=True)
    assert list(client.list_policies(with_etag=True)) == [read]
    assert [client.get_policy("p")] == list(client.list_policies()) == [made]

    edited = client.put_policy("p", read | {"group": "b"})
    assert {
        refused(client.put_policy, "p", read),
        refused(client.put_policy, "p", made, if_match=read["etag"]),
        refused(client.put_policy, "p", made, if_none_match="*"),
        refused(client.delete_policy, "p", if_match=read["etag"]),
    } == {"precondition_failed"}
    client.delete_policy("p", if_match=edited["etag"])


@pytest.mark.processes
def test_a_subscription_is_too(connect):
    client = connect()
    client.put_subscription("s", if_none_match="*")
    etag = client.get_subscription("s", with_etag=True)["etag"]
    edited = client.put_subscription("s", [rule("n", "eq", 1)], if_match=etag)
    assert list(client.list_subscriptions(with_etag=True)) == [edited]
    assert {
        refused(client.put_subscription, "s", if_match=etag),
        refused(client.put_subscription, "s", if_none_match="*"),
        refused(client.delete_subscription, "s", if_match=etag),
    } == {"precondition_failed"}
    client.delete_subscription("s", if_match=edited["etag"])


@pytest.mark.processes
def test_a_write_whose_answer_was_lost_does_not_fail_its_own_precondition(connect, relay):
    client = connect(url=relay.url)

    def losing_the_answer(call, *args, **options):
        client.whoami()  # With a connection open, the next bytes to come are an answer.
        relay.lose_next_answer = True
        return call(*args, **options)

    made = losing_the_answer(client.put_policy, "p", {"group": "a"}, if_none_match="*")
    assert made == client.get_policy("p")
    read = client.get_policy("p", with_etag=True)
    edited = losing_the_answer(client.put_policy, "p", read | {"filter": tuple(ODD)})
    assert [each["code"] for each in edited["warnings"]] == ["odd_path"]
    losing_the_answer(client.delete_policy, "p", if_match=edited["etag"])
    actions = [each["action"] for each in client.audit()]
    assert actions == ["policy.put", "policy.put", "policy.delete"]

    made = losing_the_answer(client.put_subscription, "s", ODD, ttl_s=60, if_none_match="*")
    assert (made["filter"], relay.cuts) == (ODD, 4)


@pytest.mark.parametrize(
    "found",
    [
        Answer(200, json.dumps(STORED | change).encode())
        for change in ({"group": "b"}, {"fields": ["id"]}, {"since": None})
    ]
    + [problem(404)],
)
def test_if_something_else_is_stored_by_then_the_outcome_is_unknown(found):
    script = Script(LOST, problem(412), found)
    with pytest.raises(UnavailableError, match="may or may not") as failed:
        script.run(script.api.put_policy("p", {"group": "a"}, if_match='"1"'))
    assert failed.value.code == "outcome_unknown"
    assert [step.method for step in script.steps(Request)] == ["PUT", "PUT", "GET"]


def test_a_refusal_is_certain_if_no_earlier_try_was_sent():
    script = Script(UNSENT, problem(412))
    with pytest.raises(RefusedError):
        script.run(script.api.put_policy("p", {"group": "a"}, if_match='"1"'))


def test_every_page_of_a_list_asks_for_etags():
    script = Script(then=[Answer(200, b'{"items": [], "next": "p"}')])
    pages = script.api.list_policies(with_etag=True)
    for _ in range(2):
        script.run(pages.fetch())
    assert script.steps(Request)[1].target == "/v1/policies?with_etag=true&after=p"


@pytest.mark.parametrize("etag", ["", '"a"\r\nHost: b', "ä", 7])
def test_what_is_no_etag_is_not_sent(etag):
    script = Script()
    with pytest.raises(InputError, match="not an ETag"):
        script.run(script.api.delete_policy("p", if_match=etag))


@pytest.mark.processes
def test_the_warnings_of_a_batch_are_logged(connect, caplog):
    assert len(connect().create_subscriptions([[], ODD])) == 2
    assert "subscriptions[1].filter[0].key: a bracket" in caplog.text
