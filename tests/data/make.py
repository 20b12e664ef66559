"""Makes the folder that pins the present stored format. Run it once for each new format:

    PYTHONPATH=tests python tests/data/make.py tests/data/format-N

It takes half a minute, and needs NATS: only proxies of a shared log write holds.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from pubsub_proxy.identity import authority
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import ROLES
from support.broker import Broker, lone_matcher, wait_until
from support.logs import summary
from support.nats import Nats

WARNING = "THROWAWAY TEST KEY. It is public: never use it for a real broker."
AGES_S = 7000 * 365 * 86400
YEAR_2000_S = 946684800
# The first event expires, which brings a checkpoint and a trim. The rest must not, until copied.
RETENTION_S, HEAD_START_S = 24, 18


def make(destination):
    with tempfile.TemporaryDirectory() as name, Nats(Path(name)) as nats:
        folder = Folder(Path(name) / "broker")
        with (
            mock.patch("time.time", return_value=YEAR_2000_S),
            mock.patch.object(authority, "AUTHORITY_LIFETIME_S", AGES_S),
        ):
            folder.fill()
        folder.config.write_text(f'log = "{nats.url}"\nretention_s = {RETENTION_S}\n')
        with Broker(Path(name)) as broker, lone_matcher(folder.path) as (_, address):
            pinned = write_history(broker, address)
            print(summary("backup", destination, "--dir", broker.dir))
    copy = Folder(destination)
    copy.config.write_text(f"retention_s = {AGES_S}\n")
    (destination / "pinned.json").write_text(json.dumps(pinned, indent=2) + "\n")
    (copy.keys / "server.pem").unlink()  # It would expire. A start makes another.
    for path in set(copy.keys.iterdir()) - {copy.log_key}:
        path.write_text(f"{WARNING}\n{path.read_text()}")
    keys = {"warning": WARNING, **json.loads(copy.log_key.read_text())}
    copy.log_key.write_text(json.dumps(keys, indent=2) + "\n")


def write_history(broker, matcher):
    """Each kind of change is made twice: `early` is in the checkpoint, and `late` after it."""

    def token(name, org, roles=("subscribe",)):
        return broker.issue(name, org, roles=roles, token=True, valid_for_s=AGES_S)

    tokens = {"ann": token("ann", "acme", ROLES), "bob": token("bob", "port")}
    tokens["pardoned, before"] = token("early-pardoned", "acme")
    ann = broker.caller_with(tokens["ann"])
    ann.subscribe([], "all")
    cursors = {"trimmed": ann.publish({"id": "trimmed"})["cursor"]}
    time.sleep(HEAD_START_S)
    cursors["early"] = change_everything(ann, "early", matcher)
    wait_until(lambda: ann.http.get("/v1/log/records?first=1").status_code == 404)
    Folder(broker.dir).change_log_keys(lambda keys: keys.rotated())
    wait_until(lambda: "sealing with log key 2" in broker.output)
    cursors["late"] = change_everything(ann, "late", matcher)
    tokens["pardoned, after"] = token("early-pardoned", "acme")
    return {"cursors": cursors, "tokens": tokens, "matcher": matcher}


def change_everything(ann, age, matcher):
    mine = [{"key": "id", "op": "eq", "val": age}]
    ann.subscribe(mine, age, ttl_s=86400)
    ann.ok("DELETE", f"/v1/subscriptions/{ann.subscribe([], f'{age}-deleted')}")
    ann.grant(age, group="org:port", filter=mine, fields=["id", "big"])
    ann.grant(f"{age}-deleted", group="*", since=None)
    ann.ok("DELETE", f"/v1/policies/{age}-deleted")
    ann.ok("PUT", f"/v1/blocks/{age}-blocked")
    ann.ok("PUT", f"/v1/blocks/{age}-pardoned")
    ann.ok("DELETE", f"/v1/blocks/{age}-pardoned")
    ann.ok("POST", "/v1/cluster/matchers", {"address": matcher})
    ann.ok("DELETE", f"/v1/cluster/matchers/{matcher}")
    event = {"id": age, "big": 2**70, "hidden": "ü"}
    cursor = ann.publish(event, headers={"Idempotency-Key": age})["cursor"]
    ann.publish([{"id": f"{age}-sent"}, {"id": f"{age}-sent-too"}], params={"to": "org:port"})

    def acknowledge(consumer_id, **query):
        stream = ann.stream(subscription="all", **query)
        stream.ack(cursor)
        wait_until(
            lambda: consumer_id in {c["id"] for c in ann.ok("GET", "/v1/consumers")["items"]}
        )
        return stream

    acknowledge(f"{age}:0/1:id", consumer=age, shard="0/1", by="id")  # It stays open, and held.
    acknowledge(f"{age}-deleted", consumer=f"{age}-deleted").close()
    wait_until(lambda: ann.http.delete(f"/v1/consumers/{age}-deleted").is_success)
    return cursor


if __name__ == "__main__":
    make(Path(sys.argv[1]))
