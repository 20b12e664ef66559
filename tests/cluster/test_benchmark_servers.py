"""The NATS cluster that benchmarks start for themselves."""

import socket
from pathlib import Path

import pytest

from pubsub_loadgen.broker import cluster
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.server_process import free_ports
from support.tools import tool

KERNEL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")


@pytest.mark.skipif(not KERNEL_PORTS.exists(), reason="only Linux publishes this range")
def test_the_kernel_never_hands_out_a_port_that_was_chosen_for_a_server():
    assert max(free_ports(200)) < int(KERNEL_PORTS.read_text().split()[0])


def test_a_server_whose_port_is_taken_fails_the_start_and_says_why(monkeypatch):
    tool("nats-server")
    ports = free_ports(3)
    monkeypatch.setattr(cluster, "free_ports", lambda _: ports)
    with (
        socket.create_server(("127.0.0.1", ports[1])),
        pytest.raises(RunFailed, match="address already in use"),
        cluster.nats_cluster(),
    ):
        pass
