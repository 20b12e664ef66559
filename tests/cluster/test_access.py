"""TLS and credentials between a proxy and NATS."""

import base64
import binascii
import json
import logging
import re
import traceback
from contextlib import suppress

import orjson
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.jetstream import opening
from pubsub_proxy.log.jetstream.access import read_access
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.store import StoreFailed
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.identity import Identity
from support.broker import wait_until
from support.manual import manual
from support.nats import CONFIGS, USER, Nats
from support.stores import NatsLog, asynchronous

PLAIN = "listen: $NATS_LISTEN\njetstream {store_dir: $NATS_STORE_DIR}\n"
SECRET = "hunter2-secret"


@pytest.fixture(autouse=True)
def _nothing_secret_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert not [each for each in caplog.get_records("call") if SECRET in each.getMessage()]


def bare_url(servers, scheme="nats", credentials=""):
    return f"{scheme}://{credentials}127.0.0.1:{servers.nodes[0].port}"


async def assert_works(servers, url, **settings):
    async with NatsLog(servers) as log:
        store = await log.store(url, **settings)
        await store.append(1, b"one")
        assert await store.read(1, 0) == [b"one"]


async def refusal(servers, url, kind=InvalidSetting, **settings):
    with pytest.raises(kind) as caught:
        await assert_works(servers, url, **settings)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value.detail


@asynchronous
async def test_a_password_comes_from_settings_or_the_url(single):
    url = bare_url(single)
    await assert_works(single, url, log_user=USER, log_password=single.password)
    escaped = "".join(f"%{byte:02x}" for byte in single.password.encode())
    await assert_works(single, bare_url(single, credentials=f"{USER}:{escaped}@"))
    for said in [
        await refusal(single, url),
        await refusal(single, url, log_user=USER, log_password=SECRET),
        await refusal(single, bare_url(single, credentials=f"{USER}:{SECRET}@")),
    ]:
        assert "refused the credentials" in said


@asynchronous
async def test_a_token_comes_from_settings_or_the_url(tmp_path):
    with Nats(tmp_path, config=f'{PLAIN}authorization {{token: "{SECRET}"}}') as servers:
        await assert_works(servers, bare_url(servers), log_token=SECRET)
        await assert_works(servers, bare_url(servers, credentials=f"{SECRET}@"))
        assert "credentials" in await refusal(servers, bare_url(servers), log_token=f"{SECRET}2")


@asynchronous
async def test_the_subjects_that_the_manual_lists_are_enough(tmp_path, caplog):
    page = manual("cluster")
    lists = re.search(r"must publish to (.*?)and subscribe to (.*?)\n\n", page, re.DOTALL).groups()
    publish, subscribe = (re.findall("`(.*?)`", each) for each in lists)
    rules = f"permissions: {{publish: {json.dumps(publish)}, subscribe: {json.dumps(subscribe)}}}"
    config = (CONFIGS / "single.conf").read_text().replace("PASSWORD}", f"PASSWORD, {rules}}}")
    with Nats(tmp_path, config=config) as servers:
        async with NatsLog(servers) as log:
            stores, blob = [await log.store(), await log.store()], bytes(2_000_000)
            for number, store in enumerate(stores, 1):
                await store.wait_for(number - 1)
                async with store.writer_token():
                    await store.append(number, blob)
                await store.save_checkpoint(number, [blob])
            await stores[0].trim(1)
            assert await stores[0].read(2, 0) == await stores[0].load_checkpoint() == [blob]
            assert "WARNING" not in caplog.text
            with suppress(TimeoutError):
                await (await log.client()).request("other", timeout=0.01)
        wait_until(lambda: "Violation" in servers.nodes[0].output)
        assert servers.nodes[0].output.count("Violation") == 1


class Nkey:
    """Enough of NATS's keys and JWTs to set up a server that asks for a .creds file."""

    def __init__(self, letter):
        self._key = Ed25519PrivateKey.generate()
        kind = (ord(letter) - ord("A")) << 3
        self.public = self._text(bytes([kind]) + self._key.public_key().public_bytes_raw())
        prefix = bytes([(ord("S") - ord("A")) << 3 | kind >> 5, (kind & 31) << 3])
        self.seed = self._text(prefix + self._key.private_bytes_raw())

    def issue(self, subject, kind, **claims):
        body = {"iss": self.public, "sub": subject.public, "iat": 1}
        body["nats"] = {"type": kind, "version": 2, **claims}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
        signed = b".".join(self._base64(orjson.dumps(part)) for part in parts)
        return (signed + b"." + self._base64(self._key.sign(signed))).decode()

    @staticmethod
    def _text(raw):
        checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
        return base64.b32encode(raw + checksum).decode().rstrip("=")

    @staticmethod
    def _base64(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")


@asynchronous
async def test_a_creds_file_signs_in(tmp_path):
    operator, system, account, user = map(Nkey, "OAAU")
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = {**free, **dict.fromkeys(("conn", "disk_storage", "streams"), -1)}
    config = f"""{PLAIN}
        operator: {operator.issue(operator, "operator")}
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload {{
            {system.public}: {operator.issue(system, "account")}
            {account.public}: {operator.issue(account, "account", limits=limits)}
        }}"""

    def creds(seed):
        lines = ["-----BEGIN NATS USER JWT-----", account.issue(user, "user", **free)]
        lines += ["------END NATS USER JWT------", "", "-----BEGIN USER NKEY SEED-----", seed]
        (tmp_path / "user.creds").write_text(
            "\r\n".join([*lines, "------END USER NKEY SEED------"])
        )
        return tmp_path / "user.creds"

    with Nats(tmp_path, config=config) as servers:
        url = bare_url(servers)
        await assert_works(servers, url, log_creds=creds(user.seed))
        assert "credentials" in await refusal(servers, url, log_creds=creds(Nkey("U").seed))
        assert "lacks a user's JWT or seed" in await refusal(servers, url, log_creds=creds(SECRET))


@asynchronous
async def test_tls_checks_both_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_START_S", 1)
    ours, other = Folder(tmp_path / "ours"), Folder(tmp_path / "other")
    for folder in (ours, other):
        folder.fill()
    server = ours.server_certificate(["127.0.0.1"])
    good, bad = (each.issue_certificate(Identity("o", "proxy"), 3600) for each in (ours, other))
    tls = f'tls {{cert_file: "{server}", key_file: "{server}", ca_file: "{ours.ca}", verify: true}}'
    with Nats(tmp_path, config=PLAIN + tls) as servers:
        url = bare_url(servers, "tls")
        await assert_works(servers, url, log_ca=ours.ca, log_cert=good)
        assert "is not trusted" in await refusal(servers, url, log_ca=other.ca, log_cert=good)
        assert "is not trusted" in await refusal(servers, url, log_cert=good)
        by_name = url.replace("127.0.0.1", "localhost")
        assert "mismatch" in await refusal(servers, by_name, log_ca=ours.ca, log_cert=good)
        # Under TLS 1.3 the server's alert comes after the handshake, and its reset can overtake it.
        for certificate in (None, bad):
            kinds = (InvalidSetting, StoreFailed)
            said = await refusal(servers, url, kinds, log_ca=ours.ca, log_cert=certificate)
            assert "log_cert" in said


@asynchronous
async def test_asking_for_tls_never_falls_back_to_plain_text(single, tmp_path):
    folder = Folder(tmp_path)
    folder.fill()
    assert "does not offer TLS" in await refusal(single, single.url.replace("nats:", "tls:"))
    assert "does not offer TLS" in await refusal(single, single.url, log_ca=folder.ca)


@asynchronous
async def test_a_server_that_is_down_is_named_without_its_password(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_START_S", 0.2)
    servers = Nats(tmp_path)
    said = await refusal(servers, bare_url(servers, credentials=f"u:{SECRET}@"), StoreFailed)
    assert said.startswith(f"cannot connect to NATS at 127.0.0.1:{servers.nodes[0].port};")


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"log": f"http://u:{SECRET}@localhost"}, "log"),
        ({"log": f"nats://u:{SECRET}"}, "log"),
        ({"log": f"nats://u:{SECRET}/x@localhost"}, "log"),
        ({"log": f"nats://{SECRET}#x@localhost"}, "log"),
        ({"log": f"nats://[{SECRET}"}, "log"),
        ({"log": f"nats://{SECRET},x@localhost"}, "log"),
        ({"log": "nats://localhost,"}, "log"),
        ({"log": f"nats://{SECRET}@localhost", "log_token": SECRET}, "log"),
        ({"log_user": "u", "log_password": SECRET, "log_token": SECRET}, "log"),
        ({"log_password": SECRET}, "log_user"),
        ({"log_ca": "missing"}, "log_ca"),
        ({"log_cert": "missing"}, "log_cert"),
        ({"log_creds": "missing"}, "log_creds"),
    ],
)
def test_a_bad_setting_is_named_but_not_quoted(tmp_path, settings, field):
    settings = {name: tmp_path / v if v == "missing" else v for name, v in settings.items()}
    with pytest.raises(InvalidSetting) as caught:
        read_access(LogSettings(**{"log": "nats://localhost", **settings}))
    assert caught.value.field == field
    assert SECRET not in caught.value.detail


def test_printing_the_settings_shows_no_secret():
    settings = Settings(log=f"nats://{SECRET}@localhost", log_password=SECRET, log_token=SECRET)
    assert SECRET not in repr(settings)
