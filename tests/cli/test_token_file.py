"""`--token-file`, with short-lived tokens against a real broker."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from support import in_process
from support.broker import COMMAND, WAIT_S, first_line
from support.cases import rule
from support.tenant import ROLES

pytestmark = pytest.mark.processes

LIFE_S = 1.5


@pytest.fixture
def file(tmp_path):
    return tmp_path / "token"


def token_of(tenant, life_s=3600):
    return tenant.broker.issue("ann", tenant.org, roles=ROLES, token=True, valid_for_s=life_s)


def reach(tenant, file):
    return "--dir", tenant.broker.dir, "--url", tenant.broker.url, "--token-file", file


@contextmanager
def kept_fresh(tenant, file):
    stop = threading.Event()

    def renew():
        while not stop.wait(0.2):
            (draft := file.with_suffix(".new")).write_text(token_of(tenant, LIFE_S) + "\n")
            draft.replace(file)

    file.write_text(token_of(tenant, LIFE_S))
    (thread := threading.Thread(target=renew)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_worker_and_a_subscriber_outlive_their_tokens(tenant, file, tmp_path):
    definition = tmp_path / "p.toml"
    definition.write_text(
        'name = "p"\n[input]\nfilter = [{key = "n", op = "exists", val = true}]\n'
        '[[step]]\nop = "filter"\nwhere = [{key = "n", op = "ge", val = 0}]\n'
    )
    client, count = tenant.client(), 40
    client.put_subscription("results", [rule("pipeline", "eq", "p")])
    worker = "pipeline", "run", definition, "--state", tmp_path / "state"
    subscriber = "subscribe", "--consumer", "results", "--count", str(count)
    with (
        kept_fresh(tenant, file),
        started(*worker, *reach(tenant, file)) as working,
        started(*subscriber, *reach(tenant, file)) as printing,
    ):
        assert first_line(working).startswith("Running"), working.stderr.read()
        for n in range(count):
            client.publish({"n": n})
            time.sleep(3 * LIFE_S / count)
        printed, complaints = printing.communicate(timeout=WAIT_S)
        assert printing.returncode == 0, complaints
        assert [json.loads(line)["n"] for line in printed.splitlines()] == list(range(count))

        tenant.client("bob").block("ann")
        assert working.wait(WAIT_S) == 1
        assert working.stderr.read().splitlines()[-1].startswith("Error: this identity is blocked")


def test_a_file_that_is_no_longer_renewed_ends_the_command(tenant, file):
    file.write_text(token_of(tenant, LIFE_S))
    ended = in_process.run("subscribe", "--retry-for", "0.3", *reach(tenant, file))
    assert ended.status == 1
    assert ended.stderr.splitlines()[-1].startswith("Error: the credential has expired")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_reads_the_same_however_it_was_saved(tenant, file, encoding):
    file.write_bytes(f"{token_of(tenant)}\r\n".encode(encoding))
    assert in_process.run("policy", "list", *reach(tenant, file)).lines == []


def test_a_pipe_is_read_once(tenant):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:  # noqa: PTH123
        pipe.write(token_of(tenant))
        pipe.close()
        assert in_process.run("policy", "list", *reach(tenant, f"/dev/fd/{reading}")).lines == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b'{"access_token": "s3cret"}', "characters"),
        (b"\xffs3cret", "not text"),
        (b"s3cret" * 20_000, "too large"),
    ],
    ids=["missing", "json", "binary", "large"],
)
def test_a_file_without_a_token_is_refused_at_once(tenant, file, content, words):
    if content is not None:
        file.write_bytes(content)
    error = in_process.run("policy", "list", *reach(tenant, file)).error
    assert error.startswith("cannot use the token file")
    assert words in error
    assert "s3cret" not in error


def test_only_one_credential_may_be_given(tenant, file):
    file.write_text(token := token_of(tenant))
    for other in [("--token", token), ("--cert", tenant.credential()["cert"])]:
        assert "not both" in in_process.run("policy", "list", *other, *reach(tenant, file)).error
