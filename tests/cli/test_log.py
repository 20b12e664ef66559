import asyncio
import json
import shutil
from base64 import b64decode
from contextlib import aclosing

import pytest

from pubsub_proxy.backup.sqlite_copy import copy_to_sqlite
from pubsub_proxy.backup.survey import verify
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_proxy.log.sqlite import SqliteStore
from support.broker import Broker, problem, wait_until
from support.in_process import run, summary
from support.logs import Writer, sql, written
from support.nats import Nats


def verified(path):
    async def read():
        async with aclosing(SqliteStore(Folder(path).log)) as store:
            return await verify(store, Folder(path).log_keys())

    return asyncio.run(read())


def test_verify_sums_up_a_sound_log_and_names_the_fault_of_another(tmp_path):
    rows = summary("log", "verify", "--dir", written(tmp_path))
    ((size,),) = sql(tmp_path, "SELECT sum(length(sealed)) FROM records")
    assert rows == {
        "Records": f"7 (4 to 10), {size:,} bytes",
        "Events": "5",
        "Written": "1970-01-01T00:00:04.000000Z to 1970-01-01T00:00:10.000000Z",
        "Checkpoint": "after record 6",
        "Level": "1",
        "Key 1": "sealing; 7 records and the checkpoint",
    }
    sql(tmp_path, "DELETE FROM records WHERE number = 5")
    error = run("log", "verify", "--dir", tmp_path).error
    assert error == "record 5 of the log is missing; restore a backup"


def test_verify_does_not_make_up_an_empty_log(tmp_path):
    Folder(tmp_path).fill()
    assert "no such file" in run("log", "verify", "--dir", tmp_path).error
    assert not Folder(tmp_path).log.exists()


REPEAT = "UPDATE records SET sealed = (SELECT sealed FROM records WHERE number = 4)"


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE records SET sealed = sealed || 'x' WHERE number = 4", "record 4 .* altered"),
        ("UPDATE records SET sealed = sealed || 'x' WHERE number = 10", "record 10 .* altered"),
        (f"{REPEAT} WHERE number = 5", "record 5 .* moved"),
        ("DELETE FROM records WHERE number = 4", "record 4 .* missing"),
        ("DELETE FROM records WHERE number = 9", "record 9 .* missing"),
        ("DELETE FROM records WHERE number = 8", "record 8 .* missing"),
        ("DELETE FROM records WHERE number >= 8", "record 1 .* missing"),  # No trim covers it.
        ("DELETE FROM checkpoints WHERE part = 1", "checkpoint part 2 .* missing"),
        ("UPDATE checkpoints SET sealed = sealed || 'x'", "checkpoint part 1 .* altered"),
        ("DELETE FROM checkpoints", "record 1 .* missing"),
    ],
)
def test_each_kind_of_damage_is_named(tmp_path, damage, fault):
    sql(written(tmp_path), damage)
    with pytest.raises(LogDamaged, match=fault):
        verified(tmp_path)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("DELETE FROM checkpoints", "checkpoint 3 .* missing"),
        ("DELETE FROM records WHERE number > 2", "record 3 .* missing"),
    ],
)
def test_an_untrimmed_log_and_its_checkpoint_vouch_for_each_other(tmp_path, damage, fault):
    async def write(writer):
        await writer.publish(3)
        await writer.checkpoint()

    sql(written(tmp_path, write), damage)
    with pytest.raises(LogDamaged, match=fault):
        verified(tmp_path)


@pytest.mark.parametrize(
    ("table", "rows", "fault"),
    [
        ("checkpoints", "true", "checkpoint 6 .* another history"),
        ("records", "number <= 6", "record 4 .* does not follow"),
        ("records", "number = 10", "record 10 .* does not follow"),
    ],
)
def test_pieces_of_another_history_under_the_same_keys_are_named(tmp_path, table, rows, fault):
    ours, theirs = written(tmp_path / "ours"), tmp_path / "theirs"
    shutil.copytree(ours / "keys", theirs / "keys")
    sql(ours, f"DELETE FROM {table} WHERE {rows}")
    for row in sql(written(theirs), f"SELECT * FROM {table} WHERE {rows}"):
        sql(ours, f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
    with pytest.raises(LogDamaged, match=fault):
        verified(ours)


class Overtaken:
    """A source that gives two records a read, and lets a broker act before one of its calls."""

    def __init__(self, store, calls_before, act):
        self._store, self.calls_before, self._act = store, calls_before, act

    async def last(self):
        return await self._call(self._store.last)

    async def load_checkpoint(self):
        return await self._call(self._store.load_checkpoint)

    async def read(self, first, _):
        return await self._call(self._store.read, first, 0)

    async def _call(self, method, *arguments):
        self.calls_before -= 1
        if self.calls_before == -1:
            await self._act()
        return await method(*arguments)


@pytest.mark.parametrize("calls_before", range(8))
@pytest.mark.parametrize("through", [5, 11])
def test_a_copy_is_sound_whenever_a_trim_overtakes_it(tmp_path, calls_before, through):
    copy, reported = tmp_path / "copy", []

    async def write(writer):
        async def act():
            await writer.publish(2)
            await writer.checkpoint()
            await writer.trim(through)

        await Writer.fill(writer)
        shutil.copytree(tmp_path / "keys", copy / "keys")
        source = Overtaken(writer.log.store, calls_before, act)
        reported.append(await copy_to_sqlite(source, writer.log.keys, Folder(copy).log))
        assert source.calls_before < 0

    written(tmp_path, write)
    survey = verified(copy)
    assert reported == [survey]
    assert survey.last >= 10
    assert sql(copy, "SELECT count(*) FROM records") == [(survey.last - survey.first + 1,)]


def test_a_copy_ends_though_every_plan_is_out_of_date(tmp_path):
    """The oldest records go whenever the checkpoint has been read."""

    async def write(writer):
        store, load = writer.log.store, writer.log.store.load_checkpoint
        horizons = iter(range(5, 50, 5))

        async def load_and_trim():
            parts = await load()
            await writer.trim(next(horizons))
            return parts

        await writer.publish(50)
        await writer.checkpoint()
        store.load_checkpoint = load_and_trim
        survey = await copy_to_sqlite(store, writer.log.keys, tmp_path / "copy.sqlite")
        assert (survey.first, survey.events) == (6, 45)

    written(tmp_path, write)


@pytest.mark.processes
def test_only_operators_read_the_log_and_only_as_ciphertext_in_pages(tmp_path, monkeypatch):
    with Broker(tmp_path, "--checkpoint-bytes", "2000000") as broker:
        ann, operator = broker.caller("ann", "acme"), broker.caller("o", "ops", roles=["operator"])
        wide = [{"key": "k", "op": "in", "val": [f"secret-{i:090}" for i in range(20)]}]
        ann.ok("POST", "/v1/subscriptions:batch", {"subscriptions": [{"filter": wide}] * 1000})
        for path in ("/v1/log", "/v1/log/records?first=1", "/v1/log/checkpoint"):
            problem(ann.http.get(path), 403, "missing_role")
            problem(broker.caller_with().http.get(path), 401)
        for query in ("records", "records?first=0", f"records?first={2**64}", "checkpoint?after=x"):
            problem(operator.http.get(f"/v1/log/{query}"), 400)
        problem(operator.http.get("/v1/log/records?first=99"), 404, "no_record")

        after = wait_until(lambda: operator.ok("GET", "/v1/log/checkpoint")["next"])
        problem(operator.http.get("/v1/log/checkpoint?after=00.1"), 409, "checkpoint_replaced")
        page = operator.ok("GET", f"/v1/log/checkpoint?after={after}")["items"]
        assert 0 < sum(len(b64decode(item)) for item in page) < 1.5 * 2**20
        for item in page + operator.ok("GET", "/v1/log/records?first=1")["items"]:
            assert b"secret" not in b64decode(item)

        command = "log", "verify", "--dir", broker.dir, "--url", broker.url
        monkeypatch.setenv("PUBSUB_SGX_CERT", str(broker.issue("ann", "acme")))
        assert summary(*command)["Checkpoint"] == "after record 1"
        token = broker.issue("o", "ops", roles=["operator"], token=True)
        Folder(broker.dir).token_signer.unlink()
        assert "role operator" in run(*command).error
        monkeypatch.delenv("PUBSUB_SGX_CERT")
        monkeypatch.setenv("PUBSUB_SGX_TOKEN", token)
        assert summary(*command)["Checkpoint"] == "after record 1"


@pytest.mark.processes
def test_rotation_keeps_streams_and_cursors_and_frees_the_old_key(broker):
    ann, place = broker.caller("ann", "acme"), ("--dir", broker.dir, "--url", broker.url)
    ann.subscribe([], "all")
    stream, cursor = ann.stream(), ann.publish({"n": 1})["cursor"]
    assert "not an old key" in run("log", "drop-key", 1, *place).error

    assert run("log", "rotate", "--dir", broker.dir).status == 0
    wait_until(lambda: "sealing with log key 2" in broker.output)
    ticket = ann.ok("POST", "/v1/tickets")["ticket"]
    ann.publish({"n": 2})
    assert stream.data(2) == [{"n": 1}, {"n": 2}]
    assert broker.caller_with().stream(ticket=ticket, after=cursor).data(1) == [{"n": 2}]
    rows = summary("log", "verify", *place)
    assert (rows["Key 1"], rows["Key 2"]) == ("old; 2 records", "sealing; 1 record")
    assert "still seals 2 records" in run("log", "drop-key", 1, *place).error

    broker.stop()
    broker.flags += ["--retention-s", "1"]
    broker.start()
    operator = broker.caller("olga", "ops", roles=["operator"])
    wait_until(lambda: operator.http.get("/v1/log/records?first=2").status_code == 404)
    assert "backups need it" in wait_until(
        lambda: (done := run("log", "drop-key", 1, *place)).status == 0 and done.stderr
    )
    assert list(Folder(broker.dir).log_keys().sealing_keys) == [2]
    broker.stop()
    assert verified(broker.dir).checkpoint_key_id == 2


def test_a_key_stays_until_the_log_shows_that_the_next_is_in_use(tmp_path):
    written(tmp_path, lambda writer: writer.publish(0))
    Folder(tmp_path).change_log_keys(LogKeys.rotated)
    assert "may still use" in run("log", "drop-key", 1, "--dir", tmp_path).error


@pytest.mark.processes
def test_a_running_proxy_keeps_its_keys_if_the_file_goes_wrong(broker):
    file, keys = Folder(broker.dir).log_key, Folder(broker.dir).log_keys()
    for content, complaint in [
        (b"{", "cannot read this key"),
        (LogKeys.generate().to_json(), "of another log"),
        (keys.rotated().without(1).to_json(), "lacks key 1"),
    ]:
        file.write_bytes(content)
        wait_until(lambda: complaint in broker.output)  # noqa: B023
    broker.caller("ann", "acme").publish({})
    broker.stop()
    file.write_bytes(keys.to_json())
    assert verified(broker.dir).records_by_key == {1: 1}


@pytest.mark.parametrize(
    "change",
    [
        {"current_id": 2},
        {"current_id": [1]},
        {"cursor_key": "00"},
        {"sealing_keys": {}},
        {"sealing_keys": {"1": 7}},
        {"sealing_keys": {"1": "00" * 32, str(2**32): "00" * 32}},
    ],
)
def test_a_malformed_key_file_is_refused(change):
    with pytest.raises(ValueError, match=r"key|empty"):
        LogKeys.from_json(json.dumps(json.loads(LogKeys.generate().to_json()) | change))


@pytest.mark.processes
def test_proxies_on_copies_of_a_folder_rotate_in_two_steps(tmp_path):
    first = Folder(tmp_path / "a/broker")
    first.fill()
    with Nats(tmp_path) as nats:
        first.config.write_text(f'log = "{nats.url}"')
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        with Broker(tmp_path / "a") as a, Broker(tmp_path / "b") as b:
            assert "--stage" in run("log", "rotate", "--dir", a.dir).error
            assert run("log", "rotate", "--stage", "--dir", a.dir).status == 0
            shutil.copy(first.log_key, Folder(b.dir).log_key)
            wait_until(lambda: all("key 1; holding 1, 2" in each.output for each in (a, b)))
            at_a, at_b = a.caller("ann", "acme"), b.caller("ann", "acme")
            at_a.subscribe([], "all")
            at_a.publish({"n": 1})
            assert summary("log", "verify", "--dir", b.dir)["Key 2"] == "staged; unused"

            assert run("log", "rotate", "--dir", a.dir).status == 0
            wait_until(lambda: "sealing with log key 2" in a.output)
            at_a.publish({"n": 2})
            at_b.publish({"n": 3})
            for caller in (at_a, at_b):
                assert caller.stream().data(3) == [{"n": 1}, {"n": 2}, {"n": 3}]
            assert summary("log", "verify", "--dir", a.dir)["Key 2"].startswith("sealing; ")
