import asyncio
import os
import shutil
import signal
import socket
import subprocess
import threading
import tomllib

import pytest

from pubsub_proxy.backup import config, folders
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.jetstream.store import JetStreamStore
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.store import StoreFailed
from pubsub_schemas.errors import Conflict, Invalid, InvalidSetting
from support.broker import COMMAND, WAIT_S, Broker, refused_stream, wait_until
from support.in_process import run, summary
from support.logs import Writer, sql, written
from support.nats import Nats


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def stored(folder):
    return [sql(folder, f"SELECT * FROM {t} ORDER BY 1, 2") for t in ("records", "checkpoints")]


def restore(source, target, log=None):
    return asyncio.run(folders.restore(Folder(source), Folder(target), LogSettings(log=log)))


def test_a_log_in_a_data_folder_is_backed_up_and_restored_to_one(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name / "broker").mkdir(parents=True)
        (tmp_path / name / "broker/config.toml").write_text('data_dir = "../data"')
    data = written(tmp_path / "old/data")
    (data / "keys").rename(tmp_path / "old/broker/keys")
    run("backup", tmp_path / "backup", "--dir", tmp_path / "old/broker")
    assert "data_dir" not in (tmp_path / "backup/config.toml").read_text()
    run("restore", tmp_path / "backup", "--dir", tmp_path / "new/broker")
    assert names(tmp_path / "new/data") == ["log.sqlite"]
    assert stored(tmp_path / "new/data") == stored(data)


def test_files_that_the_settings_name_go_with_the_keys(tmp_path):
    folder = Folder(written(tmp_path / "broker"))
    (folder.path / "tls").mkdir()
    for name in ("tls/own.pem", "unnamed.pem", "../outside.pem"):
        (folder.path / name).write_text(name)
    folder.config.write_text('server_cert = "tls/own.pem"\nca = "../outside.pem"')
    run("backup", tmp_path / "far/backup", "--dir", folder.path)
    run("restore", tmp_path / "far/backup", "--dir", tmp_path / "far/broker")
    assert names(tmp_path / "far") == ["backup", "broker"]
    assert names(tmp_path / "far/broker") == ["ca.pem", "config.toml", "keys", "log.sqlite", "tls"]
    assert (tmp_path / "far/broker/tls/own.pem").read_text() == "tls/own.pem"


@pytest.mark.processes
def test_a_backup_of_a_running_broker_restores_to_that_moment(broker, tmp_path):
    ann = broker.caller("ann", "acme")
    ann.subscribe([], "all")
    ann.grant("open", group="*")
    first = ann.publish({"n": 1})["cursor"]
    ann.publish({"n": 2})
    made = run("backup", tmp_path / "backup", "--dir", broker.dir, "--url", broker.url)
    assert "holds the keys" in made.stderr
    assert names(tmp_path / "backup") == ["ca.pem", "config.toml", "keys", "log.sqlite"]
    for path in [tmp_path / "backup", *(tmp_path / "backup").rglob("*")]:
        assert path.name == "ca.pem" or path.stat().st_mode & 0o077 == 0
    ann.ok("DELETE", "/v1/policies/open")
    undone = ann.publish({"n": 3})["cursor"]
    token = broker.issue("ann", "acme", roles=["publish", "subscribe", "grant"], token=True)

    done = run("restore", tmp_path / "backup", "--dir", tmp_path / "new/broker")
    assert "blocks and changes of policy too" in done.stderr
    assert done.stdout.splitlines()[1:] == made.stdout.splitlines()[1:]
    with Broker(tmp_path / "new") as restored:
        ann = restored.caller_with(token)
        for n in (4, 5):
            ann.publish({"n": n})
        assert ann.stream(after=first).data(2) == [{"n": 2}, {"n": 4}]
        assert ann.ok("GET", "/v1/policies/open")["group"] == "*"
        refused_stream(ann, 409, "foreign_cursor", after=undone)


@pytest.mark.processes
def test_a_backup_during_publishing_and_trimming_has_every_event_in_its_span(tmp_path):
    with Broker(tmp_path, "--retention-bytes", "2500000") as broker:
        ann, sent, stop = broker.caller("ann", "acme"), [], threading.Event()
        operator = broker.caller("olga", "ops", roles=["operator"])
        ann.subscribe([], "all")

        def publish():
            while not stop.wait(0.05):
                sent.append(ann.publish({"n": len(sent), "padding": "x" * 100_000}))

        (publisher := threading.Thread(target=publish)).start()
        try:
            wait_until(lambda: operator.http.get("/v1/log/records?first=1").status_code == 404)
            answered = len(sent)
            rows = summary(
                "backup", tmp_path / "b/broker", "--dir", broker.dir, "--url", broker.url
            )
        finally:
            stop.set()
            publisher.join()
    with Broker(tmp_path / "b") as copy:
        stream = copy.caller("ann", "acme").stream()
        stream.gap()
        numbers = [event["n"] for event in stream.data(int(rows["Events"]))]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert numbers[-1] >= answered - 1


def test_damage_leaves_neither_a_backup_nor_a_restored_folder(tmp_path):
    sql(written(tmp_path / "broker"), "DELETE FROM records WHERE number = 5")
    assert "record 5" in run("backup", tmp_path / "backup", "--dir", tmp_path / "broker").error
    assert "record 5" in run("restore", tmp_path / "broker", "--dir", tmp_path / "new").error
    assert (names(tmp_path), names(tmp_path / "new")) == (["broker", "new"], [])


@pytest.mark.processes
def test_sigterm_leaves_nothing_of_a_backup(tmp_path):
    os.mkfifo(pipe := written(tmp_path / "broker") / "pause")
    stall = (
        "import asyncio; from pubsub_proxy.log.sqlite import SqliteStore; "
        f"SqliteStore.last = lambda _: (open({str(pipe)!r}, 'w').close(), asyncio.sleep(60))[1]; "
        "from pubsub_cli.main import main; main()"
    )
    command = [COMMAND[0], "-c", stall, "backup", tmp_path / "backup", "--dir", tmp_path / "broker"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        pipe.read_bytes()
        assert len(names(tmp_path)) == 2
        assert not (tmp_path / "backup").exists()
        process.send_signal(signal.SIGTERM)
        assert process.wait(WAIT_S) == 1
    assert names(tmp_path) == ["broker"]


def test_a_broker_out_of_reach_is_named(tmp_path):
    Folder(tmp_path).fill()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        result = run("backup", tmp_path / "backup", "--dir", tmp_path, "--url", url)
    assert result.error.endswith("check --url")


def test_nothing_is_overwritten(tmp_path):
    source, other = written(tmp_path / "source"), written(tmp_path / "other")
    before = stored(other)
    assert "exists already" in run("backup", other, "--dir", source).error

    def refused(why, backup, target):
        with pytest.raises(Invalid, match=why):
            restore(backup, target)

    refused("never overwrites", source, other)
    refused("not empty", source, tmp_path)
    refused("not a backup", tmp_path, tmp_path / "new")
    assert stored(other) == before
    (other / "log.sqlite").rename(other / "log.sqlite-wal")
    refused("never overwrites", source, other)
    (other / "log.sqlite-wal").unlink()
    refused("of another log", source, other)


def test_a_backup_without_keys_restores_beside_them(tmp_path):
    source, backup, new = written(tmp_path / "source"), tmp_path / "backup", tmp_path / "new"
    (source / "config.toml").write_text('token = "secret"\nlog_password = "secret"\nport = 0\n')
    assert "no keys" in run("backup", backup, "--no-keys", "--dir", source).stderr
    assert names(backup) == ["config.toml", "log.sqlite"]
    assert (backup / "config.toml").read_text() == "port = 0\n"
    assert "has no keys" in run("restore", backup, "--dir", new).error
    shutil.copytree(source / "keys", new / "keys")
    summary("restore", backup, "--dir", new)
    assert stored(new) == stored(source)


def test_a_read_only_backup_restores_and_a_config_that_is_there_stays(tmp_path, monkeypatch):
    source, new = written(tmp_path / "source"), tmp_path / "new"
    new.mkdir()
    (new / "config.toml").write_text("# mine")
    monkeypatch.setattr(os, "access", lambda *_: False)  # No mode would keep root out.
    restore(source, new)
    assert names(new) == ["ca.pem", "config.toml", "keys", "log.sqlite"]
    assert (new / "config.toml").read_text() == "# mine"
    assert stored(new) == stored(source)


def test_only_the_setting_itself_is_cut_from_a_config():
    kept = '# log = "a"\nhost = """\nlog = "b"\n"""\n', '[[policies]]\nlog = "c"\n'
    assert config.without_settings("'log'='d' # ours\r\n".join(kept), ["log"]) == "".join(kept)
    with pytest.raises(InvalidSetting, match="one line"):
        config.without_settings('log = """\nd"""\n', ["log"])


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.mark.processes
def test_a_log_moves_from_sqlite_to_nats_and_back(broker, nats, tmp_path):
    ann, large = broker.caller("ann", "acme"), [{"padding": "x" * 400_000}] * 4
    ann.subscribe([], "all")
    cursor = ann.publish({"n": 1})["cursor"]
    ann.publish(large)
    broker.stop()
    command = "restore", broker.dir, "--dir", tmp_path / "cluster/broker", "--log", nats.url
    done = run(*command)
    assert (done.status, nats.password in done.stdout + done.stderr) == (0, False)
    assert "not empty" in run(*command).error
    with Broker(tmp_path / "cluster") as cluster:
        cluster.caller("ann", "acme").publish({"n": 2})
        assert not Folder(cluster.dir).log.exists()
        summary("backup", tmp_path / "back/broker", "--dir", cluster.dir)
    assert "log" not in tomllib.loads((tmp_path / "back/broker/config.toml").read_text())
    with Broker(tmp_path / "back") as back:
        assert back.caller("ann", "acme").stream(after=cursor).data(5) == [*large, {"n": 2}]


@pytest.mark.parametrize(
    ("write", "fails_at"),
    [(Writer.fill, 4), (Writer.fill, 9), (lambda writer: writer.publish(5), 3)],
)
@pytest.mark.processes
def test_an_interrupted_restore_is_no_log_until_it_is_repeated(
    nats, tmp_path, monkeypatch, write, fails_at
):
    source, new = written(tmp_path / "source", write), tmp_path / "new"
    append = JetStreamStore.append

    async def append_some(store, number, blob):
        if number == fails_at:
            raise StoreFailed("the link was cut", "try again")
        await append(store, number, blob)

    with monkeypatch.context() as patch:
        patch.setattr(JetStreamStore, "append", append_some)
        with pytest.raises(StoreFailed, match="cut"):
            restore(source, new, nats.url)
    assert "has not finished" in run("log", "verify", "--dir", new).error
    assert "has not finished" in run("serve", "--dir", new, "--port", 0).error

    shutil.copytree(source / "keys", tmp_path / "fork/keys")
    with pytest.raises(Conflict, match="another backup"):
        restore(written(tmp_path / "fork", lambda writer: writer.publish(10)), new, nats.url)
    restore(source, new, nats.url)
    summary("backup", tmp_path / "again", "--dir", new)
    assert stored(tmp_path / "again") == stored(source)
