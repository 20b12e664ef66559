import signal
import subprocess
import sys

import pytest

from support.broker import WAIT_S, first_line, is_gone, wait_until

pytestmark = pytest.mark.processes

IDLE_WORKER = """
import os, time
from pubsub_cli.workers import run_workers
from pubsub_proxy.app.settings import Settings
run_workers(Settings(port=0), lambda _: (print(os.getpid(), flush=True), time.sleep(60)))
"""


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR2], ids=["reload", "re-execute"])
def test_a_signal_that_gunicorn_would_act_on_ends_it_as_it_does_one_proxy(number):
    with subprocess.Popen([sys.executable, "-c", IDLE_WORKER], stdout=subprocess.PIPE) as parent:
        try:
            worker = int(first_line(parent))
            parent.send_signal(number)
            assert parent.wait(WAIT_S) == -number
        finally:
            parent.kill()
    wait_until(lambda: is_gone(worker))
