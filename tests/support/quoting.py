"""Runs a role with `support.quotes` in the place of Gramine's /dev/attestation and Intel's root.

    INTERPRETER quoting.py MRENCLAVE CPYTHON -m MODULE ARGUMENTS…

With REPLAYED set, every quote is for that report data instead, as a recorded one would be.
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
mrenclave, cpython, _, module, *sys.argv[1:] = sys.argv[1:]
sys.path[0:1] = [str(TESTS.parent / name) for name in ("tests", "schemas", "policy", "matcher")]


def quote(report_data):
    wanted = os.environ.get("REPLAYED", report_data.hex())
    return subprocess.check_output([cpython, "-m", "support.quotes", wanted, mrenclave], cwd=TESTS)


def main():
    from pubsub_schemas import enclaves

    enclaves.in_enclave = lambda runtime: runtime == enclaves.GRAMINE
    enclaves.gramine_quote = quote
    if module == "pubsub_cli":
        import dcap_qvl

        from support import quotes

        dcap_qvl.verify = quotes.verify_under_our_root
    runpy.run_module(module, run_name="__main__", alter_sys=True)


main()
