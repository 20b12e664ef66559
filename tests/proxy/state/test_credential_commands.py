"""What the commands on credentials write to the log."""

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.credential_ids import make_id
from pubsub_proxy.state import credential_commands
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Identity


def test_only_the_first_renewal_writes_the_rights():
    who = Identity("acme", "app", frozenset({"ops"}))
    credential, state = (
        Credential(who, 0, 60, id=make_id("acme", b"", 60, 60)),
        State(StateSettings()),
    )
    pending = [PendingRecord(n, 0, 10**9, lambda _: None) for n in (1, 2)]
    for each in pending:
        credential_commands.renew(credential, 1, state, each)
        state.credentials.renew(each.entries[0], "0")
    rights = '{"groups":["ops"],"roles":[]}'
    assert [each.entries[0].rights for each in pending] == [rights, ""]
    assert state.credentials.issued.find("acme", credential.id).rights == rights
