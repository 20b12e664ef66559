import pytest

from support.broker import problem

pytestmark = pytest.mark.processes


def test_a_block_is_put_listed_lifted_and_audited(tenant):
    stolen = tenant.broker.caller("truck 7", tenant.org)
    assert tenant.run("block", "put", "truck 7") == (0, "", f"Blocked {tenant.org}/truck 7.\n")
    problem(stolen.http.post("/v1/events", json={}), 401, "blocked")
    assert [each["name"] for each in tenant.run("block", "list").lines] == ["truck 7"]

    assert tenant.run("block", "delete", "truck 7").status == 0
    problem(stolen.http.post("/v1/events", json={}), 401)
    assert tenant.broker.caller("truck 7", tenant.org).publish({})["accepted"] == 1
    trail = [(each["action"], each["target"]) for each in tenant.run("audit").lines]
    assert trail == [("block.put", "truck 7"), ("block.delete", "truck 7")]


def test_an_identity_of_another_org_cannot_be_named(tenant):
    assert "only identities of your own org" in tenant.run("block", "put", "shop/app").error
    assert tenant.run("block", "list").lines == []


def test_the_access_audit_names_the_policies_that_covered_an_event(tenant):
    def report(*arguments):
        (answer,) = tenant.run("audit", "--access", *arguments).lines
        return str(answer)

    tenant.client().put_policy("p", {"group": "org:shop"})
    tenant.client().publish({"shipment": "P7"})
    assert "org:shop" in report("shipment = P7", "--from", "2000-01-01")
    assert "org:shop" not in report("shipment = P8") + report("--until", "2000-01-01")
    assert "org:shop" in report("--from", "yesterday")
    assert tenant.run("audit", "shipment = P7").status == 2
