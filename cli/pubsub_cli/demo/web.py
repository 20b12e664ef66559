"""`demo --web`: publishes positions without end, and makes links that sign in to the console."""

import html
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pubsub_cli.demo import fleet, story
from pubsub_cli.demo.runner import CREDENTIAL_LIFE_S, Broker, listen
from pubsub_schemas.identity import Identity
from pubsub_sgx import Client

_STEP_S = 0.4
_READ_S = 0.02


class SignIns(NamedTuple):
    link: str
    """Signs in as the dispatcher."""
    page: Path
    """Signs in as every party. As a link, that would fill a terminal."""


def make_sign_ins(broker: Broker, folder: Path) -> SignIns:
    dispatcher, *others = (party.identity for party in story.PARTIES)
    dispatcher = replace(dispatcher, roles=dispatcher.roles | {"grant"})
    everyone = html.escape(_link(broker, dispatcher, *others, story.OPERATOR))
    page = folder / "console.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={everyone}">\n')
    return SignIns(_link(broker, dispatcher), page)


def keep_moving(broker: Broker, forwarder: Client) -> None:
    """Publish for ever. The parties read too, so that the operator's page shows deliveries."""
    with ExitStack() as stack:
        streams = [stream for _, _, stream in listen(broker, stack)]
        for reports in fleet.rounds():
            forwarder.publish(reports)
            for stream in streams:
                while stream.receive(timeout_s=_READ_S):
                    pass
            time.sleep(_STEP_S)


def _link(broker: Broker, *identities: Identity) -> str:
    tokens = (broker.folder.issue_token(each, CREDENTIAL_LIFE_S) for each in identities)
    return f"{broker.url}/console/#{'&'.join(f'token={token}' for token in tokens)}"
