import pytest

pytestmark = pytest.mark.processes


def test_a_stored_subscription_is_put_read_listed_and_deleted(tenant):
    tenant.client().publish([{"temp": 4}, {"temp": 11}])
    made = tenant.run("subscription", "put", "warm", "temp > 8", "--start", "earliest").lines
    assert made[0]["filter"] == [{"key": "temp", "op": "gt", "val": 8}]
    assert tenant.run("subscription", "list").lines == made
    assert tenant.run("subscribe", "--id", "warm", "--count", "1").lines == [{"temp": 11}]
    assert tenant.run("subscription", "delete", "warm") == (0, "", "Deleted subscription warm.\n")
    assert "no subscription with this id" in tenant.run("subscription", "get", "warm").error


def test_a_filter_is_replaced_neither_by_accident_nor_under_a_stale_etag(tenant):
    def put(*more):
        return tenant.run("subscription", "put", "warm", *more)

    assert "Warning (odd_path)" in put("units[0].temp > 8", "--create").stderr
    etag = tenant.run("subscription", "get", "warm").lines[0]["etag"]
    assert put().status == put("[]", "--create", "--if-match", etag).status == 2
    assert "exists already" in put("[]", "--create").error
    assert put("[]", "--if-match", etag).lines[0]["filter"] == []
    assert "has changed" in tenant.run("subscription", "delete", "warm", "--if-match", etag).error
