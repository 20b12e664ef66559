"""Whatever fills the disk, access can still be taken away and the log can still be trimmed."""

from support.broker import problem, wait_until
from support.cases import rule
from support.enrolment import id_of
from support.metrics import Scrape
from support.small_disk import BULK, broker_on_small_disk, fill, publish_until_full


def rewrite(subscriber, n, size):
    return subscriber.http.put("/v1/subscriptions/s", json=[rule("k", "eq", f"{n}" + "x" * size)])


def rewrite_until_refused(subscriber, size):
    for n in range(500):
        if not (answer := rewrite(subscriber, n, size)).is_success:
            return problem(answer, 503, "log_full")
    raise AssertionError("the rewrites were never refused")


def takes_events(publisher):
    return publisher.http.post("/v1/events", json={"bulk": BULK}).is_success


def test_a_subscriber_cannot_use_up_the_room_that_others_need(tmp_path):
    with broker_on_small_disk(tmp_path, 40) as broker:
        desk, hostile = broker.caller("desk", "acme"), broker.caller("app", "rival")
        desk.grant("p", group="*")
        desk.grant("q", group="*", fields=["id", "price"])
        assert rewrite(hostile, "first", 300_000).is_success
        publish_until_full(desk)
        for size in (300_000, 30_000, 3000, 1):
            rewrite_until_refused(hostile, size)

        desk.subscribe([], "own")
        desk.ok("DELETE", "/v1/policies/p")
        desk.grant("q", group="*", fields=["id"])
        desk.ok("PUT", "/v1/blocks/thief")
        desk.ok("DELETE", f"/v1/credentials/{id_of(broker.caller('truck', 'acme'))}")
        hostile.ok("PUT", "/v1/blocks/colleague")
        hostile.ok("DELETE", "/v1/subscriptions/s")

        broker.kill()
        broker.flags += ["--retention-s", "1"]
        broker.start()
        wait_until(lambda: takes_events(desk))
        assert rewrite(hostile, "again", 300_000).is_success
        assert [each["fields"] for each in desk.ok("GET", "/v1/policies")["items"]] == [["id"]]


def test_a_log_that_is_full_of_rewrites_alone_is_trimmed_without_waiting_for_an_event(tmp_path):
    with broker_on_small_disk(tmp_path, 16) as broker:
        desk, hostile = broker.caller("desk", "acme"), broker.caller("app", "rival")
        rewrite_until_refused(hostile, 300_000)
        wait_until(lambda: takes_events(desk))


def test_another_program_cannot_take_the_reserve(tmp_path):
    with broker_on_small_disk(tmp_path, 16) as broker:
        desk, nobody = broker.caller("desk", "acme"), broker.caller_with(None)
        operator = broker.caller("prometheus", "ops", roles=["operator"])
        desk.subscribe([], "s")
        for n in range(40):
            desk.grant(f"p{n}", group="org:shop")
        desk.publish({"n": -1})
        wait_until(lambda: any((broker.disk / "log.sqlite-reserve").glob("*")))
        filler = fill(broker.disk)
        stored = publish_until_full(desk)

        degraded = {"status": "degraded", "problems": ["log_full"]}
        wait_until(lambda: nobody.http.get("/readyz").json() == degraded)
        problem(nobody.http.get("/readyz?strict=true"), 503)
        assert [Scrape(operator).total(name) for name in ("log_up", "log_full")] == [1, 1]
        for n in range(39):
            desk.ok("DELETE", f"/v1/policies/p{n}")
        broker.kill()
        fill(broker.disk)
        broker.start()
        desk.ok("DELETE", "/v1/policies/p39")
        desk.ok("PUT", "/v1/blocks/thief")
        desk.ok("DELETE", f"/v1/credentials/{id_of(broker.caller('truck', 'acme'))}")
        stream = desk.stream(consumer="work")
        assert [each["n"] for each in stream.data(1 + stored)] == list(range(-1, stored))

        filler.unlink()
        wait_until(lambda: desk.http.post("/v1/events", json={"n": "again"}).is_success)
        assert stream.data(1) == [{"n": "again"}]
        assert nobody.ok("GET", "/readyz?strict=true") == {"status": "ready"}


def test_a_full_disk_takes_a_suspension_a_partners_delete_and_an_erasure(tmp_path):
    with broker_on_small_disk(tmp_path, 16) as broker:
        desk, shop = broker.caller("desk", "acme"), broker.caller("app", "shop")
        # Far more than an org may write to the reserve, so a suspension must not store it again.
        large = {"values": {"ids": [f"{n:020}" for n in range(5000)]}}
        for org in ("shop", "rival", "gone"):
            desk.ok("PUT", f"/v1/partners/{org}", large)
        desk.grant("p", group="partner:*", fields=["n"])
        shop.subscribe()
        desk.publish([{"n": "erased"}, {"n": "kept"}])
        wait_until(lambda: any((broker.disk / "log.sqlite-reserve").glob("*")))
        fill(broker.disk)
        publish_until_full(desk)

        desk.ok("PUT", "/v1/partners/rival", {**large, "suspended": True})
        desk.ok("DELETE", "/v1/partners/gone")
        desk.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", "erased")]})
        broker.kill()
        broker.start()
        partners = desk.ok("GET", "/v1/partners")["items"]
        assert {each["org"]: each["suspended"] for each in partners} == {
            "rival": True,
            "shop": False,
        }
        assert shop.stream().data(1) == [{"n": "kept"}]


def test_retention_makes_room_on_a_disk_that_stays_full(tmp_path):
    with broker_on_small_disk(tmp_path, 24, "--retention-s", "4") as broker:
        desk = broker.caller("desk", "acme")
        publish_until_full(desk)
        fill(broker.disk)
        wait_until(lambda: takes_events(desk))


def test_deletes_of_many_subscriptions_cannot_use_up_the_reserve(tmp_path):
    with broker_on_small_disk(tmp_path, 16) as broker:
        desk, hostile = (
            broker.caller("desk", "acme"),
            broker.caller("n" * 255, "o" * 255, token=True),
        )
        desk.grant("p", group="*")
        batch = {"subscriptions": [{"id": f"{n:0128}", "filter": []} for n in range(1000)]}
        ids = hostile.ok("POST", "/v1/subscriptions:batch", batch)["ids"]
        fill(broker.disk)
        wait_until(lambda: not takes_events(desk))
        answers = (hostile.http.delete(f"/v1/subscriptions/{each}") for each in ids)
        problem(next(each for each in answers if not each.is_success), 503, "log_full")
        desk.ok("DELETE", "/v1/policies/p")
        desk.ok("PUT", "/v1/blocks/thief")
