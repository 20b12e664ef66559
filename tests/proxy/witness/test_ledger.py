import sqlite3
from contextlib import closing

import pytest

from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.witness.ledger import FILE, Ledger
from pubsub_proxy.witness.messages import EMPTY, Head, Voucher, log_signer, new_epoch, public_key
from pubsub_schemas.errors import Invalid, Unavailable

BROKER = log_signer(LogKeys.generate())
LOG, EPOCH = public_key(BROKER), new_epoch(EMPTY)


def offer(previous, number, digest=b"a", epoch=EPOCH):
    return Voucher(epoch, previous, Head(number, digest * 32)).signed(BROKER)


def test_only_a_later_voucher_that_names_the_one_held_is_kept(tmp_path):
    with closing(Ledger(tmp_path / "new", may_create=True)) as ledger:
        ledger.accept(LOG, Voucher.first_of(EPOCH), may_reset=False)
        kept = offer(EMPTY, 5)
        assert ledger.update(LOG, kept) == kept
        for refused in [
            offer(EMPTY, 6),
            offer(Head(5, b"b" * 32), 6),
            offer(kept.head, 5, b"b"),
            offer(kept.head, 6, epoch=new_epoch(EMPTY)),
        ]:
            assert ledger.update(LOG, refused) == kept
    with closing(Ledger(tmp_path / "new")) as again:
        assert (again.key, again.logs()) == (ledger.key, {LOG: kept})
    assert (tmp_path / "new" / FILE).stat().st_mode & 0o077 == 0


def test_a_file_that_is_missing_damaged_or_too_new_is_named(tmp_path):
    with pytest.raises(Invalid, match="no such file"):
        Ledger(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(Unavailable, match="has format 2; upgrade"):
        Ledger(tmp_path)
    (tmp_path / FILE).write_bytes(b"x" * 5000)
    with pytest.raises(Unavailable, match="start a new witness"):
        Ledger(tmp_path, may_create=True)
