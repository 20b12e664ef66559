"""Stands in for an interpreter, and runs a matcher that dies of any event marked fatal.

Its first argument is the org for whose readers and queries it does, or `all`.
"""

import os
import sys

from pubsub_matcher.session import Session
from pubsub_schemas import link

fatal_for, _, _, _, code, *sys.argv[1:] = sys.argv[1:]
receive, frail = Session.receive, set()


def receive_or_die(self, header, body):
    if header["type"] == "change" and fatal_for in (header["org"], "all"):
        frail.update(row[1] for row in link.rows(body) if row[0] == "reader")
    if header["type"] == "match" and b'"fatal"' in body:
        readers = header.get("readers")
        if frail - set(header.get("without") or ()) if readers is None else frail & set(readers):
            os._exit(1)
    is_fatal_query = header["type"] == "query" and b'"fatal"' in body
    if is_fatal_query and fatal_for in (header["queue"].removeprefix("query "), "all"):
        os._exit(1)
    receive(self, header, body)


Session.receive = receive_or_die
exec(code)
