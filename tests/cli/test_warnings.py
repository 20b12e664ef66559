"""`subscribe` and `diagnose` show warnings. test_policy.py has those of `policy put`."""

import json

import pytest

from support.cases import rule

pytestmark = pytest.mark.processes

ODD = json.dumps([rule("units[0].temp", "exists", False)])


@pytest.mark.parametrize("durable", [(), ("--id", "s")])
def test_subscribe_warns_and_goes_on(tenant, durable):
    tenant.client().publish({"n": 1})
    result = tenant.run("subscribe", ODD, "--start", "earliest", "--count", "1", *durable)
    assert result.lines == [{"n": 1}]
    assert "Warning (odd_path): filter[0].key: a bracket" in result.stderr


def test_diagnose_notes_a_warning_about_the_filter(tenant):
    for role in (("--wait", "1"), ("--subscriber", "shop")):
        assert "The filter has a warning (odd_path)" in tenant.run("diagnose", ODD, *role).stdout


def test_diagnose_notes_warnings_about_policies(tenant):
    client = tenant.client()
    client.put_policy("spaced", {"group": "org: shop"})
    said = tenant.run("diagnose", "--subscriber", "shop").stdout
    assert "Policy spaced is for org: shop, and spaces count" in said

    client.put_policy("p", {"group": "org:shop", "filter": [rule("to", "eq", "subscriber.org")]})
    said = tenant.run("diagnose", "--subscriber", "shop").stdout
    assert "Policy p has a warning (ref_as_text): filter[0].val" in said
