"""Stands in for an interpreter, and runs a matcher that dies of any event marked fatal.

Its first argument is the org for whose readers it does, or `all`.
"""

import os
import sys

from pubsub_matcher.session import Session

fatal_for, _, _, _, code, *sys.argv[1:] = sys.argv[1:]
handle, frail = Session.handle, set()


def handle_or_die(self, header, body):
    if header["type"] == "reader" and fatal_for in (header["org"], "all"):
        frail.add(header["reader"])
    if header["type"] == "match" and b'"fatal"' in body:
        readers = frail - set(header["without"]) if header["readers"] is None else header["readers"]
        if frail.intersection(readers):
            os._exit(1)
    return handle(self, header, body)


Session.handle = handle_or_die
exec(code)
