from pubsub_proxy.matching.backlog import MESSAGE_BYTES, MESSAGE_IDS, Backlog, Kind, Need
from support.stores import asynchronous

LOAD, CHANGES = Need(Kind.LOAD, "shop", "big"), Need(Kind.CHANGES, "shop", "small")


def row_of(_, item):
    return item.id.encode()


@asynchronous
async def test_an_id_is_sent_once_however_often_it_changes_and_not_at_all_if_it_came_and_went():
    backlog = Backlog()
    for _ in range(1000):
        backlog.add(CHANGES, ["old"])
        backlog.add(CHANGES, ["brief"], is_new=True)
        backlog.remove(CHANGES, ["brief"])
    assert backlog.take("shop", row_of) == [b"old"]


@asynchronous
async def test_a_message_is_small_and_a_colleagues_change_does_not_wait_for_a_load():
    backlog = Backlog()
    backlog.scan(LOAD, ids := [str(n) for n in range(10 * MESSAGE_IDS)])
    backlog.add(CHANGES, ["mine"])
    loaded, changed = backlog.applied(LOAD), backlog.applied(CHANGES)
    sent = backlog.take("shop", row_of)
    assert (len(sent), changed.done()) == (MESSAGE_IDS, False)
    backlog.answered("shop")
    assert (changed.done(), loaded.done()) == (True, False)
    while (rows := backlog.take("shop", row_of)) is not None:
        assert not loaded.done()
        sent += rows
        backlog.answered("shop")
    assert (sorted(sent), loaded.done()) == (sorted(map(str.encode, [*ids, "mine"])), True)
    assert not backlog.pending


@asynchronous
async def test_large_rows_go_one_to_a_message():
    backlog = Backlog()
    backlog.add(CHANGES, "abc")
    assert len(backlog.take("shop", lambda *_: bytes(MESSAGE_BYTES))) == 1
