"""The examples of the pages on webhooks and on integrations, as written, on free ports."""

import os
import re
from pathlib import Path

from pubsub_loadgen.broker.server_process import free_ports
from support.manual import Shell, manual, promises_of, script_of
from support.tools import tool

WEBHOOKS = script_of(manual("webhooks"))
INTEGRATIONS = script_of(manual("integrations"))
# It stands in for Kafka too, and writes two records in the format that is its last argument.
KCAT = r"""
kcat() {
    local offset=0 line
    for value in '{"load": "P7", "kg": 120}' '{"load": "P9", "kg": 75}'; do
        line=${*: -1}; line=${line//%t/loads}; line=${line//%p/0}; line=${line//%o/$((offset++))}
        printf "$line" "$value"
    done
}
"""


def run(folder, script, **variables):
    assert promises_of(script)
    ports = dict(zip(["8443", "8883", "9444"], free_ports(3), strict=True))
    with Shell(folder, ports["8443"], **variables) as shell:
        return shell.run(re.sub("|".join(ports), lambda found: str(ports[found[0]]), script))


def test_the_receiver_prints_what_the_manual_says(tmp_path):
    run(tmp_path, WEBHOOKS)


def test_data_gets_in_and_out(tmp_path):
    receiver = re.search(r"cat > receiver.py .*?^END\n", WEBHOOKS, re.DOTALL | re.MULTILINE)[0]
    path = f"PATH=$PATH{os.pathsep}{Path(tool('mosquitto_pub')).parent}\n"
    lines = run(tmp_path, path + KCAT + receiver + INTEGRATIONS)
    assert sum('"load":"P9"' in line for line in lines) == 1, "the second run stored nothing"
    assert '"equipmentEventTypeCode": "GTIN"' in lines[-1]
