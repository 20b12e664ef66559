"""Real clients, each in both versions, with a certificate and with a token."""

import json
import os
import queue
import subprocess
from pathlib import Path

import pytest
from paho.mqtt import client as paho

from pubsub_loadgen.broker.server_process import free_ports
from support.broker import WAIT_S
from support.manual import Shell, manual, script_of
from support.mqtt import port_of
from support.tools import tool

WANTED = [[f"trucks/{qos}", f"text {qos}"] for qos in range(3)]

versions = pytest.mark.parametrize("version", [4, 5])


@pytest.fixture(params=["certificate", "token"])
def credential(request, common, org):
    return common.issue("truck", org, token=request.param == "token")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=WAIT_S)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@versions
def test_mosquitto_pub_and_sub(common, credential, version):
    flags = ["-h", "localhost", "-p", port_of(common), "--cafile", common.ca]
    flags += ["-V", {4: "mqttv311", 5: "mqttv5"}[version]]
    is_token = isinstance(credential, str)
    flags += ["-u", "any", "-P", credential] if is_token else []
    flags += [] if is_token else ["--cert", credential, "--key", credential]
    subscribe = tool("mosquitto_sub"), *flags, "-c", "-i", "desk", "-q", 1, "-t", "trucks/#"
    run(*subscribe, "-E")  # Its persistent session then waits for it.
    for qos in 1, 2:
        run(tool("mosquitto_pub"), *flags, "-q", qos, "-t", WANTED[qos][0], "-m", WANTED[qos][1])
    assert run(*subscribe, "-v", "-C", 2).splitlines() == [" ".join(each) for each in WANTED[1:]]


@versions
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_paho(common, credential, version, transport):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=version, transport=transport)
    is_token, news = isinstance(credential, str), queue.Queue()
    client.tls_set(common.ca, None if is_token else credential)
    if is_token:
        client.username_pw_set("any", credential)
    client.on_connect = lambda *_: client.subscribe("trucks/#", qos=2)
    client.on_subscribe = lambda _, __, ___, granted, ____: news.put(granted)
    client.on_message = lambda _, __, message: news.put([message.topic, message.payload.decode()])
    client.connect("localhost", port_of(common) if transport == "tcp" else common.port)
    client.loop_start()
    try:
        assert news.get(timeout=WAIT_S) == [1]
        sent = [client.publish(*message, qos=qos) for qos, message in enumerate(WANTED)]
        assert [news.get(timeout=WAIT_S) for _ in WANTED] == WANTED
        sent[-1].wait_for_publish(WAIT_S)
        assert all(each.is_published() for each in sent)
    finally:
        client.disconnect()
        client.loop_stop()
        client._reset_sockets()  # It leaves two sockets to the garbage collector, which warns.


@versions
def test_mqtt_js_over_websockets(common, credential, version):
    kind = "token" if isinstance(credential, str) else "certificate"
    given = {"url": f"wss://localhost:{common.port}/mqtt", "ca": common.ca, kind: credential}
    options = json.dumps({**given, "protocolVersion": version}, default=str)
    script = Path(__file__).with_name("over_websockets.js")
    assert json.loads(run(tool("node"), script, options)) == WANTED


def test_the_example_of_the_manual(tmp_path):
    port, mqtt_port = free_ports(2)
    script = script_of(manual("mqtt")).replace("8883", str(mqtt_port))
    folders = [str(Path(tool(name)).parent) for name in ("mosquitto_pub", "mosquitto_sub")]
    with Shell(tmp_path, port) as shell:
        assert shell.run(f"PATH=$PATH{os.pathsep}{os.pathsep.join(folders)}\n{script}")
