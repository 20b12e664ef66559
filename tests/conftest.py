"""This file is read on PyPy too, where only the standard library and pytest are installed."""

import re
import signal
import sys
from pathlib import Path

import pytest

# A background job, or one under nohup, ignores these. So would the processes that tests send them
# to, but a handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# Every test in these folders counts as marked `processes`.
PROCESS_FOLDERS = [
    Path(__file__).parent / name
    for name in (
        *("cluster", "console", "docker", "edge", "gramine", "system"),
        *("mqtt", "transports", "webhooks"),
    )
]
# These start many brokers, to test the log or a protocol. A matcher that lives for seconds takes a
# quarter of the CPU time on CPython that it takes on PyPy, whose JIT it never gets to profit from.
CPYTHON_MATCHERS = re.compile(
    r"tests/(cluster|mqtt|webhooks|witnesses|chaos/test_tampering|system/test_"
    r"(audit|certificates|event_ids|full_disk|indexes|log_time|lost_records|retention))\b"
)
# Python's audit events for the ways to start a process.
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"}


def pytest_addoption(parser):
    meaning = "leave out the tests marked `processes`, and fail any other that starts one"
    parser.addoption("--no-processes", action="store_true", help=meaning)
    parser.addoption("--optee", action="store_true", help="run the edge data plane in OP-TEE")


def pytest_configure(config):
    if config.getoption("--no-processes"):
        config.option.markexpr = "not processes"
    # A port is chosen a second or more before its server listens, so each of xdist's workers
    # chooses from ports of its own.
    if worker := getattr(config, "workerinput", None):
        from pubsub_loadgen.broker import server_process

        number, count = int(worker["workerid"].removeprefix("gw")), worker["workercount"]
        server_process._CHOSEN_PORTS = server_process._CHOSEN_PORTS[number::count]


def pytest_itemcollected(item):
    if any(folder in item.path.parents for folder in PROCESS_FOLDERS):
        item.add_marker("processes")


@pytest.fixture(scope="session", autouse=True)
def _keep_the_quick_tier_quick(request):
    def refuse_processes(event, _):
        if event in PROCESS_EVENTS and is_on:
            pytest.fail("this test starts a process; mark it with `pytest.mark.processes`")

    # An audit hook cannot be removed, only switched off.
    if is_on := request.config.getoption("--no-processes"):
        sys.addaudithook(refuse_processes)
    yield
    is_on = False


@pytest.fixture(autouse=True)
def _choose_the_matchers_interpreter(request):
    """Brokers that tests share are started before this, and so keep PyPy."""
    with pytest.MonkeyPatch.context() as patch:
        if CPYTHON_MATCHERS.match(request.node.nodeid):
            patch.setenv("PUBSUB_SGX_PYPY", sys.executable)
        yield


@pytest.fixture
def broker(tmp_path):
    """A running broker of the test's own."""
    from support.broker import Broker

    with Broker(tmp_path) as running:
        yield running
