"""What owners and keepers do: enrol, reset after a restore, and replace a lost witness."""

import re
import shutil
import signal
import tomllib

import pytest
import tomli_w
from click.testing import CliRunner
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from pubsub_cli.main import cli
from pubsub_loadgen.broker.server_process import free_ports
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.witness import messages
from pubsub_proxy.witness.messages import EMPTY, Head, Voucher
from support.broker import WAIT_S, Broker, problem
from support.manual import Shell, manual, script_of
from support.witnesses import Witnesses, flags_for, log_key, refusal

pytestmark = pytest.mark.processes


def succeeds(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def fails(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 1, result.output
    return result.output


def list_in_settings(broker, witnesses):
    """With the entries that the witnesses printed."""
    printed = ", ".join(each.ready_line.removeprefix("Ready as ").strip() for each in witnesses)
    settings = tomllib.loads(f"witnesses = [{printed}]") | {"witness_timeout_s": WAIT_S}
    Folder(broker.dir).config.write_text(tomli_w.dumps(settings))


def test_the_manuals_example_enrols_a_log_with_three_witnesses(tmp_path):
    ports, script = free_ports(4), script_of(manual("witnesses"))
    with Shell(tmp_path, ports[0]) as shell:
        lines = shell.run(re.sub(r"700(\d)", lambda found: str(ports[int(found[1])]), script))
    assert sum("holds record 0" in line for line in lines) == 3


def test_a_log_is_enrolled_restored_on_purpose_and_reset(tmp_path, witnesses):
    with Broker(tmp_path) as broker:
        owner = broker.caller("owner", "acme")
        owner.grant("p", group="org:shop")
        broker.stop()
        shutil.copytree(broker.dir, backup := tmp_path / "backup")
        list_in_settings(broker, witnesses)
        assert f"enrol` for log {log_key(broker.dir).hex()}" in refusal(
            broker, "--witness-start-s", 1
        )
        code = succeeds("witness", "enrol", "--dir", broker.dir)
        for each in witnesses[:2]:
            succeeds("witness", "accept", code, "--dir", each.dir)
        assert witnesses[0].holds(broker.dir).head.number == 1
        broker.start()
        owner.ok("DELETE", "/v1/policies/p")
        broker.stop()

        shutil.rmtree(broker.dir)
        shutil.copytree(backup, broker.dir)
        list_in_settings(broker, witnesses)
        Folder(broker.dir).change_log_keys(LogKeys.rotated)
        succeeds("witness", "accept", code, "--dir", witnesses[0].dir, "--reset")  # The old code.
        assert witnesses[0].holds(broker.dir).head.number > 1
        assert "run `pubsub-sgx witness reset`" in refusal(broker)
        code = succeeds("witness", "reset", "--dir", broker.dir)
        assert "add --reset" in fails("witness", "accept", code, "--dir", witnesses[0].dir)
        succeeds("witness", "accept", code, "--dir", witnesses[0].dir, "--reset")
        assert "accepted the same reset" in refusal(broker, "--witness-start-s", 1)
        succeeds("witness", "accept", code, "--dir", witnesses[2].dir)
        assert "have accepted different resets" in fails("doctor", "--dir", broker.dir)
        broker.start()  # The witness that was not reset holds a record that this log lacks.
        owner.ok("DELETE", "/v1/policies/p")
        number = witnesses[0].holds(broker.dir).head.number
        shown = succeeds("witness", "show", "--dir", witnesses[0].dir)
        assert f"Log {log_key(broker.dir).hex()}: record {number}, hash " in shown


def test_a_witness_that_lost_its_disk_counts_only_once_it_has_what_the_others_have(
    tmp_path, witnesses
):
    with Witnesses(tmp_path, 1) as [frail]:
        listed, broker = [frail, *witnesses[:2]], Broker(tmp_path)
        Folder(broker.dir).fill()
        list_in_settings(broker, listed)
        first_code = succeeds("witness", "enrol", "--dir", broker.dir)
        for each in listed:
            succeeds("witness", "accept", first_code, "--dir", each.dir)
        with broker:
            broker.stop()
            old = shutil.copytree(broker.dir, tmp_path / "old")
            listed[2].kill()
            broker.start().caller("owner", "acme").ok("PUT", "/v1/blocks/thief")
        frail.kill()
        shutil.rmtree(frail.dir)
        frail.start()
        shutil.rmtree(broker.dir)
        shutil.copytree(old, broker.dir)

        listed[1].kill()  # The only one that knows of the block.
        listed[2].start()
        assert "not signed with its listed key" in refusal(broker, "--witness-start-s", 1)
        list_in_settings(broker, listed)
        assert "for other witnesses" in fails("witness", "accept", first_code, "--dir", frail.dir)
        assert "too few witnesses answer" in fails("witness", "enrol", "--dir", broker.dir)
        listed[1].start()
        code = succeeds("witness", "enrol", "--dir", broker.dir)
        succeeds("witness", "accept", code, "--dir", frail.dir)
        listed[1].kill()
        assert f"the witness at {frail.url} holds record" in refusal(broker)


def test_an_owner_without_the_logs_keys_names_the_log_by_its_public_key(tmp_path, witnesses):
    """As under SCONE, whose CAS makes those keys."""
    broker = Broker(tmp_path)
    Folder(broker.dir).fill()
    naming = "--for-log", log_key(broker.dir).hex(), "--dir", tmp_path / "none"
    flags = flags_for([witnesses[0].entry])
    code = succeeds("witness", "enrol", *naming, *flags)
    succeeds("witness", "accept", code, "--dir", witnesses[0].dir)
    broker.flags += flags
    with broker:
        problem(broker.caller("owner", "acme").http.delete("/v1/policies/p"), 404)
    assert witnesses[0].holds(broker.dir).head.number == 2


def test_a_stranger_can_neither_store_anything_nor_change_a_log(tmp_path):
    with Witnesses(tmp_path, 1) as own:
        [witness], stranger = own, messages.log_signer(LogKeys.generate())
        own.enrol(tmp_path / "broker")
        held = witness.holds(tmp_path / "broker")
        offer = Voucher(held.epoch, EMPTY, Head(1, bytes(32))).signed(stranger)
        request = messages.encode_request(messages.public_key(stranger), offer)
        with connect(witness.url, proxy=None) as connection:
            connection.send(request)
            key = bytes.fromhex(witness.entry["key"])
            assert messages.decode_answer(connection.recv(WAIT_S), request, key) is None
        forged = messages.encode_request(log_key(tmp_path / "broker"), offer)
        for message in forged, "text":
            with connect(witness.url, proxy=None) as connection:
                connection.send(message)
                with pytest.raises(ConnectionClosed) as closed:
                    connection.recv(WAIT_S)
            assert closed.value.rcvd.code == 1008
        with witness.ledger() as ledger:
            assert list(ledger.logs().values()) == [held]

        witness.kill()
        witness.flags = ["--max-connections", "1"]
        witness.start()
        with connect(witness.url, proxy=None) as connection:
            connection.ping().wait(WAIT_S)
            with pytest.raises(InvalidStatus, match="503"), connect(witness.url, proxy=None):
                pass
        witness.process.send_signal(signal.SIGTERM)
        assert (witness.process.wait(WAIT_S), witness.output) == (0, "")
