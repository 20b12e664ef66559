import os
import subprocess

import pytest

from support.broker import COMMAND, WAIT_S
from support.in_process import run

pytestmark = pytest.mark.processes

ANN, BOB = EVENTS = [{"driver": "Ann Lee"}, {"driver": "Bob"}]


def drivers(tenant):
    return [each for each in tenant.visible() if "driver" in each]


def test_in_a_pipe_it_needs_yes_and_spares_later_events(tenant):
    tenant.client().publish(EVENTS)
    unconfirmed = tenant.run("erase", "driver = Ann Lee", stdin=b"y\n")
    assert (unconfirmed.status, "add --yes" in unconfirmed.stderr) == (1, True)
    assert drivers(tenant) == EVENTS
    (erasure,) = tenant.run("erase", "driver = Ann Lee", "--yes").lines
    tenant.client().publish(ANN)
    assert drivers(tenant) == [BOB, ANN]
    assert tenant.run("audit").lines == []
    assert erasure["id"] in [each["target"] for each in tenant.run("audit", "--all").lines]


@pytest.mark.parametrize(("typed", "status", "left"), [(b"\n", 1, EVENTS), (b"y\n", 0, [BOB])])
def test_on_a_terminal_it_shows_the_filter_and_asks(tenant, typed, status, left):
    tenant.client().publish(EVENTS)
    reach = "--url", tenant.broker.url, "--ca", tenant.broker.ca
    command = [*COMMAND, "erase", "driver = Ann Lee", *reach, "--cert", tenant.credential()["cert"]]
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:  # noqa: PTH123
        keys.write(typed)
        result = subprocess.run(command, stdin=stdin, capture_output=True, timeout=WAIT_S)
    assert b'"val":"Ann Lee"}]. Some may be hidden from you.' in result.stderr
    assert b"It cannot be undone.\nGo ahead? [y/N]" in result.stderr
    assert (result.returncode, drivers(tenant)) == (status, left)


def test_everything_is_erased_only_by_an_explicit_empty_filter(tenant):
    tenant.client().publish(EVENTS)
    assert tenant.run("erase", "--yes").status == 2
    assert "KEY OPERATOR VALUE" in tenant.run("erase", "", "--yes").error
    assert f"erases ALL events that {tenant.org}" in tenant.run("erase", "[]").stderr
    assert drivers(tenant) == EVENTS
    assert "Warning: the filter tests nothing" in tenant.run("erase", "[]", "--yes").stderr
    assert drivers(tenant) == []


def test_warnings_and_a_missing_role_come_before_the_question(tenant):
    assert "Warning (odd_path)" in tenant.run("erase", "crew[0] = Bob").stderr
    broker = tenant.broker
    credential = broker.issue("bob", tenant.org, roles=["admin"])
    result = run("erase", "a = 1", "--dir", broker.dir, "--url", broker.url, "--cert", credential)
    assert "needs the roles admin and grant" in result.error
