"""How the console's files are served. What they do is tested in a browser."""

import http.client

import pytest

from support.broker import problem
from support.cases import ROOT

FOLDER = ROOT / "proxy/pubsub_proxy/adapters/http/console"


@pytest.fixture(scope="module")
def nobody(common):
    return common.caller_with(None)


@pytest.mark.parametrize("path", ["/", "/console"])
def test_the_front_door_leads_to_the_console(nobody, path):
    answer = nobody.http.get(path)
    assert (answer.status_code, answer.headers["Location"]) == (302, "/console/")


def test_each_file_is_served_as_it_is_under_a_strict_policy(nobody):
    files = {path.name: path for path in FOLDER.glob("*.*") if path.suffix != ".py"}
    for name, path in {**files, "": files["index.html"]}.items():
        answer = nobody.http.get(f"/console/{name}")
        assert answer.content == path.read_bytes()
        rules = dict(r.split(" ", 1) for r in answer.headers["Content-Security-Policy"].split("; "))
        assert rules["default-src"] == rules["frame-ancestors"] == "'none'"
        assert set(rules.values()) == {"'none'", "'self'", "'script'"}
        known = {"If-None-Match": answer.headers["ETag"]}
        unchanged = nobody.http.get(f"/console/{name}", headers=known)
        assert (unchanged.status_code, unchanged.headers.get("Content-Type")) == (304, None)
        length = nobody.http.head(f"/console/{name}").headers["Content-Length"]
        assert int(length) == len(answer.content)


@pytest.mark.parametrize("name", ["nothing.js", "__init__.py", "../settings.py", "%2e%2e/vault.py"])
def test_nothing_else_is_served(common, nobody, name):
    # httpx would take the dots out of the path.
    connection = http.client.HTTPSConnection("localhost", common.port, context=nobody.tls)
    connection.request("GET", f"/console/{name}")
    assert connection.getresponse().status == 404
    connection.close()
    problem(nobody.http.post("/console/"), 405)


def test_its_pages_may_call_the_api(common, orgs):
    desk, own = orgs("desk", "acme", token=True), {"Origin": common.url}
    desk.subscribe()
    desk.publish({"n": 1}, headers=own)
    assert desk.stream(headers=own).data(1) == [{"n": 1}]
