"""Witnesses: servers outside the host's control that expose a log which has been rolled back.

A witness keeps one voucher for each log: a record's number and hash, signed by the broker. Since
records form a hash chain, a voucher stands for the whole history up to its record.

    The witness    replaces a voucher only with a later one that names it (`Voucher.supersedes`).
    The proxy      names a voucher only once it has found that record in its own log (`quorum`).
                   It vouches only for records that are on disk (`tracker`).
                   It answers a change, or trims a record, only once a majority holds that record
                   or a later one. It serves only once a majority holds a record of its own start.

Why no answered change is lost:

1. By the first two rules, each voucher at an honest witness extends the history of the one before.
2. Any two majorities share a witness. If that one is honest, then of two records that majorities
   have held, one is in the other's history. So a log that lacks an answered change can have no
   further record witnessed: no proxy starts on it, and none answers a change on it.
3. A voucher for a trimmed record cannot be compared with the log, and is replaced unchecked. That
   keeps 2 true. A majority held the last trimmed record, so whatever earlier record a majority has
   held is in this history. And that majority's vouchers, which are later and are checked, keep any
   other history from gaining a majority.

Why a crash never looks like a rollback: a voucher is signed only for a record on disk, so the log
holds the record of every voucher there is, however few witnesses it reached. They need not agree.
Nor can a witness raise a false alarm, since it cannot sign a voucher.

All this holds within one epoch. A reset begins a new one, and only the witnesses in the epoch that
a majority shares are heeded. Until all have accepted a reset, a liar may give the old epoch its
majority back, and so raise the old alarm.

It also holds for one list of witnesses. A list with one more or one fewer keeps 2 true, since its
majorities meet those of the old list. One with a witness replaced does only if the old witness was
stopped first (`enrolment`). docs/how-to/witnesses.md says what witnesses do not prevent.
"""
