"""What one proxy is told of a contract, another lists, explains and audits."""

from cluster.test_proxies import callers, proxies
from support.cases import rule


def test_grants_explanations_and_audits_through_the_other_proxy(single, tmp_path):
    with proxies(tmp_path, *[single.url] * 2) as pair:
        operator = pair[0].caller("ops", "ops", roles=["operator"])
        operator.ok("POST", "/v1/cluster/level:raise", {"level": 2})
        (writer, asker), shop = callers(pair, "desk", "acme"), callers(pair, "app", "shop")[1]
        writer.ok("PUT", "/v1/partners/shop", {"tags": ["customer"]})
        fields = [{"path": "truck", "pseudonym": "trucks"}]
        writer.grant("p", group="partner:customer", fields=fields, description="Trucks")
        writer.publish(event := {"truck": "truck-7"})
        writer.publish({}, params={"to": "org:port"})

        [grant] = shop.ok("GET", "/v1/grants")["items"]
        assert grant["fields"] == [{"path": "truck", "kind": "pseudonym"}]
        question = {"filter": [], "event": event, "subscriber": {"org": "shop"}}
        [got] = shop.ok("POST", "/v1/events:search", {})["items"]
        assert asker.ok("POST", "/v1/explain", question)["view"] == got["data"] != event
        trail = asker.ok("GET", "/v1/audit", params={"all": "true"})["items"]
        assert {each["action"] for each in trail} == {"partner.put", "policy.put", "publish.to"}

        wanted = {"filter": [rule("truck", "eq", "truck-7")]}
        [version] = asker.ok("POST", "/v1/audit:access", wanted)["policies"]
        assert (version["id"], version["partners"]) == ("p", ["shop"])
        writer.ok("POST", "/v1/erasures", wanted)
        assert asker.ok("POST", "/v1/audit:access", wanted)["policies"] == []
        writer.ok("PUT", "/v1/partners/shop", {"tags": ["customer"], "suspended": True})
        assert shop.ok("GET", "/v1/grants")["items"] == []
