"""The images, built and run: `make test-images`.

This needs a builder and a base image, so its name keeps it out of `make test`.
"""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from support.broker import Caller
from support.builders import build, described, find_builder, running_stack
from support.cases import ROOT
from support.compose import builds

pytestmark = pytest.mark.timeout(1500)  # A first build downloads Python, PyPy and every package.


@pytest.fixture(scope="module")
def builder():
    return find_builder()


@pytest.fixture
def stack(builder, tmp_path):
    with running_stack(builder, tmp_path) as running:
        yield running


@pytest.fixture
def caller(stack, tmp_path, request):
    """Gets the CA and a token from the proxy's container, as docs/how-to/containers.md does."""
    broker = SimpleNamespace(url=f"https://localhost:{stack.port}", ca=tmp_path / "ca.pem")
    broker.ca.write_text(stack.run("proxy", "cat", "/var/lib/pubsub-sgx/ca.pem"))

    def make(*flags):
        token = stack.run("proxy", "pubsub-sgx", "issue", "app", "--token", *flags)
        request.addfinalizer((made := Caller(broker, token)).close)
        return made

    return make


def test_an_event_passes_from_a_publisher_to_a_partner_and_outlasts_a_restart(stack, caller):
    acme, shop = caller("--org=acme", "--role=publish", "--role=grant"), caller("--org=shop")
    acme.ok("PUT", "/v1/partners/shop", {"tags": ["customer"]})
    acme.grant("customers", group="partner:customer", fields=["truck", "lat"])
    shop.subscribe([{"key": "lat", "op": "gt", "val": 50}])
    stream = shop.stream()
    acme.publish([{"truck": "truck-7", "lat": lat, "price": 900} for lat in (49, 51)])
    assert stream.data(1) == [{"truck": "truck-7", "lat": 51}]

    matchers = caller("--org=ops", "--role=operator").ok("GET", "/v1/cluster")["matchers"]
    assert [each["interpreter"].split()[0] for each in matchers] == ["PyPy", "PyPy"]
    assert "<script" in shop.http.get("/console", follow_redirects=True).text

    services = "matcher-0", "matcher-1", "proxy"
    for service in services:
        assert stack.run(service, "id", "-u") == "10001"
        stack.stop(service)
    for service in services:
        stack.start(service)
    assert shop.stream().data(1) == [{"truck": "truck-7", "lat": 51}]


def test_the_pipelines_image_turns_positions_into_an_arrival(stack, caller):
    app = caller("--org=port")
    stack.add("pipeline", PIPELINE_TOKEN=app.headers["Authorization"].removeprefix("Bearer "))
    arrivals = app.subscribe([{"key": "arrived", "op": "exists", "val": True}])
    route = enumerate([40.5, 40.64, 40.64, 40.64])
    ship = {"MMSI": 7, "VesselName": "ALICE", "LON": -74.1}
    app.publish([{**ship, "BaseDateTime": f"2020-06-30T00:{i}0:00", "LAT": n} for i, n in route])
    [arrival] = app.stream(subscription=arrivals).data(1)
    assert (arrival["vessel"], arrival["arrived"]) == ("ALICE", "2020-06-30T00:10:00")
    assert stack.run("pipeline", "id", "-u") == "10001"
    stack.stop("pipeline")


def test_a_build_that_lacks_one_of_our_packages_fails(builder, tmp_path):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in filter(None, tracked.split("\0")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, tmp_path / name)
    with (tmp_path / ".dockerignore").open("a") as ignored:
        ignored.write("policy/pubsub_policy\n")
    for how in builds(described()).values():
        failed = build(builder, {**how, "context": tmp_path})
        assert failed.returncode != 0, how["target"]
        assert "policy/pubsub_policy" in failed.stdout[-3000:]
